"""Telling the log files of one running script from older ones, and from other scripts'.

A file is the script's own if it lies under its `{dir}`, if its name holds the id of one of the
script's processes, as those of TensorBoard do, or if one of them has had it open. Any other file
that changes is taken only if it lies where this job alone was told to write, or if nothing else
could have written it.
"""

import math
import os
import re
import socket
import time
import zlib
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import psutil
from filelock import FileLock, Timeout

from rltrack.errors import RunFailedError
from rltrack.log_formats.follow import find_log_files, format_of
from rltrack.storage.record import EPISODES, RECORD
from rltrack.system.supervisor import ProgramState, files_open_for_writing, supervisors_in

_ADVICE = "Tell the script to write its logs to a folder of its own, as in --log-dir {dir}."

_WRITER = re.compile(r"tfevents\.\d+\.(?P<host>.+)\.(?P<pid>\d+)\.\d+(\.v2)?$")
_SECONDS_TO_BE_SEEN = 1.5  # for a script that has opened a file
_SECONDS_TO_BEGIN = 30  # for a script to write a log of its own
_SECONDS_TO_GIVE_UP = 600  # on one that has no log yet, while others that could be its own grow
_SHARE_FOR_SEARCHING = 0.02  # of the time, however many files the working folder has


class _Version(NamedTuple):
    size: int
    changed_at: int
    mark: int
    """A checksum of how it begins and ends."""


class OwnLogs:
    """Make it before the script starts. It `is_alone` if no other job runs beside it."""

    def __init__(
        self, working_folder: Path, own_folder: Path, given: Iterable[str], *, is_alone: bool
    ) -> None:
        """`given` are the arguments that hold its seed. One may name a log folder."""
        self._working_folder, self._own_folder = working_folder.resolve(), own_folder
        self._is_alone = is_alone
        self._given = [
            Path(os.path.realpath(working_folder / name))
            for word in given
            if (name := word.rpartition("=")[2])
        ]
        self._older = {path: one for path in self._search() if (one := _version(path))}
        self._changed: dict[Path, float] = {}
        """Since when."""
        self._taken: list[Path] = []
        self._are_others: dict[Path, bool] = {}
        self._clash_marks: dict[Path, Path] = {}
        self._locks = ExitStack()
        self._began = self._next_search = time.monotonic()

    def find(self, state: ProgramState) -> dict[Path, int]:
        """Each file so far, with the number of bytes in it that an older run has left."""
        has_ended = state.exit_code is not None
        if has_ended or time.monotonic() >= self._next_search:
            self._note_changes()
        named = [path for path in self._changed if _writer_of(path) in state.pids]
        opened = [path for path in self._changed if str(path) in state.open_files]
        proven = dict.fromkeys([*find_log_files(self._own_folder), *named, *opened])
        guessed = self._guess(proven, state.exit_code)
        self._claim([path for path in [*opened, *guessed] if path not in named], has_ended)
        self._taken = [*proven, *guessed]
        return {path: self._older_bytes(path) for path in _without_copies(self._taken)}

    def hint(self) -> str:
        """For a script that seems to have logged no returns. They may be in another file."""
        is_left = self._changed.keys() - self._taken
        return f" Logs that may be another script's were left out. {_ADVICE}" if is_left else ""

    def close(self) -> None:
        self._locks.close()

    def _search(self) -> list[Path]:
        """`runs` is often a link to a larger disk."""
        top = self._working_folder
        links = {
            path.resolve() for path in top.glob("[!.]*") if path.is_symlink() and path.is_dir()
        }
        roots = [top, *(one for one in links if not top.is_relative_to(one))]
        found = (path for root in roots for path in find_log_files(root, unless_beside=RECORD))
        return [path for path in found if path.name != EPISODES]  # as MLflow keeps a run's copy

    def _note_changes(self) -> None:
        now = time.monotonic()
        for path in self._search():
            with suppress(OSError):
                old, status = self._older.get(path), path.stat()
                if old and (status.st_size, status.st_mtime_ns) == old[:2]:
                    continue
                if old and (status.st_size <= old.size or _mark(path, old.size) != old.mark):
                    del self._older[path]  # it was begun afresh
                self._changed.setdefault(path, now)
        self._next_search = now + (time.monotonic() - now) / _SHARE_FOR_SEARCHING

    def _older_bytes(self, path: Path) -> int:
        return self._older[path].size if path in self._older else 0

    def _claim(self, paths: Iterable[Path], has_ended: bool) -> None:
        """Two scripts that write one file both fail. Locks beside it work across machines."""
        for path in (path for path in paths if path not in self._clash_marks):
            lock = path.with_name(f".rltrack-{zlib.crc32(os.fsencode(path.name)):x}.lock")
            self._clash_marks[path] = mark = lock.with_suffix(".clash")
            mark.unlink(missing_ok=True)
            try:
                held = FileLock(lock, blocking=False).acquire()
            except Timeout:
                mark.touch()
                raise _clash(path) from None
            self._locks.callback(_remove, lock, mark)
            self._locks.enter_context(held)
        if has_ended and self._clash_marks and not self._is_alone:
            time.sleep(_SECONDS_TO_BE_SEEN)
        for path, mark in self._clash_marks.items():
            if mark.exists():
                raise _clash(path)

    def _guess(self, proven: Collection[Path], exit_code: int | None) -> list[Path]:
        """Among the files that someone opens only for a moment at a time."""
        now, is_running = time.monotonic(), exit_code is None
        folders = {path.parent for path in proven}
        unproven = [
            path
            for path, since in self._changed.items()
            if path not in proven
            and (not proven or path.parent in folders)
            and (not is_running or now > since + _SECONDS_TO_BE_SEEN or self._is_given(path))
        ]
        others = {path.parent for path in unproven if self._is_anothers(path)}
        unknown = [path for path in unproven if path.parent not in others]
        given = list(filter(self._is_given, unknown))
        if proven:
            return unknown if self._is_alone else given
        waited = now - self._began if is_running else math.inf if exit_code == 0 else 0
        new = [path for path in unknown if path not in self._older]
        guessed = given or new or (unknown if waited > _SECONDS_TO_BEGIN else [])
        places = {(path.parent, format_of(path.name)) for path in guessed}
        is_one_run = len(places) == len({kind for _, kind in places})
        if is_one_run and (given or self._is_alone):
            return guessed
        if guessed and waited > _SECONDS_TO_GIVE_UP:
            raise _cannot_tell(guessed[0])
        return []

    def _is_given(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._given))

    def _is_anothers(self, path: Path) -> bool:
        if path not in self._are_others:
            self._is_alone &= supervisors_in(self._working_folder) <= 1
            writer = _writer_of(path)
            self._are_others[path] = bool(
                writer and (psutil.pid_exists(writer) or not self._is_alone)
            ) or any(str(path) in files_open_for_writing(one) for one in psutil.process_iter())
        return self._are_others[path]


