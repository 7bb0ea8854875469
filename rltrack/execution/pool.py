"""The interface of a pool of workers, and keeping one busy with jobs."""

import queue
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, TypeAdapter

from rltrack.errors import DiskFullError
from rltrack.storage.record import RunRecord, is_started
from rltrack.system import interrupts
from rltrack.tracking.writer import RunWriter, close_abandoned
from rltrack.training.checkpoints import Checkpoints
from rltrack.training.job import Job, JobResult


class Report(BaseModel, frozen=True):
    """Each seed's evaluations so far. The job waits to be told whether to go on."""

    number: int
    evaluations: list[list[tuple[int, float]]]


_NEWS: TypeAdapter[Report | JobResult] = TypeAdapter(Report | JobResult)


class Message(NamedTuple):
    """A job sends any number of reports, and then its result."""

    folder: Path
    news: Report | JobResult

    @classmethod
    def from_data(cls, folder: Path, news: dict[str, Any]) -> Self:
        return cls(folder, _NEWS.validate_python(news))


class Pool(ABC):
    """Runs up to `size` jobs at once. A job is known by its folder."""

    together = 1
    """How many of them share a worker."""

    def __init__(self) -> None:
        self.inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def submit(self, job: Job, *, reports: bool) -> None: ...

    def receive(self, say: Callable[[str], None]) -> Message | None:
        """None if there is no news for a moment. `say` is for the pool's own."""
        try:
            return self.inbox.get(timeout=0.2)
        except queue.Empty:
            return None

    @abstractmethod
    def answer(self, folder: Path, *, go_on: bool) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Stop the running jobs at a checkpoint, and wait for that."""


MOST_ATTEMPTS = 3


@dataclass(frozen=True)
class Assignment:
    job: Job
    on_end: Callable[[JobResult], None]
    on_report: Callable[[Report], bool] | None = None
    """Says whether the job should go on."""
    is_retried: bool = False
    """Whether a job that raises is run again, as one whose process dies always is."""


def dispatch(assignments: Iterator[Assignment | None], pool: Pool, writer: RunWriter) -> None:
    """Take an assignment only when a worker is free, so that it can build on all that has ended.

    None among them means that there is nothing to start until a running job ends.
    """
    running: dict[Path, Assignment] = {}
    attempts: Counter[Path] = Counter()
    while True:
        if interrupts.requested():
            raise KeyboardInterrupt
        while len(running) < pool.size and (assignment := next(assignments, None)):
            if result := assignment.job.result():
                assignment.on_end(result)
            else:
                running[assignment.job.folder] = assignment
                pool.submit(assignment.job, reports=assignment.on_report is not None)
        if not running:
            return
        if not (message := pool.receive(writer.say)):
            continue

        folder, news = message
        assignment = running[folder]
        if isinstance(news, Report):
            assert assignment.on_report
            pool.answer(folder, go_on=assignment.on_report(news))
            continue
        if news.outcome == "disk full":
            raise DiskFullError
        attempts[folder] += 1
        is_passing = news.outcome == "lost" or (news.is_cut_short and assignment.is_retried)
        if is_passing and attempts[folder] < MOST_ATTEMPTS:
            writer.say(f"{assignment.job.title} is run again. {news.error}")
            pool.submit(assignment.job, reports=assignment.on_report is not None)
        else:
            _conclude(running.pop(folder), news)


def _conclude(assignment: Assignment, result: JobResult) -> None:
    folder = assignment.job.folder
    if result.is_cut_short and is_started(folder):
        close_abandoned(RunRecord.read(folder), "FAILED", str(result.error))
    assignment.on_end(result)
    if result.is_cut_short and not assignment.is_retried:
        Checkpoints(folder).discard()
