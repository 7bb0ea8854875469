"""Workers on a Dask cluster, with no shared disk.

Each attempt at a job is a Dask task, which runs the job in a `WorkerProcess` on its machine. About
once a second it sends what is new in the job's folder, and the pool writes that to its own copy.
"""

import hashlib
import queue
import shutil
import socket
import sys
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import TypeAlias

from distributed import Client, Event, Queue, get_worker
from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from rltrack.config.user_code import UserCode
from rltrack.core.references import COPIES, load_module
from rltrack.errors import InputError, RunFailedError, describe, is_disk_full
from rltrack.execution.job import IntermediateResult, Job, JobResult
from rltrack.execution.pool import Pool
from rltrack.execution.worker import Message, Submission, WorkerProcess
from rltrack.storage.files import write_atomically
from rltrack.storage.journal import JOURNAL
from rltrack.storage.record import RECORD, RunRecord

Files: TypeAlias = dict[str, bytes]
"""Contents, by path within the folder. For a journal, only the lines that are new."""

_GROWING = (JOURNAL, "run.log")
_SECONDS_TO_STOP = 20
_NEWS: TypeAdapter[IntermediateResult | JobResult] = TypeAdapter(IntermediateResult | JobResult)
_SECONDS_OF_SILENCE = 30  # after which the coordinator counts as dead
_idle: list[tuple[WorkerProcess, object]] = []
"""Each with what it was used for, since it keeps the modules that it has imported."""


@dataclass(frozen=True)
class _Attempt:
    """One attempt at a job. Its `channel` names the queues between the two sides."""

    channel: str
    experiment_uid: str
    place: str
    """Tells its folder from the others of its study or sweep."""
    job: Job = field(repr=False)  # Dask logs the arguments of a task that fails
    reports: bool
    history: Files
    sources: dict[str, dict[str, bytes]]
    user_code: UserCode | None
    variables: dict[str, str]


class DaskPool(Pool):
    """Runs a job on each of the cluster's threads, or on at most `most` of them."""

    def __init__(self, address: str, most: int | None) -> None:
        super().__init__()
        try:
            self._client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach the scheduler {address}: {describe(error)}") from None
        self._most = most
        self._orders: dict[Path, queue.SimpleQueue[bool | None]] = {}
        """For each job: the answers to its intermediate results, or None to stop it."""
        self._threads: list[threading.Thread] = []

    @property
    def size(self) -> int:
        self._check_scheduler()
        threads = max(sum(self._client.nthreads().values()), 1)  # workers may be yet to come
        return min(threads, self._most or threads)

    def submit(self, job: Job, *, reports: bool) -> None:
        self._check_scheduler()
        user_code = job.user_code()
        top = RunRecord.read(job.folder.parent).info
        top = top.parent or top  # a seed's job may lie two levels down
        attempt = _Attempt(
            channel=f"rltrack-{uuid.uuid4().hex}",
            experiment_uid=top.uid,
            place="_".join(job.folder.relative_to(top.folder).parts),
            job=job,
            reports=reports,
            history=_history(job.folder),
            sources=gather_sources(job.user_modules(), user_code.folders if user_code else []),
            user_code=user_code,
            variables=job.variables(),
        )
        self._orders[job.folder] = queue.SimpleQueue()
        thread = threading.Thread(target=self._watch, args=[attempt], daemon=True)
        self._threads = [thread, *(one for one in self._threads if one.is_alive())]
        thread.start()

    def answer(self, folder: Path, *, go_on: bool) -> None:
        self._orders[folder].put(bool(go_on))

    def close(self) -> None:
        for orders in self._orders.values():
            orders.put(None)
        deadline = time.monotonic() + _SECONDS_TO_STOP
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        self._client.close()

    def _check_scheduler(self) -> None:
        if self._client.status != "running":
            raise RunFailedError(
                "The scheduler is gone. Resume with --scheduler and a new address."
            )

    def _watch(self, attempt: _Attempt) -> None:
        try:
            result = self._relay(attempt)
        except Exception as error:
            result = JobResult(
                outcome="disk full" if is_disk_full(error) else "lost",
                error=f"The cluster failed: {describe(error)}",
            )
        self.inbox.put(Message(attempt.job.folder, result))

    def _relay(self, attempt: _Attempt) -> JobResult:
        """Copy the job's folder and pass messages on, until the job has ended."""
        folder, orders = attempt.job.folder, self._orders[attempt.job.folder]
        up, down = (Queue(f"{attempt.channel}-{way}", self._client) for way in ("up", "down"))
        task = self._client.submit(_run_task, attempt, key=attempt.channel)
        while True:
            try:
                news = up.get(timeout=1)
            except TimeoutError:
                if task.done():
                    task.result()  # raises if it has failed
                    return JobResult(outcome="lost", error="Its worker in the cluster died.")
                continue
            _apply(news["changes"], folder)
            down.put([orders.get() for _ in range(orders.qsize())])
            if news["message"]:
                message = Message(folder, _NEWS.validate_python(news["message"]))
                if isinstance(message.news, JobResult):
                    task.result()  # the task must be over before its queues go
                    return message.news
                self.inbox.put(message)


