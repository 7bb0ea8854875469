"""A worker process, seen from the process that started it."""

import queue
import sys
import threading
from pathlib import Path
from typing import Any

from rltrack.config.shipment import Shipment, pack
from rltrack.errors import RunFailedError
from rltrack.processes.child import Child
from rltrack.processes.forks import ForkServer
from rltrack.training.job import Job, JobResult
from rltrack.tuning.pool import Message

_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_SECONDS_TO_STOP = 60


def new_fork_server(threads: int) -> ForkServer:
    return ForkServer("rltrack.tuning.worker:WorkerTemplate", _limits(threads))


def _limits(threads: int) -> dict[str, str]:
    return dict.fromkeys(_THREAD_LIMITS, str(threads))


class WorkerProcess:
    def __init__(
        self, inbox: queue.SimpleQueue[Message], threads: int, forks: ForkServer | None = None
    ) -> None:
        self.folder: Path | None = None
        """Of the job that it is running."""
        self.inbox = inbox
        self._child = Child(
            "Its worker",
            forks or sys.executable,
            sys.path,
            "rltrack.tuning.worker:Worker",
            variables=_limits(threads),
        )
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return self._child.is_alive

    def submit(self, job: Job, *, reports: bool, shipment: Shipment | None = None) -> None:
        """`shipment` is for a job that was made in another process."""
        shipment = shipment or pack(job.config)
        self.folder = job.folder
        self.send(job=job.model_dump(mode="json"), reports=reports, shipment=vars(shipment))

    def send(self, **order: Any) -> None:
        """An empty order means stop."""
        self._child.write(order)

    def wait(self) -> None:
        """Give a running job time to stop, then end the process."""
        self._child.kill(after=_SECONDS_TO_STOP if self.folder else 0)

    def kill(self) -> None:
        self._child.kill()

    def _listen(self) -> None:
        try:
            while True:
                news = self._child.receive()
                if folder := self.folder:
                    message = Message.from_data(folder, news)
                    if isinstance(message.news, JobResult):
                        self.folder = None
                    self.inbox.put(message)
        except RunFailedError as error:
            if folder := self.folder:
                self.folder = None
                cause = self._child.cause_of_death
                reason = f"Its worker process died {cause}." if cause else str(error)
                self.inbox.put(Message(folder, JobResult(outcome="lost", error=reason)))
