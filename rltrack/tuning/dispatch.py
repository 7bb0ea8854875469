"""Keeping the workers busy, and running a lost job again."""

import queue
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from rltrack import interrupts
from rltrack.errors import DiskFullError
from rltrack.store.reader import RECORD, RunReader
from rltrack.tracking.writer import RunWriter, close_abandoned
from rltrack.training.checkpoints import Checkpoints
from rltrack.training.job import Job
from rltrack.tuning.pool import Message, Pool

MOST_ATTEMPTS = 3


@dataclass(frozen=True)
class Assignment:
    job: Job
    on_end: Callable[[str | None], None]
    """Gets the reason if the job has failed."""
    on_report: Callable[[Message], bool] | None = None
    """Says whether the job should go on."""
    is_retried: bool = False
    """Whether a job that raises is run again, as one whose process dies always is."""


def dispatch(assignments: Iterator[Assignment], pool: Pool, writer: RunWriter) -> None:
    """Take an assignment only when a worker is free, so that it can build on all that has ended."""
    running: dict[Path, Assignment] = {}
    losses: Counter[Path] = Counter()
    while True:
        if interrupts.requested():
            raise KeyboardInterrupt
        while len(running) < pool.size and (assignment := next(assignments, None)):
            if assignment.job.has_ended():
                assignment.on_end(RunReader.read(assignment.job.folder).error)
            else:
                running[assignment.job.folder] = assignment
                pool.submit(assignment.job, reports=assignment.on_report is not None)
        if not running:
            return
        try:
            message = pool.inbox.get(timeout=0.2)
        except queue.Empty:
            continue

        assignment = running[message.folder]
        is_lost = message.kind == "lost" or bool(message.error and assignment.is_retried)
        losses[message.folder] += is_lost
        if message.kind == "report":
            assert assignment.on_report
            pool.answer(message.folder, go_on=assignment.on_report(message))
        elif message.kind == "full":
            raise DiskFullError
        elif is_lost and losses[message.folder] < MOST_ATTEMPTS:
            writer.say(f"{assignment.job.title} is run again. {message.error}")
            pool.submit(assignment.job, reports=assignment.on_report is not None)
        else:
            del running[message.folder]
            assignment.on_end(_failure_of(message))
            if message.error and not assignment.is_retried:
                Checkpoints(message.folder).discard()


def _failure_of(message: Message) -> str | None:
    if not (message.folder / RECORD).exists():
        return message.error
    run = RunReader.read(message.folder)
    if message.error:
        close_abandoned(run, "FAILED", message.error)
    return message.error or run.error
