"""One writer to a folder, also where several machines share it.

`flock` will not do on a cluster: it may be absent, cover one node only, or outlive a node that has
died. filelock's leases let a holder that was suspended write on after it has been replaced. So:

- A process makes a claim, which is an empty file, and holds the lock if it then sees no other.
- It touches its claim every second. A claim from this machine is dead if its process is, and one
  from elsewhere if it has not been touched for `LEASE` seconds.
- Every write first calls `confirm`, which needs a touch from the last `_VALID` seconds. Whoever
  removes a silent claim waits that long. So a wrong guess that a holder is dead, as from a slow
  disk or a wrong clock, ends that holder, but never lets two write.
"""

import hashlib
import os
import random
import re
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from rltrack.errors import InputError, RunFailedError
from rltrack.system.windows import once_closed

LEASE = 30.0
_BEAT, _VALID = 1.0, 3.0
_BEATS_TO_REPORT, _BEATS_TO_REMOVE = 2.5, 8
"""How long a claim that looks old is watched first, in case the clocks differ."""
_SURELY_DEAD = 3600
"""After this silence, a holder is not taken to be suspended, nor its clock to be wrong."""

SPARE = "lock"
"""A claim that was released. The next is renamed from it, which works on a full disk."""
_CLAIM = re.compile(r"\.([\w-]*)~(\w+)~(\d+)~(\d+)~(\d+)~(\w+)\.lock")


class LockedError(Exception):
    def __init__(self, holder: "Claim") -> None:
        self.holder = holder


class LockLostError(RunFailedError):
    def __init__(self, folder: Path) -> None:
        super().__init__(
            f"This process has lost its lock on {folder}, and writes no more. It was silent for "
            "so long that another took over, or the folder was moved."
        )


class _Sighting(NamedTuple):
    stamp: float
    first_seen: float
    last_beat: float
    has_beaten: bool


_sightings: dict[Path, _Sighting] = {}


@dataclass(frozen=True)
class Claim:
    path: Path
    host: str
    machine: str
    pid: int
    born: int
    """When its process started, since pids are used again."""
    inode: int
    """Its folder's, since a copy of the folder has the file too."""
    token: str

    def __str__(self) -> str:
        return f"pid {self.pid} on {self.host}"

    def status(self) -> str | None:
        """`running`, `suspended` or `dead`; or None if only its heartbeat can tell."""
        if self.machine != _this_machine():
            return None
        try:
            process = psutil.Process(self.pid)
            status, born = process.status(), process.create_time()
        except psutil.NoSuchProcess:
            return "dead"
        except psutil.AccessDenied:
            return None
        if status == psutil.STATUS_ZOMBIE:
            return "dead"
        if self.inode != self.path.parent.stat().st_ino:  # a copy, or a mount whose inodes change
            return None
        if abs(born - self.born) > 2:  # another process, or the clock has been set
            return None
        return "suspended" if status == psutil.STATUS_STOPPED else "running"

    def silence(self) -> float:
        """Seconds since its last heartbeat. Once it has been seen to beat, no clock is compared."""
        return time.monotonic() - self._look().last_beat

    def is_silent(self, beats: float) -> bool:
        """Whether its lease is over, after it has been watched for so many heartbeats."""
        until = self._look().first_seen + beats * _BEAT
        while self.silence() > LEASE and time.monotonic() < until:
            time.sleep(_BEAT / 10)
        return self.silence() > LEASE

    def is_surely_alive(self) -> bool:
        with suppress(FileNotFoundError):
            has_beaten = self._look().has_beaten and self.silence() < _VALID
            return has_beaten or self.status() in ("running", "suspended")
        return False

    def _look(self) -> _Sighting:
        with once_closed(self.path.open, "rb") as file:  # NFS may answer `stat` from its cache
            stamp, now = os.fstat(file.fileno()).st_mtime, time.monotonic()
        if not (seen := _sightings.get(self.path)):
            seen = _Sighting(stamp, now, now - max(time.time() - stamp, 0), has_beaten=False)
        elif seen.stamp != stamp:
            seen = _Sighting(stamp, seen.first_seen, now, has_beaten=True)
        _sightings[self.path] = seen
        return seen


def claims_on(folder: Path) -> list[Claim]:
    matches = (_CLAIM.fullmatch(path.name) for path in folder.glob(".*.lock"))
    return [
        Claim(folder / one[0], one[1], one[2], int(one[3]), int(one[4]), int(one[5]), one[6])
        for one in matches
        if one
    ]


def holder_of(folder: Path) -> Claim | None:
    """The claim of a process that is alive. This only reads."""
    for claim in claims_on(folder):
        with suppress(FileNotFoundError):  # it was released just now
            if status := claim.status():
                if status != "dead":
                    return claim
            elif claim.silence() < _SURELY_DEAD:
                if claim.silence() > LEASE:
                    _watch_all_in(folder.parent)
                if not claim.is_silent(_BEATS_TO_REPORT):
                    return claim
    return None


@cache
def _watch_all_in(parent: Path) -> None:
    """So that a list of many dead runs waits for their heartbeats only once."""
    for folder in parent.iterdir():
        for claim in claims_on(folder):
            with suppress(FileNotFoundError):
                claim.silence()


