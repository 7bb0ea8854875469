"""Envs that are filmed in a process of their own, so that a crash there costs only a video."""

import logging
import shutil
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from rltrack.config.env_names import is_unity, short_name
from rltrack.config.schema import EnvConfig
from rltrack.config.user_code import UserCode, pack
from rltrack.core.task import Arrays
from rltrack.envs.adapters.base import EnvAdapter
from rltrack.envs.carryover import isolated_adapter
from rltrack.errors import CannotRenderError, InputError, RunFailedError
from rltrack.media.files import drafting
from rltrack.media.video import VideoWriter, check_video_path
from rltrack.system.child import Child


class FilmingProcess:
    """The child process for videos. It starts with the first call, and again after `close`."""

    def __init__(self) -> None:
        self.title = "The filming"
        self._child: Child | None = None
        self._lock, self._is_killed = threading.Lock(), False

    @property
    def has_started(self) -> bool:
        return self._child is not None

    def call(self, method: str, *arguments: Any) -> Any:
        """Call that method of its `FilmingServer`."""
        with self._lock:
            if self._is_killed:
                raise RunFailedError("The filming was cancelled.")
            is_new, server = not self._child, f"{__name__}:FilmingServer"
            child = self._child = self._child or Child(self.title, sys.executable, sys.path, server)
        if is_new:
            child.receive()
        return child.call(method, *arguments)

    def close(self) -> None:
        with self._lock:
            child, self._child = self._child, None
        if child:
            child.close()

    def kill(self) -> None:
        """For good. Another thread may be in a call, which then raises."""
        with self._lock:
            self._is_killed = True
            if self._child:
                self._child.kill()


class Renderer:
    """Makes envs in a filming process. It is reused, so only one video waits for imports."""

    def __init__(self) -> None:
        self._process = FilmingProcess()
        self._users = 0

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        """The process ends with the outermost such block, since the env's code may then change."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                self._process.close()

    @contextmanager
    def adapter(self, config: EnvConfig, seed: int) -> Iterator["EnvAdapter | FilmedEnv"]:
        """The env, made for rendering. A Unity build and an exclusive env stay where they are."""
        with self.kept_open(), ExitStack() as stack:
            stays = is_unity(config.id) or config.exclusive
            remote = None if stays else stack.enter_context(self._remote(config, seed))
            yield remote or stack.enter_context(isolated_adapter(config, seed, render=True))

    @contextmanager
    def _remote(self, config: EnvConfig, seed: int) -> Iterator["FilmedEnv | None"]:
        """None for an env that only this process can make, as one whose script holds a socket."""
        try:
            user_code = pack(config)
        except InputError:
            yield None
            return
        try:
            self._process.title = f"The filming of {short_name(config.id)}"
            fps = self._process.call("make", config, user_code, seed)
            yield None if fps is None else FilmedEnv(self._process, fps)
            self._process.call("close")
        except CannotRenderError:
            raise
        except BaseException:  # it is dead, or may owe an answer
            self._process.close()
            raise


RENDERER = Renderer()


@contextmanager
def recording(
    env: "EnvAdapter | FilmedEnv", path: Path, fps: float
) -> Iterator[Callable[[], None]]:
    """Gives a function that adds the env's frame to a video, in the env's own process."""
    check_video_path(path)
    # After a crash ffmpeg may outlive the block, so it writes outside the run's folder.
    with drafting(path) as draft, TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        file = Path(scratch, draft.name)
        if isinstance(env, FilmedEnv):
            env.process.call("start_video", file, fps)
            yield env.add_frame
            is_blank = env.process.call("end_video")
        else:
            with VideoWriter(file, fps) as video:
                yield lambda: video.add(env.render())
            is_blank = video.is_blank
        shutil.copyfile(file, draft)
    if is_blank:
        _warn_of_blank_videos()


@cache
def _warn_of_blank_videos() -> None:
    logging.getLogger("rltrack").warning(
        "Warning: the video is blank: each frame that the env's render() gave has one colour."
    )


class FilmedEnv:
    """As much of an EnvAdapter as filming needs."""

    columns: Arrays
    has_masks: bool
    is_over: bool

    def __init__(self, process: FilmingProcess, fps: float) -> None:
        self.process, self.fps = process, fps

    def reset(self, seed: int) -> None:
        self.columns, self.has_masks, self.is_over = self.process.call("reset", seed)

    def step(self, actions: np.ndarray) -> Sequence[int]:
        streams, self.columns, self.has_masks, self.is_over = self.process.call("step", actions)
        return streams

    def add_frame(self) -> None:
        if reason := self.process.call("add_frame"):
            raise CannotRenderError(reason)


class FilmingServer:
    """The filming process's side. It imports torch only if the env, or a call of `run`, does."""

    _adapter: EnvAdapter
    _video: VideoWriter

    def __init__(self) -> None:
        self._cleanup = ExitStack()

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """For a video that is made here from start to end, by a saved policy."""
        return function(*arguments)

    def make(self, config: EnvConfig, user_code: UserCode, seed: int) -> float | None:
        """The env's frame rate, or None if it cannot be made here."""
        self.close()
        try:
            user_code.unpack()
            self._adapter = self._cleanup.enter_context(isolated_adapter(config, seed, render=True))
        except Exception:
            return None
        return self._adapter.fps

    def reset(self, seed: int) -> tuple[Any, ...]:
        self._adapter.reset(seed)
        return self._adapter.columns, self._adapter.has_masks, self._adapter.is_over

    def step(self, actions: np.ndarray) -> tuple[Any, ...]:
        streams = self._adapter.step(actions)
        return streams, self._adapter.columns, self._adapter.has_masks, self._adapter.is_over

    def start_video(self, path: Path, fps: float) -> None:
        self._video = self._cleanup.enter_context(VideoWriter(path, fps))

    def add_frame(self) -> str | None:
        """Returns the reason if the env cannot render."""
        try:
            self._video.add(self._adapter.render())
        except CannotRenderError as error:
            self._video.close()
            return error.reason
        return None

    def end_video(self) -> bool:
        """Returns whether it is blank."""
        self._video.close()
        return self._video.is_blank

    def close(self) -> None:
        self._cleanup.close()
