"""Videos, streamed to ffmpeg a frame at a time."""

import itertools
import math
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import imageio_ffmpeg
import numpy as np

from rltrack.errors import InputError
from rltrack.media.files import check_output_path, drafting

# Browsers slow down a GIF whose frames last less than 20 ms.
_FASTEST_GIF = 50

_ENCODINGS = {
    # Browsers need yuv420p, which needs even sizes, and the index at the front of the file.
    ".mp4": "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -pix_fmt yuv420p -movflags +faststart"
    " -c:v libx264 -preset superfast",
    # One palette for the whole video would make ffmpeg hold every frame in memory.
    ".gif": "-vf split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
    f" -fpsmax {_FASTEST_GIF}",
}


def check_video_path(path: Path) -> None:
    """Raise InputError unless a video can be written under this name."""
    check_output_path(path, "video", _ENCODINGS)


def write_video(path: Path, frames: Iterable[np.ndarray], fps: float) -> int:
    """Encode RGB frames as an mp4 or a GIF and count them. No frames make no file."""
    check_video_path(path)
    if not 0 < fps < math.inf:
        raise InputError(f"A video needs a positive frame rate, not {fps}.")
    images = map(_as_image, frames)
    if (first := next(images, None)) is None:
        return 0

    height, width, _ = first.shape
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps} -i -"
    options = f"{source} -threads 1 -filter_threads 1 {_ENCODINGS[path.suffix.lower()]}"
    written = 0
    with drafting(path) as draft, _ffmpeg(*options.split(), str(draft.absolute())) as pipe:
        for image in itertools.chain([first], images):
            if image.shape != first.shape:
                raise InputError(
                    f"Frame {written} has the shape {image.shape}, but the first had {first.shape}."
                )
            pipe.write(image.data)
            written += 1
    return written


def _as_image(frame: np.ndarray) -> np.ndarray:
    image = np.ascontiguousarray(frame)
    if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
        raise InputError(
            "A frame must be uint8 with the shape (height, width, 3), "
            f"not {image.dtype} with the shape {image.shape}."
        )
    return image


@contextmanager
def _ffmpeg(*arguments: str) -> Iterator[IO[bytes]]:
    """ffmpeg's input. Unlike imageio_ffmpeg.write_frames, this notices when encoding fails."""
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-y", "-v", "error", *arguments]
    with tempfile.TemporaryFile() as log:
        # In its own session ffmpeg does not hear Ctrl-C, which is the caller's to handle.
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
        )
        assert process.stdin is not None
        try:
            yield process.stdin
        except BrokenPipeError:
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
