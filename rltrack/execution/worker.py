"""A worker process: `WorkerProcess` is the pool's side of it, and `Worker` runs inside.

The pool sends a list of jobs, a bool that answers an intermediate result, or None to stop.
The worker sends each job's intermediate results and then its result. It waits for the answer after
each intermediate result, and for a list of jobs, which may be empty, after each result. So what a
study with one worker does never depends on timing.

This module imports nothing heavy, so a new worker hears at once if its pool stops or dies.
"""

import _thread
import os
import queue
import signal
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from rltrack.errors import RunFailedError, describe, explain
from rltrack.execution.job import (
    GpuError,
    IntermediateResult,
    Job,
    JobResult,
    ShouldContinue,
)
from rltrack.storage import lock
from rltrack.system import interrupts
from rltrack.system.child import Child
from rltrack.system.forks import ForkServer
from rltrack.system.serve import Parent, importing
from rltrack.system.windows import kill_descendants

if TYPE_CHECKING:
    from rltrack.config.user_code import UserCode

_SECONDS_TO_STOP = 60


class Submission(NamedTuple):
    job: Job
    reports: bool
    user_code: "UserCode | None" = None
    """For a job that was made in another process, which alone can pack that."""

    def as_data(self) -> dict[str, Any]:
        """Plain data, since the thread that receives it must not import anything."""
        kind, code = type(self.job), self.user_code or self.job.user_code()
        return {
            "class": f"{kind.__module__}:{kind.__qualname__}",
            "job": self.job.model_dump(mode="json"),
            "reports": self.reports,
            "user_code": code and vars(code),
            "claims": list(map(str, lock.claims_around(self.job.folder))),
        }


class Message(NamedTuple):
    folder: Path
    news: IntermediateResult | JobResult


def new_fork_server(job: Job) -> ForkServer:
    """Workers that are forked from it share the imports that such jobs need."""
    return ForkServer((__name__, *job.preload), job.variables())


class WorkerProcess:
    """Every job that it is given ends with a result in `inbox`, even if the process dies."""

    def __init__(
        self,
        inbox: queue.SimpleQueue[Message],
        variables: dict[str, str],
        forks: ForkServer | None = None,
    ) -> None:
        self.inbox = inbox
        self._folders: list[Path] = []
        self._failure: JobResult | None = None
        self._lock = threading.Lock()
        python = forks or sys.executable
        self._child = Child(
            "Its worker", python, sys.path, f"{__name__}:Worker", variables=variables
        )
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return not self._failure and self._child.is_alive

    def submit(self, submissions: Sequence[Submission]) -> None:
        """After a result the worker waits for this, so call it even with none."""
        self.submit_data([one.as_data() for one in submissions])

    def submit_data(self, jobs: list[dict[str, Any]]) -> None:
        with self._lock:
            self._folders += [Path(one["job"]["folder"]) for one in jobs]
        self._child.write(jobs)
        if self._failure:
            self._fail_all(self._failure)

    def answer(self, *, go_on: bool) -> None:
        self._child.write(bool(go_on))

    def stop(self) -> None:
        """Ask it to stop, at a checkpoint if a job is running."""
        self._child.write(None)

    def wait(self) -> None:
        """Give running jobs time to stop, then end the process."""
        self._child.kill(after=_SECONDS_TO_STOP if self._folders else 0)

    def kill(self) -> None:
        self._child.kill()

    def _listen(self) -> None:
        try:
            while isinstance(message := self._child.receive(), Message):
                if isinstance(message.news, JobResult):
                    with self._lock:
                        self._folders.remove(message.folder)
                self.inbox.put(message)
            self._child.close()  # its memory must be free before its jobs start again
            self._fail_all(message)
        except RunFailedError as error:
            cause = self._child.cause_of_death
            reason = f"Its worker process died {cause}." if cause else str(error)
            self._fail_all(JobResult(outcome="lost", error=reason))

    def _fail_all(self, result: JobResult) -> None:
        with self._lock:
            self._failure = result
            while self._folders:
                self.inbox.put(Message(self._folders.pop(0), result))


class Worker:
    """Runs the jobs that it is sent. Meanwhile a thread listens to the pool."""

    def __init__(self) -> None:
        self._received: queue.SimpleQueue[list[dict[str, Any]]] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._waiting: deque[tuple[Job, ShouldContinue | None]] = deque()
        self._classes: dict[str, type[Job]] = {}
        self._cleanup = ExitStack()
        self._is_stopping = False

    def take_over(self, parent: Parent) -> None:
        """The main function of the process."""
        self._parent = parent
        interrupts.allow_closing()
        with suppress(KeyboardInterrupt), interrupts.deferred(), self._cleanup:
            threading.Thread(target=self._listen, daemon=True).start()
            try:
                while not (interrupts.requested() or self._is_stopping):
                    self._run_next()
            except GpuError as error:
                parent.answer(error.result)
            except Exception as error:
                parent.answer(JobResult(outcome="lost", error=explain(error)))

    def take(self, like: Job) -> tuple[Job, ShouldContinue | None] | None:
        while not self._received.empty():
            self._receive()
        can_join = self._waiting and self._waiting[0][0].can_join(like)
        return self._waiting.popleft() if can_join else None

    def finish(self, job: Job, result: JobResult) -> None:
        self._parent.answer(Message(job.folder, result))
        self._receive()

    def _run_next(self) -> None:
        if not self._waiting:
            self._receive()
        elif (first := self._waiting[0][0]).together > 1:
            first.run_together(self)
        else:
            job, should_continue = self._waiting.popleft()
            try:
                result = job.run(should_continue)
            except RunFailedError as error:
                result = JobResult.of_failure(error)
            self.finish(job, result)

    def _receive(self) -> None:
        """Wait for the next list of jobs."""
        if self._is_stopping and self._received.empty():
            return
        for data in self._received.get():
            try:
                job = self._load(data)
            except Exception as error:  # as for a module that this machine lacks
                result = JobResult(
                    outcome="failed", error=f"It could not be sent: {describe(error)}"
                )
                self._parent.answer(Message(Path(data["job"]["folder"]), result))
            else:
                self._waiting.append((job, partial(self._ask, job) if data["reports"] else None))

    def _load(self, data: dict[str, Any]) -> Job:
        for claim in data["claims"]:
            lock.share(Path(claim), on_lost=_end_at_once)
        if (name := data["class"]) not in self._classes:
            with interrupts.immediate(), importing():
                kind = resolve_name(name)
                self._cleanup.enter_context(kind.worker_context())
            self._classes[name] = kind
        if data["user_code"]:
            from rltrack.config.user_code import UserCode

            UserCode(**data["user_code"]).unpack()
        return self._classes[name].model_validate(data["job"])

    def _ask(self, job: Job, report: IntermediateResult) -> bool:
        self._parent.answer(Message(job.folder, report))
        return self._is_stopping or self._answers.get()

    def _listen(self) -> None:
        try:
            for message in self._parent.messages():
                if isinstance(message, list):
                    self._received.put(message)
                elif isinstance(message, bool):
                    self._answers.put(message)
                else:
                    _thread.interrupt_main(signal.SIGTERM)  # Slurm may have sent one already
                    self._is_stopping = True
                    self._received.put([])  # these two wake the main thread, wherever it waits
                    self._answers.put(True)
        finally:
            _end_at_once()  # the pool is dead


def _end_at_once() -> None:
    """Nothing that this process has started may go on writing its folders."""
    if sys.platform == "win32":
        kill_descendants(os.getpid())
    elif os.getpgrp() == os.getpid():
        os.killpg(0, 9)
    os._exit(1)
