"""Keeping a copy of a job's folder on another machine."""

import shutil
from pathlib import Path
from typing import TypeAlias

from rltrack.errors import RunFailedError
from rltrack.store.files import write_atomically
from rltrack.store.journal import JOURNAL
from rltrack.store.reader import RECORD

Files: TypeAlias = dict[str, bytes]
"""Contents, by path within the folder. For a journal, only the lines that are new."""

_GROWING = (JOURNAL, "run.log")


def history(folder: Path) -> Files:
    """What a job needs to go on with the records that an earlier attempt began."""
    paths = [path for name in (RECORD, *_GROWING) for path in folder.rglob(name)]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def apply(changes: Files, folder: Path) -> None:
    # A journal must not name a file that has not arrived, nor a record claim an unwritten end.
    def order(name: str) -> tuple[bool, bool, int]:
        return name.endswith(RECORD), name.endswith(JOURNAL), -name.count("/")

    for name in sorted(changes, key=order):
        path = folder / name
        if not path.resolve().is_relative_to(folder.resolve()):
            raise RunFailedError(f"A worker sent {name}, which is outside its job's folder.")
        if path.name in _GROWING and path.exists():
            with path.open("ab") as file:
                file.write(changes[name])
        else:
            write_atomically(path, changes[name], durable=False)


class Original:
    """The worker's folder. Its checkpoint is kept if it continues the coordinator's history."""

    def __init__(self, folder: Path, known: Files) -> None:
        self._folder = folder
        self._sent = {name: len(known[name]) for name in known if name.endswith(_GROWING)}
        self._versions: dict[str, tuple[int, int]] = {}
        own = history(folder)
        if not (known and all(own.get(name, b"").startswith(known[name]) for name in self._sent)):
            shutil.rmtree(folder, ignore_errors=True)
            apply(known, folder)

    def changes(self) -> Files:
        # Records first, then journals, then the rest: each vouches only for what is read after it.
        paths = sorted(self._folder.rglob("*"), key=lambda p: (p.name != RECORD, p.name != JOURNAL))
        changes = {}
        for path in paths:
            name = path.relative_to(self._folder).as_posix()
            if name.startswith("state/") or path.name.startswith(".") or not path.is_file():
                continue
            stat = path.stat()
            if self._versions.get(name) != (version := (stat.st_mtime_ns, stat.st_size)):
                self._versions[name] = version
                changes[name] = self._news(name) if path.name in _GROWING else path.read_bytes()
        return changes

    def _news(self, name: str) -> bytes:
        with (self._folder / name).open("rb") as file:
            file.seek(self._sent.get(name, 0))
            news = file.read()
            self._sent[name] = file.tell()
        return news