def _writer_of(path: Path) -> int | None:
    """The process that an event file names, if that is on this machine."""
    found = _WRITER.search(path.name)
    return int(found["pid"]) if found and found["host"] == socket.gethostname() else None


def _without_copies(paths: Iterable[Path]) -> list[Path]:
    """W&B links each event file into its own folder. A name with a process id is one file's."""
    alike: dict[Path | str, dict[Path, tuple[int, Path]]] = {}
    for path in paths:
        real, size = path.resolve(), -1
        with suppress(OSError):
            size = real.stat().st_size
        key = real.name if _writer_of(real) else real
        alike.setdefault(key, {}).setdefault(real, (size, path))
    return [max(files.values(), key=itemgetter(0))[1] for files in alike.values()]


def _version(path: Path) -> _Version | None:
    with suppress(OSError):
        status = path.stat()
        return _Version(status.st_size, status.st_mtime_ns, _mark(path, status.st_size))
    return None


def _mark(path: Path, size: int) -> int:
    with path.open("rb") as file:
        head = file.read(part := min(size, 1024))
        file.seek(size - part)
        return zlib.crc32(head + file.read(part))


def _remove(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


def _cannot_tell(path: Path) -> RunFailedError:
    return RunFailedError(f"It cannot be told which script has written {path}. {_ADVICE}")


def _clash(path: Path) -> RunFailedError:
    return RunFailedError(f"Two scripts write to {path} at once. {_ADVICE}")
