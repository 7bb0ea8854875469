"""Keeping Python from importing any file of a run that came in an archive.

Its config could otherwise name its own files, by path or through `env.import_paths`.
"""

import sys
from importlib.machinery import FileFinder
from pathlib import Path

IMPORTED = "imported.json"
"""In a run's folder: that it came in an archive."""


def is_quarantined(path: Path) -> bool:
    folders = (one for one in (path, *path.parents) if one.parent.name in ("runs", "trash"))
    return any((folder / IMPORTED).exists() for folder in folders)


def guard_imports() -> None:
    if _find_nothing not in sys.path_hooks:
        sys.path_hooks.insert(0, _find_nothing)


def _find_nothing(place: str) -> FileFinder:
    """Python asks this about each folder or zip file before it imports from there."""
    if not is_quarantined(Path(place).resolve()):
        raise ImportError  # so the next hook is asked
    return FileFinder(place)  # it has no loaders
