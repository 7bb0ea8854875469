"""The interface of a pool of workers, and keeping one busy with jobs.

A new kind of worker is a `Pool` in a file beside this one, and a branch in `Cluster.open_pool`.
"""

import queue
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from rltrack.errors import DiskFullError, RunFailedError
from rltrack.execution.job import IntermediateResult, Job, JobResult, ShouldContinue
from rltrack.execution.worker import Message
from rltrack.storage.lock import confirm
from rltrack.storage.record import RunRecord, is_started
from rltrack.system import interrupts
from rltrack.tracking.writer import RunWriter, close_abandoned

MOST_ATTEMPTS = 3
STOPPED = JobResult(outcome="stopped", error="It was stopped.")


class ClusterError(RunFailedError):
    """The pool itself has failed, and not one of its jobs."""


class Pool(ABC):
    """Runs up to `size` jobs at once, and puts their messages in `inbox`."""

    together = 1
    """How many jobs share a worker."""

    def __init__(self) -> None:
        self.inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self.take_requests: Callable[[], None] = lambda: None
        """The coordinator's. `dispatch` calls it whenever it has a moment."""
        self.stopped: set[Path] = set()
        """The user has stopped the jobs in these folders."""

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def submit(self, job: Job, *, reports: bool) -> None:
        """A job that `reports` sends intermediate results, and waits for the `answer` to each."""

    def receive(self, say: Callable[[str], None]) -> Message | None:
        """None if nothing arrives for a moment. `say` tells the user about the pool itself."""
        try:
            return self.inbox.get(timeout=0.2)
        except queue.Empty:
            return None

    @abstractmethod
    def answer(self, folder: Path, *, go_on: bool) -> None: ...

    def cancel(self, folder: Path) -> None:  # noqa: B027
        """Stop one job at a checkpoint, or drop it if it is waiting. It ends with any result."""

    def is_stopped(self, folder: Path) -> bool:
        return any(map(folder.is_relative_to, self.stopped))

    @abstractmethod
    def close(self) -> None:
        """Stop the running jobs at a checkpoint, and wait for that."""


def is_remote(scheduler: str | None) -> bool:
    return scheduler not in (None, "none")


@dataclass(frozen=True)
class Assignment:
    """A job, and what to do with its results."""

    job: Job
    on_end: Callable[[JobResult], None]
    on_report: ShouldContinue | None = None
    is_retried: bool = False
    """Whether a job that fails is run again. One whose process dies always is."""


def dispatch(assignments: Iterator[Assignment | None], pool: Pool, writer: RunWriter) -> None:
    """Run the jobs. Each is taken only when a worker is free, so it can depend on earlier results.

    None among them means that there is nothing to start until a running job ends.
    """
    running: dict[Path, Assignment] = {}
    attempts: Counter[Path] = Counter()
    cancelled: set[Path] = set()
    while True:
        interrupts.raise_if_requested()
        pool.take_requests()
        for folder in filter(pool.is_stopped, running.keys() - cancelled) if pool.stopped else ():
            cancelled.add(folder)
            pool.cancel(folder)
        while len(running) < pool.size and (assignment := next(assignments, None)):
            if result := assignment.job.result():
                assignment.on_end(result)
            elif pool.is_stopped(assignment.job.folder):
                _conclude(assignment, STOPPED)
            else:
                running[assignment.job.folder] = assignment
                pool.submit(assignment.job, reports=assignment.on_report is not None)
        if not running:
            return
        if not (message := pool.receive(writer.say)):
            continue

        interrupts.raise_if_requested()  # the signal may be why its job has failed
        folder, news = message
        confirm(folder)
        assignment = running[folder]
        if isinstance(news, IntermediateResult):
            assert assignment.on_report
            pool.answer(folder, go_on=assignment.on_report(news))
            continue
        if news.outcome == "disk full":
            raise DiskFullError
        if folder in cancelled and news.is_cut_short:
            _conclude(running.pop(folder), STOPPED)
            continue
        if news.is_device_fault:
            faults = assignment.job.device_faults + 1
            job = assignment.job.model_copy(update={"device_faults": faults})
            assignment = running[folder] = replace(assignment, job=job)
        else:
            attempts[folder] += 1
        may_retry = news.outcome == "lost" or (news.is_cut_short and assignment.is_retried)
        if may_retry and max(attempts[folder], assignment.job.device_faults) < MOST_ATTEMPTS:
            writer.say(f"{assignment.job.title} is run again. {news.error}")
            pool.submit(assignment.job, reports=assignment.on_report is not None)
        else:
            _conclude(running.pop(folder), news)


def _conclude(assignment: Assignment, result: JobResult) -> None:
    folder, is_stopped = assignment.job.folder, result.outcome == "stopped"
    if result.is_cut_short and is_started(folder):
        close_abandoned(
            RunRecord.read(folder), "KILLED" if is_stopped else "FAILED", str(result.error)
        )
    assignment.on_end(result)
    if result.is_cut_short and not (assignment.is_retried or is_stopped):
        assignment.job.discard_state()
