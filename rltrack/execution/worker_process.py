"""A worker process, seen from the process that started it."""

import queue
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rltrack.config.user_code import UserCode, pack
from rltrack.errors import RunFailedError
from rltrack.execution.pool import Message
from rltrack.system.child import Child
from rltrack.system.forks import ForkServer
from rltrack.training.job import Job, JobResult

_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_SECONDS_TO_STOP = 60


def new_fork_server(threads: int) -> ForkServer:
    return ForkServer("rltrack.execution.worker:WorkerTemplate", _limits(threads))


def _limits(threads: int) -> dict[str, str]:
    return dict.fromkeys(_THREAD_LIMITS, str(threads))


class Order(NamedTuple):
    job: Job
    reports: bool
    user_code: UserCode | None = None
    """For a job that was made in another process."""

    def as_data(self) -> dict[str, Any]:
        user_code = vars(self.user_code or pack(self.job.config))
        job = self.job.model_dump(mode="json")
        return {"job": job, "reports": self.reports, "user_code": user_code}


class WorkerProcess:
    """Every job that it is given ends with a result in `inbox`, even if the process dies."""

    def __init__(
        self, inbox: queue.SimpleQueue[Message], threads: int, forks: ForkServer | None = None
    ) -> None:
        self.inbox = inbox
        self._folders: list[Path] = []
        self._last_word: JobResult | None = None
        self._lock = threading.Lock()
        self._child = Child(
            "Its worker",
            forks or sys.executable,
            sys.path,
            "rltrack.execution.worker:Worker",
            variables=_limits(threads),
        )
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return not self._last_word and self._child.is_alive

    def submit(self, job: Job, *, reports: bool, user_code: UserCode | None = None) -> None:
        self.submit_all([Order(job, reports, user_code)])

    def submit_all(self, orders: Sequence[Order]) -> None:
        """After a result the worker waits for this, so call it even with none."""
        jobs = [order.as_data() for order in orders]
        with self._lock:
            self._folders += [order.job.folder for order in orders]
        self.send(jobs=jobs)
        if self._last_word:
            self._end_all(self._last_word)

    def send(self, **order: Any) -> None:
        """An empty order means stop."""
        self._child.write(order)

    def wait(self) -> None:
        """Give running jobs time to stop, then end the process."""
        self._child.kill(after=_SECONDS_TO_STOP if self._folders else 0)

    def kill(self) -> None:
        self._child.kill()

    def _listen(self) -> None:
        try:
            folder, news = self._child.receive()
            while folder:
                message = Message.from_data(Path(folder), news)
                if isinstance(message.news, JobResult):
                    with self._lock:
                        self._folders.remove(message.folder)
                self.inbox.put(message)
                folder, news = self._child.receive()
            self._child.close()  # its memory must be free before its jobs start again
            self._end_all(JobResult(**news))
        except RunFailedError as error:
            cause = self._child.cause_of_death
            reason = f"Its worker process died {cause}." if cause else str(error)
            self._end_all(JobResult(outcome="lost", error=reason))

    def _end_all(self, result: JobResult) -> None:
        with self._lock:
            self._last_word = result
            while self._folders:
                self.inbox.put(Message(self._folders.pop(0), result))
