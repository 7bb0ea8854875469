"""Filming some of the episodes that someone's own code plays."""

import shutil
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from rltrack.media.video import FrameReader, write_video
from rltrack.tracking.plots import optional
from rltrack.tracking.videos import step_video
from rltrack.tracking.writer import RunWriter

LATEST = "videos/latest.mp4"
_MOST_FRAMES = 250
_FEWEST_STEPS_APART = 5_000
_SLOWEST_FPS = 5


class Camera:
    """Films the first episode, then one whenever the run has grown by half."""

    def __init__(self, writer: RunWriter, render: Callable[[], Any], fps: float) -> None:
        self._writer = writer
        self._render = render
        self._as_rgb = FrameReader()
        self._fps = fps
        self._due: float = 0
        self._frames: list[tuple[tuple[int, ...], bytes]] | None = None

    def begin_episode(self, step: int) -> None:
        self._frames = [] if step >= self._due else None
        self._tick, self._stride = 0, 1
        self.capture()

    def capture(self) -> None:
        """Frames are packed, and a long episode keeps ever fewer of them, evenly spaced."""
        if self._frames is None:
            return
        if self._tick % self._stride == 0:
            frames, due = self._frames, self._due
            self._frames, self._due = None, np.inf  # an env that cannot render gets one warning
            with optional(self._writer, "the videos"):
                frame = self._as_rgb(self._render())
                frames.append((frame.shape, zlib.compress(frame.data, 1)))
                if len(frames) > _MOST_FRAMES:
                    frames, self._stride = frames[::2], 2 * self._stride
                self._frames, self._due = frames, due
        self._tick += 1

    def end_episode(self, step: int) -> None:
        frames, self._frames = self._frames, None
        if not frames:
            return
        self._due = max(step + _FEWEST_STEPS_APART, 1.5 * step)
        images = (np.frombuffer(zlib.decompress(b), np.uint8).reshape(s) for s, b in frames)
        name, folder = step_video(step), self._writer.folder
        with optional(self._writer, "a video"):
            write_video(folder / name, images, max(self._fps / self._stride, _SLOWEST_FPS))
            shutil.copyfile(folder / name, folder / LATEST)
            self._writer.artifact(name)
            self._writer.artifact(LATEST)
