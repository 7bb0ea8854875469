"""The videos in a run's record."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rltrack.errors import CannotRenderError
from rltrack.media.files import drafting
from rltrack.store.reader import RunReader
from rltrack.tracking.writer import RunWriter

_PATTERNS = ("videos/best.*", "videos/final.*")


def step_video(step: int, suffix: str = "mp4") -> str:
    """The name of one that was filmed during training."""
    return f"videos/step-{step:09}.{suffix}"


def log_median_videos(writer: RunWriter, seeds: Sequence[RunReader]) -> None:
    """A parent gets those of its median seed, since its best would flatter it."""
    filmed = [
        seed
        for seed in seeds
        if seed.summary.get("final_return") is not None and any(seed.folder.glob(_PATTERNS[1]))
    ]
    if not filmed:
        return
    filmed.sort(key=lambda seed: seed.summary["final_return"])
    median = filmed[(len(filmed) - 1) // 2]
    for path in (path for pattern in _PATTERNS for path in median.folder.glob(pattern)):
        with drafting(writer.folder / "videos" / path.name) as draft:
            shutil.copyfile(path, draft)
        writer.artifact(f"videos/{path.name}")
    writer.tags({"rltrack.video_seed": str(median.seed)})


@contextmanager
def one_notice(writer: RunWriter) -> Iterator[None]:
    """That the env cannot render is said by the first seed to find out, in whichever process."""
    try:
        yield
    except CannotRenderError as error:
        top = writer.reader().info
        while top.parent:
            top = top.parent
        # On a cluster's machine a study has no record, only the folder that holds its trials.
        folder = top.folder.parent if top.kind == "trial" else top.folder
        try:
            (folder / "no-video").touch(exist_ok=False)
        except FileExistsError:
            writer.note(str(error))
        else:
            writer.say(str(error))
