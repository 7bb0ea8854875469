"""Keeping Python from importing any file of a run that came in an archive.

Its config could otherwise name its own files, by path or through `env.import_paths`.
"""

import json
import sys
from importlib.machinery import FileFinder
from pathlib import Path

IMPORTED = "imported.json"
"""In a run's folder: that it came in an archive."""

IS_TRUSTED = "is_trusted"
"""In that file: that it was imported with --trust."""


def is_quarantined(path: Path) -> bool:
    return bool(_marks_above(path))


def is_untrusted(path: Path) -> bool:
    """Whether it lies in a run that was imported without --trust."""
    marks = (mark for place in (path.absolute(), path.resolve()) for mark in _marks_above(place))
    return not all(json.loads(mark.read_bytes()).get(IS_TRUSTED) for mark in marks)


def _marks_above(path: Path) -> list[Path]:
    folders = (one for one in (path, *path.parents) if one.parent.name in ("runs", "trash"))
    return [folder / IMPORTED for folder in folders if (folder / IMPORTED).exists()]


def guard_imports() -> None:
    if _find_nothing not in sys.path_hooks:
        sys.path_hooks.insert(0, _find_nothing)


def _find_nothing(place: str) -> FileFinder:
    """Python asks this about each folder or zip file before it imports from there."""
    if not is_quarantined(Path(place).resolve()):
        raise ImportError  # so the next hook is asked
    return FileFinder(place)  # it has no loaders