class Lock:
    """A claim that this process keeps alive: its own, or that of its coordinator."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._touched_at = 0.0
        self._done = threading.Event()

    @property
    def token(self) -> str:
        """Tells this start of the work from every other."""
        return self.path.stem.rpartition("~")[2]

    def is_fresh(self) -> bool:
        return abs(time.time() - self._touched_at) < _VALID  # `monotonic` stops in a sleep

    def touch(self) -> None:
        began = time.time()
        try:
            os.utime(self.path)
        except FileNotFoundError:
            raise LockLostError(self.path.parent) from None
        self._touched_at = began

    def keep(self, on_lost: Callable[[], None] = lambda: None) -> None:
        def beat() -> None:
            while not self._done.wait(_BEAT):
                try:
                    with suppress(OSError):  # `confirm` reports it, if it lasts
                        self.touch()
                except LockLostError:
                    on_lost()

        _kept.append(self)
        threading.Thread(target=beat, name="rltrack-lock", daemon=True).start()

    def release(self) -> None:
        self._done.set()
        with suppress(ValueError):
            _kept.remove(self)
        try:
            with suppress(FileNotFoundError):
                once_closed(self.path.replace, self.path.with_name(SPARE))
        finally:  # after a Ctrl-C here, the claim would last as long as a notebook does
            self.path.unlink(missing_ok=True)


_kept: list[Lock] = []


@contextmanager
def holding(folder: Path, patience: float) -> Iterator[Lock]:
    """Raises LockedError if a live process still has it after `patience` seconds.

    With any patience, it also waits as long as it takes to tell that a holder elsewhere is dead.
    """
    host = re.sub(r"[^\w-]", "-", socket.gethostname().partition(".")[0])[:40]
    born = int(psutil.Process().create_time())
    parts = host, _this_machine(), os.getpid(), born, folder.stat().st_ino, uuid.uuid4().hex[:12]
    lock = Lock(folder / f".{'~'.join(map(str, parts))}.lock")
    try:
        _acquire(lock, patience)
        lock.keep()
        yield lock
    finally:
        lock.release()


def confirm(path: Path) -> None:
    """Call it before writing `path`. Raises LockLostError if that is now another's to write."""
    for lock in _kept:
        if not lock.is_fresh() and path.is_relative_to(lock.path.parent):
            lock.touch()


def claims_around(path: Path) -> list[Path]:
    """Those of this process, for a worker that will write at `path` to `share`."""
    return [lock.path for lock in _kept if path.is_relative_to(lock.path.parent)]


def share(claim: Path, on_lost: Callable[[], None]) -> None:
    """For the rest of this process, write under the lock of another."""
    if all(lock.path != claim for lock in _kept):
        Lock(claim).keep(on_lost)


def rename_locked(folder: Path, target: Path) -> Path:
    """Rename a folder, and go on holding it if this process does."""
    try:
        once_closed(folder.rename, target)
    except PermissionError as error:
        raise InputError(
            f"Cannot move {folder}: {error.strerror}. Close any program that has it open."
        ) from error
    for lock in _kept:
        if lock.path.parent == folder:
            lock.path = target / lock.path.name
    return target


def _acquire(lock: Lock, patience: float) -> None:
    deadline = time.monotonic() + patience
    while True:
        rivals = _rivals(lock)
        if not (rival := next((one for one in rivals if not _is_abandoned(one, patience)), None)):
            _claim(lock, rivals)
            if not (rival := next(iter(_rivals(lock)), None)):
                return
            # Both step back, for different times.
            once_closed(lock.path.replace, lock.path.with_name(SPARE))
        if time.monotonic() >= deadline and (not patience or rival.is_surely_alive()):
            raise LockedError(rival)
        time.sleep(random.SystemRandom().uniform(0.01, 0.1))  # the global one is the run's


def _rivals(lock: Lock) -> list[Claim]:
    return [claim for claim in claims_on(lock.path.parent) if claim.path != lock.path]


def _is_abandoned(claim: Claim, patience: float) -> bool:
    """Chores such as `sync` have no patience, and must not end a job that is only suspended."""
    if status := claim.status():
        return status == "dead"
    with suppress(FileNotFoundError):
        may_remove = patience > 0 or claim.silence() > _SURELY_DEAD
        return may_remove and claim.is_silent(_BEATS_TO_REMOVE)
    return True


def _claim(lock: Lock, abandoned: list[Claim]) -> None:
    try:
        once_closed(lock.path.with_name(SPARE).rename, lock.path)
    except FileNotFoundError:
        lock.path.touch()
    lock.touch()
    for claim in abandoned:
        with suppress(FileNotFoundError):
            once_closed(claim.path.unlink)  # if renamed, NFS would let its holder touch it still
    if any(claim.status() != "dead" for claim in abandoned):
        time.sleep(_VALID + _BEAT)


@cache
def _this_machine() -> str:
    """Equal for two processes only if each can see the other's pid."""
    parts = [socket.gethostname()]
    with suppress(OSError):  # Linux
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:12]
