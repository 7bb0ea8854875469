"""A Dask worker's side of a job: the task runs it in a `WorkerProcess`, and talks to the pool.

The task makes calls, each a kind and a value, and the pool replies to each:

    hello    it has a worker, and this is the queue to reply on
    fetch    the next piece of the job's folder, as the pool has it
    piece    a piece of what has changed in the worker's copy; `changes` is the last piece
    report   an intermediate result. Its `answer` comes later
    result   the job has ended

Unasked, the pool sends `answer`, `stop`, and a `ping` to show that it is alive.
"""

import os
import queue
import shutil
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from distributed import Queue, get_worker
from distributed.core import Status
from filelock import FileLock, Timeout

from rltrack.execution.job import JobResult
from rltrack.execution.transfer import FolderChanges, apply_changes, unpack_sources
from rltrack.execution.worker import WorkerProcess

PIECE = 2**23
"""The most bytes in a message, since each passes through the scheduler's memory."""
SECONDS_OF_SILENCE = 30
"""After which the coordinator counts as dead."""

_idle: list[tuple[WorkerProcess, object]] = []
"""Each with what it was used for, since it keeps the modules that it has imported."""


@dataclass(frozen=True)
class Task:
    """One attempt at a job."""

    key: str
    pool_queue: str
    experiment_uid: str
    place: str
    """Tells its folder from the others of its experiment."""
    submission: dict[str, Any] = field(repr=False)  # Dask logs the arguments of a task that fails
    """As data, or the Dask worker would import torch as well as the process that it starts."""
    sources: dict[str, dict[str, bytes]] = field(repr=False)
    variables: dict[str, str] = field(repr=False)
    seconds_apart: float
    """The least time between two sendings of its changes."""
    bytes_a_second: float
    """Its share of the coordinator's bandwidth."""


def run_task(task: Task) -> None:
    scratch = Path(get_worker().local_directory) / "rltrack"
    folder = scratch / task.experiment_uid / task.place
    folder.parent.mkdir(parents=True, exist_ok=True)
    copies = unpack_sources(task.sources, scratch)
    use = (task.experiment_uid, copies)
    with FileLock(f"{folder}.lock"), _free_slot() as slot:
        worker = _take_worker(task.variables, use)
        try:
            with closing(_Link(task, worker)) as link:
                link.fetch(folder)
                changes = FolderChanges(folder)
                changes.mark_as_sent()
                worker.submit_data([_placed(task.submission, folder, slot, copies)])
                result = _follow(worker, changes, link, task)
                if result.is_cut_short:
                    time.sleep(0.5)  # the job may have had a signal before the Dask worker has
                link.call("result", (result.model_dump(), result.is_cut_short and _is_leaving()))
        except BaseException:
            worker.kill()
            raise
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        if not link.has_stopped_worker:
            _idle.append((worker, use))


def _follow(worker: WorkerProcess, changes: FolderChanges, link: "_Link", task: Task) -> JobResult:
    """Send the job's reports and its folder's changes, until it has ended."""
    due = time.monotonic() + min(task.seconds_apart, 1)
    while True:
        if _is_leaving():
            link.stop_worker()
        if time.monotonic() >= due:
            seconds = link.send(changes) / task.bytes_a_second
            due = time.monotonic() + max(task.seconds_apart, seconds)
        with suppress(queue.Empty):
            news = worker.inbox.get(timeout=min(max(due - time.monotonic(), 0), 1)).news
            if isinstance(news, JobResult):
                link.send(changes)
                return news
            link.call("report", news.model_dump())


def _placed(
    submission: dict[str, Any], folder: Path, slot: int, copies: dict[str, str]
) -> dict[str, Any]:
    """For this machine. Dask takes a thread for one core, but a Slurm job may have more."""
    cores = max(int(os.environ.get("SLURM_CPUS_PER_TASK", 1)) // get_worker().state.nthreads, 1)
    job = submission["job"] | {"folder": str(folder), "slot": slot, "cores": cores}
    code = submission["user_code"] and submission["user_code"] | {"copies": copies}
    return submission | {"job": job, "user_code": code, "claims": []}


def _is_leaving() -> bool:
    """Whether this Dask worker is being shut down."""
    return get_worker().status in (Status.closing_gracefully, Status.closing, Status.closed)


class _Link:
    """The line to the pool. A thread passes the pool's orders to the worker as they arrive."""

    def __init__(self, task: Task, worker: WorkerProcess) -> None:
        self.has_stopped_worker = False
        self._key, self._worker = task.key, worker
        self._up, self._down = Queue(task.pool_queue), Queue(f"rltrack-{uuid.uuid4().hex}")
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()
        self.call("hello", (get_worker().address, self._down.name))

    def call(self, kind: str, value: Any = None) -> Any:
        self._up.put((self._key, kind, value))
        if isinstance(reply := self._replies.get(), Exception):
            raise reply
        return reply

    def fetch(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        with spool(folder.parent) as stream:
            while stream.write(self.call("fetch")) == PIECE:
                pass
            apply_changes(stream, folder)

    def send(self, changes: FolderChanges) -> int:
        """Returns the number of bytes."""
        with spool(Path(get_worker().local_directory)) as stream:
            if not changes.write(stream):
                return 0
            stream.seek(0)
            while len(piece := stream.read(PIECE)) == PIECE:
                self.call("piece", piece)
            self.call("changes", piece)
            return stream.tell()

    def stop_worker(self) -> None:
        if not self.has_stopped_worker:
            self.has_stopped_worker = True
            self._worker.stop()

    def close(self) -> None:
        self._up.close()
        self._down.close()

    def _listen(self) -> None:
        try:
            while True:
                match self._down.get(timeout=SECONDS_OF_SILENCE):
                    case "reply", value:
                        self._replies.put(value)
                    case "answer", go_on:
                        self._worker.answer(go_on=go_on)
                    case "stop", _:
                        self.stop_worker()
                    case "last reply", _:
                        self._replies.put(None)
                        return
                    case "dismissed", _:
                        raise ConnectionAbortedError("The pool has given up this attempt.")
        except Exception as error:
            self._replies.put(error)
            self._worker.kill()


def spool(folder: Path) -> IO[bytes]:
    """For changes on their way. They may be too large for the memory, and for /tmp."""
    return SpooledTemporaryFile(PIECE, prefix=".", dir=str(folder))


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
