"""Workers on a Dask cluster, with no shared disk.

Each attempt at a job is a Dask task; `dask_task.py` has that side. The task fetches the job's
folder, and sends back what changes in it, checkpoints included. So when a worker is lost, the next
one goes on from the folder here.
"""

import queue
import threading
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, Queue
from distributed.comm.core import CommClosedError

from rltrack.errors import InputError, describe, is_disk_full
from rltrack.execution.dask_task import PIECE, SECONDS_OF_SILENCE, Task, run_task, spool
from rltrack.execution.job import IntermediateResult, Job, JobResult
from rltrack.execution.pool import STOPPED, ClusterError, Pool
from rltrack.execution.transfer import FolderChanges, apply_changes, gather_sources
from rltrack.execution.worker import Message, Submission
from rltrack.storage.queue import QUEUE, QueueState
from rltrack.storage.record import RunRecord

_SECONDS_TO_STOP = 60
_MOST_LOSSES = 5  # of workers by one job with no checkpoint between. The job may be the cause
_SENDINGS_A_SECOND, _BYTES_A_SECOND = 50, 20e6  # of all jobs together
_GONE = JobResult(outcome="lost", error="Its worker in the cluster has gone.")


class DaskPool(Pool):
    """Runs a job on each of the cluster's threads, or on at most `most` of them.

    `folder` is that of the run, the sweep or the study.
    """

    def __init__(self, client: Client, most: int | None, folder: Path) -> None:
        super().__init__()
        self._client, self._most, self._folder = client, most, folder
        self._threads: dict[str, int] = client.nthreads()
        self._waiting: deque[tuple[Job, bool]] = deque()
        self._attempts: dict[Path, _Attempt] = {}
        self._losses: Counter[Path] = Counter()
        self._queue_state: QueueState | None = None
        self._up = Queue(f"rltrack-{uuid.uuid4().hex}", client)
        self._closed = threading.Event()
        (folder / QUEUE).unlink(missing_ok=True)
        for target in (self._listen, self._watch_workers):
            threading.Thread(target=target, daemon=True).start()

    @property
    def size(self) -> int:
        return min(self._room, self._most or self._room)

    def submit(self, job: Job, *, reports: bool) -> None:
        self._waiting.append((job, reports))

    def receive(self, say: Callable[[str], None]) -> Message | None:
        if self._client.status != "running":
            raise ClusterError("The scheduler is gone. Resume with --scheduler and a new address.")
        # Dask would line them up behind the first worker to arrive.
        while self._waiting and len(self._attempts) < self._room:
            self._start(*self._waiting.popleft())
        self._show_queue(say)
        message = super().receive(say)
        if not (message and isinstance(message.news, JobResult)):
            return message
        attempt = self._attempts.pop(message.folder, None)
        if not attempt or message.news is not _GONE or attempt.is_stopped:
            return message
        job = attempt.job
        if result := job.result():
            return Message(job.folder, result)
        if attempt.has_checkpointed:
            del self._losses[job.folder]
        if attempt.worker:
            self._losses[job.folder] += 1
            if self._losses[job.folder] >= _MOST_LOSSES:
                return message
            say(f"{job.title} is run again. {_GONE.error}")
        self._waiting.appendleft((job, attempt.task.submission["reports"]))
        return None

    def answer(self, folder: Path, *, go_on: bool) -> None:
        self._attempts[folder].inbox.put(("answer", bool(go_on)))

    def cancel(self, folder: Path) -> None:
        if attempt := self._attempts.get(folder):
            attempt.stop()
        for entry in [one for one in self._waiting if one[0].folder == folder]:
            self._waiting.remove(entry)
            self.inbox.put(Message(folder, STOPPED))

    def close(self) -> None:
        for attempt in self._attempts.values():
            attempt.stop()
        deadline = time.monotonic() + _SECONDS_TO_STOP
        for attempt in self._attempts.values():
            attempt.join(max(deadline - time.monotonic(), 0))
            attempt.inbox.put(("gone", None))
        self._closed.set()
        (self._folder / QUEUE).unlink(missing_ok=True)
        if self._client.status == "running":
            with suppress(OSError):
                self._up.put(None)
                self._up.close()
        self._client.close()

    def queue_state(self) -> QueueState | None:
        """None unless workers are awaited."""
        state = QueueState(running=0, waiting=self._most or 1, reason="the cluster has no worker")
        return None if self._threads else state

    @property
    def _room(self) -> int:
        """With no worker yet, one task waits, so that an adaptive cluster starts some."""
        return max(sum(self._threads.values()), 1)

    def _start(self, job: Job, reports: bool) -> None:
        user_code = job.user_code()
        task = Task(
            key=f"rltrack-{uuid.uuid4().hex}",
            pool_queue=self._up.name,
            experiment_uid=RunRecord.read(self._folder).info.uid,
            place="_".join(job.folder.relative_to(self._folder).parts) or self._folder.name,
            submission=Submission(job, reports, user_code).as_data(),
            sources=gather_sources(job.user_modules(), user_code.folders if user_code else []),
            variables=job.variables(),
            seconds_apart=max(self.size / _SENDINGS_A_SECOND, 1),
            bytes_a_second=_BYTES_A_SECOND / self.size,
        )
        self._attempts[job.folder] = _Attempt(job, task, self._client, self.inbox, self._folder)
        self._attempts[job.folder].start()

    def _show_queue(self, say: Callable[[str], None]) -> None:
        old, new = self._queue_state, self.queue_state()
        if new == old:
            return
        self._queue_state = new
        if not new:
            (self._folder / QUEUE).unlink(missing_ok=True)
            return
        new.write(self._folder)
        if not old or old.reason != new.reason:
            say(str(new))

    def _listen(self) -> None:
        """Hand each task's calls to its attempt."""
        with suppress(Exception):  # the scheduler is gone, which `receive` reports
            while None not in (calls := [self._up.get(), *self._up.get(batch=True)]):
                attempts = {one.task.key: one for one in list(self._attempts.values())}
                for key, kind, value in calls:
                    if key in attempts and attempts[key].is_alive():
                        attempts[key].inbox.put((kind, value))
                    elif kind == "hello":
                        _dismiss(Queue(value[1], self._client))

    def _watch_workers(self) -> None:
        while not self._closed.wait(1):
            placed = [one for one in list(self._attempts.values()) if one.worker]
            with suppress(Exception):  # as in `_listen`
                self._threads = self._client.nthreads()
                for attempt in placed:
                    if attempt.worker in self._threads:
                        attempt.ping()
                    else:
                        attempt.inbox.put(("gone", None))


