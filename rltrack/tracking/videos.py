"""A parent's videos: those of its median seed, since its best would flatter it."""

import shutil
from collections.abc import Sequence

from rltrack.media.files import drafting
from rltrack.store.reader import RunReader
from rltrack.tracking.writer import RunWriter

_PATTERNS = ("videos/best.*", "videos/final.*")


def log_median_videos(writer: RunWriter, seeds: Sequence[RunReader]) -> None:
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
