"""Videos, streamed to ffmpeg a frame at a time."""

import itertools
import math
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import imageio_ffmpeg
import numpy as np
from numpy.typing import ArrayLike

from rltrack.errors import InputError
from rltrack.media.files import check_output_path, drafting
from rltrack.system.windows import DEAF_TO_CTRL_C, is_broken_pipe

# Browsers slow down a GIF whose frames last less than 20 ms.
_FASTEST_GIF = 50
_CHANNELS = (1, 3, 4)
_BRIGHTEST_FRACTION = 2  # floats from 0 to 1 may overshoot, where layers are added up

_ENCODINGS = {
    # Browsers need yuv420p, which needs even sizes, and the index at the front of the file.
    ".mp4": "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -pix_fmt yuv420p -movflags +faststart"
    " -c:v libx264 -preset ultrafast",
    # One palette for the whole video would make ffmpeg hold every frame in memory.
    ".gif": "-vf split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
    # It would store only the pixels whose index has changed, though the palette has changed too.
    f" -gifflags 0 -fpsmax {_FASTEST_GIF}",
}


def check_video_path(path: Path) -> None:
    """Raise InputError unless a video can be written under this name."""
    check_output_path(path, "video", _ENCODINGS)


def write_video(path: Path, frames: Iterable[np.ndarray], fps: float) -> int:
    """Encode frames as an mp4 or a GIF and count them. No frames make no file."""
    check_video_path(path)
    rest = iter(frames)
    if (first := next(rest, None)) is None:
        return 0
    with drafting(path) as draft, VideoWriter(draft, fps) as video:
        for frame in itertools.chain([first], rest):
            video.add(frame)
    return video.n_frames


class VideoWriter(ExitStack):
    """The file is whole once this is closed."""

    def __init__(self, path: Path, fps: float) -> None:
        if not 0 < fps < math.inf:
            raise InputError(f"A video needs a positive frame rate, not {fps}.")
        super().__init__()
        self.n_frames = 0
        self.is_blank = True
        """Whether each frame has had one colour."""
        self._path, self._fps, self._read = path, fps, FrameReader()

    def add(self, frame: ArrayLike) -> None:
        image = self._read(frame)
        if not self.n_frames:
            self._start(image.shape)
        if image.shape != self._shape:
            raise InputError(
                f"Frame {self.n_frames} has the shape {image.shape}, but the first had "
                f"{self._shape}."
            )
        self._pipe.write(image.data)
        self.n_frames += 1
        self.is_blank = self.is_blank and bool((image == image[0, 0]).all())

    def _start(self, shape: tuple[int, ...]) -> None:
        height, width, _ = self._shape = shape
        source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {self._fps} -i -"
        options = f"{source} -threads 1 -filter_threads 1 {_ENCODINGS[self._path.suffix.lower()]}"
        self._pipe = self.enter_context(_ffmpeg(*options.split(), str(self._path.absolute())))


class FrameReader:
    """Turns one video's frames into RGB bytes, from grey, RGB or RGBA numbers of any type."""

    def __init__(self) -> None:
        self._white = 1
        """Of floats. Once they have run to 255, a dark frame is not taken for a bright one."""

    def __call__(self, frame: ArrayLike) -> np.ndarray:
        image = _channels_last(np.asarray(frame))
        if image.dtype.kind in "bf":
            image = np.nan_to_num(image.astype(np.float32))
            self._white = 255 if image.max() > _BRIGHTEST_FRACTION else self._white
            image = (image.clip(0, self._white) * (255 / self._white)).round()
        if image.dtype != np.uint8:
            image = image.astype(np.float32).clip(0, 255)
        if image.shape[2] == 4:
            image, alpha = image[..., :3], image[..., 3:]
            if alpha.max() > 0 and alpha.min() < 255:  # all zeros is a channel that is not in use
                image = (255 - (255 - image) * (alpha / 255)).round()
        return np.ascontiguousarray(np.broadcast_to(image, (*image.shape[:2], 3)), np.uint8)


def _channels_last(frame: np.ndarray) -> np.ndarray:
    image = frame[..., None] if frame.ndim == 2 else frame
    if image.ndim == 3 and image.size and image.dtype.kind in "biuf":
        if image.shape[2] in _CHANNELS:
            return image
        if image.shape[0] in _CHANNELS:
            return image.transpose(1, 2, 0)
    raise InputError(
        "A frame must be numbers of the shape (height, width), or with 1, 3 or 4 channels, "
        f"not {frame.dtype} with the shape {frame.shape}."
    )


@contextmanager
def _ffmpeg(*arguments: str) -> Iterator[IO[bytes]]:
    """ffmpeg's input. Unlike imageio_ffmpeg.write_frames, this notices when encoding fails."""
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-y", "-v", "error", *arguments]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, **DEAF_TO_CTRL_C
        )
        assert process.stdin is not None
        try:
            yield process.stdin
        except OSError as error:
            if not is_broken_pipe(error):
                raise
            process.communicate()
            if not process.returncode:
                raise  # ffmpeg is well, so the pipe that broke was the caller's
        finally:
            if process.returncode is None:
                process.communicate()
        if process.returncode:
            log.seek(0)
            reason = log.read().decode(errors="replace").strip()
            raise OSError(f"ffmpeg exited with status {process.returncode}: {reason}")
