"""Copying a job's folder and the user's code between machines that share no disk."""

import hashlib
import os
import pickle
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from xxhash import xxh3_128_digest as digest

from rltrack.core.references import COPIES, load_module
from rltrack.errors import RunFailedError
from rltrack.storage.files import write_atomically
from rltrack.storage.journal import CURSORS, JOURNAL
from rltrack.storage.lock import confirm
from rltrack.storage.record import RECORD

_COORDINATORS_OWN = (CURSORS, "lock", "secrets.json", "slurm")
_CLOCK_TICK = 2  # in seconds. A file that is written twice within it may keep its time


class _Change(NamedTuple):
    name: str
    content: bytes | None
    """None deletes the file."""
    is_appended: bool = False


class _Version(NamedTuple):
    size: int
    digest: bytes
    modified: float | None


class FolderChanges:
    """Follows a folder while a job writes to it. Of a file that has grown, only the end is sent.

    The changes come in such an order that a copy which has only the first few can be resumed.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sent: dict[str, _Version] = {}

    def mark_as_sent(self) -> None:
        for name in self._names():
            self._change_of(name, self._sent)

    def write(self, stream: IO[bytes]) -> bool:
        """Write all that is new since the last time, for `apply_changes`. Whether to send it."""
        sent, names = dict(self._sent), self._names()
        # What a file refers to is read after it, and arrives before it.
        referring = sorted(filter(_rank, names), key=_rank, reverse=True)
        last = [change for name in referring if (change := self._change_of(name, sent))]
        for name in self._names():
            if not _rank(name) and (change := self._change_of(name, sent)):
                pickle.dump(change, stream)
        checkpoints = list(filter(_is_checkpoint, names))
        if checkpoints and not any((self._folder / name).exists() for name in checkpoints):
            return False  # newer ones have replaced them meanwhile, so parts may be missing
        deleted = self._sent.keys() - set(names)
        for change in [*reversed(last), *(_Change(name, None) for name in deleted)]:
            pickle.dump(change, stream)
        self._sent = {name: version for name, version in sent.items() if name not in deleted}
        return stream.tell() > 0

    def _names(self) -> list[str]:
        names = []
        for place, folders, files in os.walk(self._folder):
            if RECORD in files:  # elsewhere, a user's script chooses the names
                folders[:], files = filter(_travels, folders), list(filter(_travels, files))
            inside = Path(place).relative_to(self._folder)
            names += [(inside / file).as_posix() for file in files if not file.endswith(".draft")]
        return names

    def _change_of(self, name: str, sent: dict[str, _Version]) -> _Change | None:
        path, old = self._folder / name, sent.get(name)
        try:
            modified = path.stat().st_mtime
            if (old and old.modified == modified) or not path.is_file():
                return None
            is_settled = modified < time.time() - _CLOCK_TICK
            content = path.read_bytes()
        except FileNotFoundError:
            return None
        sent[name] = _Version(len(content), digest(content), modified if is_settled else None)
        if not old or digest(memoryview(content)[: old.size]) != old.digest:
            return _Change(name, content)
        return _Change(name, content[old.size :], True) if len(content) > old.size else None


def apply_changes(stream: IO[bytes], folder: Path) -> bool:
    """Apply what `FolderChanges` has written. Returns whether a checkpoint was among it."""
    has_checkpoint = False
    for name, content, is_appended in _read_changes(stream):
        path = folder / name
        if not path.resolve().is_relative_to(folder.resolve()):
            raise RunFailedError(f"A worker sent {name}, which is outside its job's folder.")
        confirm(path)
        if content is None:
            path.unlink(missing_ok=True)
        elif is_appended:
            with path.open("ab") as file:
                file.write(content)
        else:
            write_atomically(path, content, durable=False)
            has_checkpoint |= _is_checkpoint(name)
    return has_checkpoint


def _read_changes(stream: IO[bytes]) -> Iterator[_Change]:
    end = stream.seek(0, os.SEEK_END)
    stream.seek(0)
    while stream.tell() < end:
        yield pickle.load(stream)


def _travels(name: str) -> bool:
    return not name.startswith(".") and name not in _COORDINATORS_OWN


def _is_checkpoint(name: str) -> bool:
    return PurePosixPath(name).parent.name == "state"


def _rank(name: str) -> float:
    """A record speaks for its children and its checkpoints, and those for the journals."""
    path = PurePosixPath(name)
    if path.name == RECORD:
        return 3 + 1 / len(path.parts)
    return 2 if _is_checkpoint(name) else path.name == JOURNAL


def gather_sources(modules: Iterable[str], folders: Iterable[str]) -> dict[str, dict[str, bytes]]:
    """The imported modules of each folder, and of the folder of each file among `modules`."""
    sources = {folder: _imported_from(Path(COPIES.get(folder, folder))) for folder in folders}
    for name in modules:
        if (file := Path(COPIES.get(name, name))).suffix == ".py":
            load_module(name)
            sources[name] = {file.name: file.read_bytes()} | _imported_from(file.parent)
    return sources


def unpack_sources(sources: dict[str, dict[str, bytes]], folder: Path) -> dict[str, str]:
    """Write the files under `folder`, and say where each named one now is."""
    copies = {}
    for original, files in sources.items():
        own = folder / hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:16]
        for name, content in files.items():
            write_atomically(own / name, content, durable=False)
        copies[original] = str(own / Path(original).name if original.endswith(".py") else own)
    return copies


def _imported_from(folder: Path) -> dict[str, bytes]:
    files = {}
    for name, module in list(sys.modules.items()):
        stem = name.replace(".", "/")
        for relative in (f"{stem}.py", f"{stem}/__init__.py"):
            is_there = getattr(module, "__dict__", {}).get("__file__") == str(folder / relative)
            if is_there and name.partition(".")[0] not in ("rltrack", "__main__"):
                files[relative] = (folder / relative).read_bytes()
    return files
