"""Where compiled code is kept for later runs."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from rltrack import interrupts


def cache_folder() -> Path:
    return Path(os.environ.get("RLTRACK_CACHE") or user_cache_path("rltrack")).absolute() / "graphs"


@contextmanager
def compiling(key: str, suffix: str) -> Iterator[Path]:
    """The place in the cache for `key`. Other processes wait, and then find the work done."""
    path = cache_folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}{suffix}"
    path.parent.mkdir(parents=True, exist_ok=True)
    with interrupts.immediate(), FileLock(path.with_suffix(".lock")):
        yield path