def connect(address: str) -> Client:
    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach the scheduler {address}: {describe(error)}") from None


class _Attempt(threading.Thread):
    """The pool's side of one task. It replies to the task's calls, and ends with a result."""

    def __init__(
        self,
        job: Job,
        task: Task,
        client: Client,
        results: queue.SimpleQueue[Message],
        scratch: Path,
    ) -> None:
        super().__init__(daemon=True)
        self.job, self.task = job, task
        self.inbox: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        """The task's calls, the pool's orders, and word that the task is `gone`."""
        self.worker: str | None = None
        """Its address, once the task has begun."""
        self.has_checkpointed = self.is_stopped = False
        self._client, self._results, self._scratch = client, results, scratch
        self._down: Queue | None = None
        self._sent_at = time.monotonic()
        self._is_done = threading.Event()

    def stop(self) -> None:
        if not self.is_stopped:  # a second signal would not wait for a checkpoint
            self.is_stopped = True
            self.inbox.put(("stop", None))

    def ping(self) -> None:
        """From another thread, since this one may be busy with a large checkpoint."""
        if self.is_alive() and time.monotonic() > self._sent_at + SECONDS_OF_SILENCE / 3:
            self._send("ping")

    def run(self) -> None:
        try:
            self._future = self._client.submit(run_task, self.task, key=self.task.key)
            self._future.add_done_callback(self._on_done)
            try:
                result = self._converse()
            finally:
                self._future.cancel()  # or Dask would run a dead worker's task again
                if self._down:
                    _dismiss(self._down)
        except Exception as error:
            result = JobResult(
                outcome="disk full" if is_disk_full(error) else "lost",
                error=f"The cluster failed: {describe(error)}",
            )
        self._results.put(Message(self.job.folder, result))

    def _converse(self) -> JobResult:
        folder = self.job.folder
        with spool(self._scratch) as outgoing, spool(self._scratch) as incoming:
            while True:
                kind, value = self.inbox.get()
                match kind:
                    case "hello" if self._down:  # Dask repeats the task, so its worker has died
                        _dismiss(Queue(value[1], self._client))
                        return _GONE
                    case "hello":
                        self.worker, self._down = value[0], Queue(value[1], self._client)
                        FolderChanges(folder).write(outgoing)
                        outgoing.seek(0)
                        self._send("reply")
                    case "fetch":
                        self._send("reply", piece := outgoing.read(PIECE))
                        if len(piece) < PIECE:
                            outgoing.truncate(0)
                    case "piece":
                        incoming.write(value)
                        self._send("reply")
                    case "changes":
                        incoming.write(value)
                        self.has_checkpointed |= apply_changes(incoming, folder)
                        incoming.truncate(incoming.seek(0))
                        self._send("reply")
                    case "report":
                        self._results.put(Message(folder, IntermediateResult(**value)))
                        self._send("reply")
                    case "result":
                        self._send("last reply")
                        self._is_done.wait(5)  # so that Dask gives the next job to this worker
                        result, is_leaving = value
                        return _GONE if is_leaving else JobResult(**result)
                    case "answer" | "stop" if self._down:
                        self._send(kind, value)
                    case "stop":
                        return STOPPED
                    case "gone":
                        self._raise_its_error()
                        return _GONE

    def _send(self, kind: str, value: Any = None) -> None:
        assert self._down
        self._sent_at = time.monotonic()
        self._down.put((kind, value))

    def _on_done(self, _: object) -> None:
        self._is_done.set()
        self.inbox.put(("gone", None))

    def _raise_its_error(self) -> None:
        """Unless the error only says that a worker or a connection has died."""
        error = self._future.exception() if self._future.status == "error" else None
        if error and not isinstance(error, KilledWorker | CommClosedError | TimeoutError):
            raise error


def _dismiss(down: Queue) -> None:
    down.put(("dismissed", None))
    down.close()
