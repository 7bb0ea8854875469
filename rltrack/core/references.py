"""Importing objects that are named by text: `package.module:Name` or `./file.py:Name`."""

import hashlib
import importlib
import importlib.util
import json
import sys
from importlib.machinery import FileFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from rltrack.core.objects import FROM_PYTHON, find_object, is_object
from rltrack.errors import InputError, describe, suggest
from rltrack.storage.migrations import migrate_module

UNITY = "unity:"
"""Begins the name of an env that is a Unity build."""

MINARI = "minari:"
"""Begins the name of a dataset of demonstrations."""

BUILT_IN = "rltrack:"
"""Begins the name of a built-in, which a plugin may have taken in its bare form."""

COPIES: dict[str, str] = {}
"""On a cluster's worker, where the copy is of each file or folder that a config names."""


IMPORTED = "imported.json"
"""In a run's folder: that it came in an archive."""

IS_TRUSTED = "is_trusted"
"""In that file: that it was imported with --trust."""


def is_reference(text: str) -> bool:
    is_built_in = text.startswith(BUILT_IN) and text.islower()  # unlike `rltrack:Logger`
    return ":" in text and not (is_built_in or text.startswith(MINARI))


def anchor(text: str, folder: Path) -> str:
    """Make a file's reference absolute, looking in `folder` and then in the working folder."""
    if text.startswith(UNITY):
        build = text.removeprefix(UNITY)
        return UNITY + (anchor(build, folder) if ".py:" in build else _absolute(build, folder))
    source, _, name = text.rpartition(":")
    return f"{_absolute(source, folder)}:{name}" if source.endswith(".py") else text


def _absolute(text: str, folder: Path) -> str:
    path = Path(text).expanduser()
    return str((folder / path if (folder / path).exists() else path).resolve())


def load_reference(text: str) -> Any:
    if is_object(text):
        return find_object(text)
    source, _, name = text.removeprefix(FROM_PYTHON).rpartition(":")
    module = load_module(migrate_module(source, name))
    if not hasattr(module, name):
        public = (known for known in vars(module) if not known.startswith("_"))
        raise InputError(f"{source} has no {name!r}. {suggest(name, public)}")
    return getattr(module, name)


def load_module(source: str) -> ModuleType:
    source = COPIES.get(source, source)
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise InputError(f"There is no file {source}.")
    if is_file and is_from_archive(Path(source).resolve()):
        raise InputError(f"{source} came in an archive. To run it, read it and copy it elsewhere.")
    guard_imports()
    try:
        return _import_file(Path(source).resolve()) if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise InputError(f"Importing {source} failed: {describe(error)}") from error


def _import_file(path: Path) -> ModuleType:
    name = f"rltrack_file_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec
        assert spec.loader
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # the file may import its neighbours
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def is_from_archive(path: Path) -> bool:
    return bool(_marks_above(path))


def is_untrusted(path: Path) -> bool:
    """Whether it lies in a run that was imported without --trust."""
    marks = (mark for place in (path.absolute(), path.resolve()) for mark in _marks_above(place))
    return not all(json.loads(mark.read_bytes()).get(IS_TRUSTED) for mark in marks)


def _marks_above(path: Path) -> list[Path]:
    folders = (one for one in (path, *path.parents) if one.parent.name in ("runs", "trash"))
    return [folder / IMPORTED for folder in folders if (folder / IMPORTED).exists()]


def guard_imports() -> None:
    """Keep Python from importing any file of a run that came in an archive.

    Its config could otherwise name its own files, by path or through `env.import_paths`.
    """
    if _find_nothing not in sys.path_hooks:
        sys.path_hooks.insert(0, _find_nothing)


def _find_nothing(place: str) -> FileFinder:
    """Python asks this about each folder or zip file before it imports from there."""
    if not is_from_archive(Path(place).resolve()):
        raise ImportError  # so the next hook is asked
    return FileFinder(place)  # it has no loaders