# On a worker of the cluster.


def _run_task(attempt: _Attempt) -> None:
    # Dask repeats a dead worker's task, but its history is stale: the coordinator sends a new one.
    started = Event(attempt.channel)
    if started.is_set():
        return
    started.set()

    scratch = Path(get_worker().local_directory) / "rltrack"
    folder = scratch / attempt.experiment_uid / attempt.place
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"), _free_slot() as slot:
        own = _WorkerFolder(folder, attempt.history)
        copies = unpack_sources(attempt.sources, scratch)
        use = (attempt.experiment_uid, copies)
        worker = _take_worker(attempt.variables, use)
        job = attempt.job.model_copy(update={"folder": folder, "slot": slot})
        user_code = attempt.user_code and replace(attempt.user_code, copies=copies)
        worker.submit([Submission(job, attempt.reports, user_code)])
        try:
            result = _relay(worker, own, attempt.channel)
        except BaseException:
            worker.kill()
            raise
        if result.outcome not in ("lost", "disk full"):
            shutil.rmtree(folder, ignore_errors=True)
        _idle.append((worker, use))


@contextmanager
def _free_slot() -> Iterator[int]:
    """The lowest number that no other job on this machine holds."""
    shared = Path(get_worker().local_directory).parent
    for slot in count():
        lock = FileLock(shared / f"rltrack-{socket.gethostname()}-{slot}.slot", blocking=False)
        with suppress(Timeout):
            held = lock.acquire()
            break
    with held:
        yield slot


def _take_worker(variables: dict[str, str], use: object) -> WorkerProcess:
    with suppress(IndexError):
        while True:
            worker, last_use = _idle.pop()
            if worker.is_alive and last_use == use:
                return worker
            worker.kill()
    return WorkerProcess(queue.SimpleQueue(), variables)


def _relay(worker: WorkerProcess, folder: "_WorkerFolder", channel: str) -> JobResult:
    """Exchange messages with the pool until the job has ended."""
    up, down = Queue(f"{channel}-up"), Queue(f"{channel}-down")
    awaits_answer = False
    while True:
        news = None
        with suppress(queue.Empty):
            news = worker.inbox.get(timeout=0.02 if awaits_answer else 1).news
        up.put({"changes": folder.changes(), "message": news.model_dump() if news else None})
        orders = down.get(timeout=_SECONDS_OF_SILENCE)
        if isinstance(news, JobResult):
            return news
        for order in orders:
            if order is None:
                worker.stop()
            else:
                worker.answer(go_on=order)
        awaits_answer = (awaits_answer or bool(news)) and not orders


# Copying a job's folder and the user's code between machines.


def _history(folder: Path) -> Files:
    """What a job needs to go on with the records that an earlier attempt began."""
    paths = [path for name in (RECORD, *_GROWING) for path in folder.rglob(name)]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _apply(changes: Files, folder: Path) -> None:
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


class _WorkerFolder:
    """A job's folder on its worker. Its checkpoint is kept if it continues the pool's history."""

    def __init__(self, folder: Path, known: Files) -> None:
        self._folder = folder
        self._sent = {name: len(known[name]) for name in known if name.endswith(_GROWING)}
        self._versions: dict[str, tuple[int, int]] = {}
        own = _history(folder)
        if not (known and all(own.get(name, b"").startswith(known[name]) for name in self._sent)):
            shutil.rmtree(folder, ignore_errors=True)
            _apply(known, folder)

    def changes(self) -> Files:
        # Records first, then journals, then the rest: what a file names is read after it.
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
