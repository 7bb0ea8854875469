"""What a worker does: it trains the jobs that it is sent, one after another or several together."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from rltrack.config.user_code import UserCode
from rltrack.engines.devices import is_out_of_memory
from rltrack.envs.rendering import STUDIO
from rltrack.errors import RunFailedError, describe, explain
from rltrack.system import interrupts
from rltrack.training.callbacks.stopping import Judge
from rltrack.training.concurrent import Company
from rltrack.training.job import Job, JobResult
from rltrack.training.member import Member
from rltrack.training.run import run_job

if TYPE_CHECKING:
    from rltrack.execution.worker import Line


class Work:
    """It waits after each report for a verdict, and after each result for a list of jobs.

    That list may be empty. So no timing decides what a study with one worker does.
    """

    def __init__(self, line: "Line") -> None:
        self._line = line
        self._waiting: deque[tuple[Job, Judge | None]] = deque()

    def run(self) -> None:
        with interrupts.deferred(), STUDIO.kept_open():
            try:
                while not (interrupts.requested() or self._line.is_closing):
                    if not self._waiting:
                        self._receive()
                    elif self._waiting[0][0].together > 1:
                        self._run_together()
                    else:
                        self._run_alone(*self._waiting.popleft())
            except Exception as error:  # only the end of the process surely clears a GPU
                result = JobResult(
                    outcome="out of memory" if is_out_of_memory(error) else "lost",
                    error=explain(error),
                )
                self._line.tell(None, result.model_dump())

    def _run_alone(self, job: Job, judge: Judge | None) -> None:
        try:
            result = run_job(job, judge)
        except RunFailedError as error:
            if is_out_of_memory(error):
                raise
            result = JobResult.of_failure(error)
        self._end(job, result)

    def _run_together(self) -> None:
        first = self._waiting[0][0]
        with Company(self._end).in_process_for(first) as company:
            while True:
                while self._waiting and self._waiting[0][0].can_join(first):
                    company.admit(*self._waiting.popleft())
                if not company:
                    return
                company.take_turns()
                while self._line.has_delivery:
                    self._receive()

    def _receive(self) -> None:
        for order in self._line.delivery():
            try:
                UserCode(**order["user_code"]).unpack()
            except Exception as error:  # as for a module that this machine lacks
                reason = f"It could not be sent: {describe(error)}"
                result = JobResult(outcome="failed", error=reason)
                self._line.tell(order["job"]["folder"], result.model_dump())
            else:
                job = Job.model_validate(order["job"])
                self._waiting.append((job, partial(self._judge, job) if order["reports"] else None))

    def _end(self, job: Job, result: JobResult) -> None:
        self._line.tell(str(job.folder), result.model_dump())
        self._receive()

    def _judge(self, job: Job, number: int, seeds: Sequence[Member]) -> bool:
        if any(seed.failure for seed in seeds):
            return False  # the trial has failed, whatever its other seeds go on to do
        evaluations = [one.evaluations for one in seeds]
        return self._line.ask(str(job.folder), {"number": number, "evaluations": evaluations})
