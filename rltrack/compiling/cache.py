"""Where compiled code is kept for later runs."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from filelock import FileLock
from platformdirs import user_cache_path

from rltrack import interrupts


def cache_folder() -> Path:
    return Path(os.environ.get("RLTRACK_CACHE") or user_cache_path("rltrack")).absolute() / "graphs"


@contextmanager
def compiling(key: str, suffix: str) -> Iterator[Path]:
    """The place in the cache for `key`. Other processes wait, and then find the work done."""
    name = f"{hashlib.sha256(key.encode()).hexdigest()[:32]}{suffix}"
    path = writable(cache_folder()) / name
    with interrupts.immediate(), FileLock(path.with_suffix(".lock")):
        yield path


def writable(folder: Path) -> Path:
    """`folder`, made if need be. If it is read-only or full, one that lasts for this process."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"room")
    except OSError:
        folder = Path(_temporary_folder().name, folder.name)
        folder.mkdir(parents=True, exist_ok=True)
    return folder


@cache
def _temporary_folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="rltrack-", ignore_cleanup_errors=True)
