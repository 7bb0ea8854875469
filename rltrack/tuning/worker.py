"""A worker process: it runs the jobs that it is sent, one after another."""

import _thread
import os
import queue
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from rltrack import interrupts, terminal
from rltrack.errors import DiskFullError, InputError, RunFailedError, describe
from rltrack.processes.forks import Template
from rltrack.processes.serve import Parent

if TYPE_CHECKING:
    from rltrack.training.job import JobResult
    from rltrack.training.member import Member


class WorkerTemplate(Template):
    """What every worker would import. Envs and plugins are left to each, as they may not fork."""

    modules = ("rltrack.training.run", "rltrack.media.figures", "matplotlib.backends.backend_agg")


class Worker:
    """Orders may come at any time, so a thread listens for them while a job runs."""

    _parent: Parent

    def __init__(self) -> None:
        self._orders: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()

    def take_over(self, parent: Parent) -> None:
        self._parent = parent
        terminal.allow_closing()
        with suppress(KeyboardInterrupt):
            threading.Thread(target=self._listen, daemon=True).start()
            self._work()

    def _work(self) -> None:
        # Imports take seconds, in which the coordinator may stop or die.
        import rltrack.training.run  # noqa: F401
        from rltrack.envs.studio import STUDIO

        with interrupts.deferred(), STUDIO.kept_open():
            while not interrupts.requested() and (order := self._orders.get()):
                self._parent.answer(self._run(order).model_dump())

    def _run(self, order: dict[str, Any]) -> "JobResult":
        from rltrack.config.shipment import Shipment
        from rltrack.training.job import Job, JobResult
        from rltrack.training.run import run_job

        try:
            Shipment(**order["shipment"]).unpack()
        except Exception as error:  # as for a module that this machine lacks
            return JobResult(outcome="failed", error=f"It could not be sent: {describe(error)}")
        try:
            job = Job.model_validate(order["job"])
            return run_job(job, self._ask_coordinator if order["reports"] else None)
        except DiskFullError as error:
            return JobResult(outcome="disk full", error=str(error))
        except RunFailedError as error:
            is_invalid = isinstance(error.__cause__, InputError)
            return JobResult(outcome="invalid" if is_invalid else "failed", error=str(error))

    def _ask_coordinator(self, number: int, seeds: Sequence["Member"]) -> bool:
        if any(seed.failure for seed in seeds):
            return False  # the trial has failed, whatever its other seeds go on to do
        self._parent.answer({"number": number, "evaluations": [one.evaluations for one in seeds]})
        return self._orders.get().get("go_on", True)

    def _listen(self) -> None:
        try:
            for order in self._parent.messages():
                if not order:  # the sign to stop, at a checkpoint if a job is running
                    _thread.interrupt_main()
                self._orders.put(order)
        finally:
            # The coordinator is dead. Nothing this process started may go on writing its folders.
            if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
                os.killpg(0, 9)
            os._exit(1)
