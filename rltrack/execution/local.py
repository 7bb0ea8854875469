"""Workers on this machine."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from rltrack.engines.devices import gpus_for, n_cores
from rltrack.execution.job import Job, JobResult
from rltrack.execution.pool import STOPPED, Pool
from rltrack.execution.worker import (
    Message,
    Submission,
    WorkerProcess,
    new_fork_server,
)
from rltrack.system.forks import CAN_FORK, ForkServer
from rltrack.text import count


@dataclass(eq=False)
class _Task:
    """A job that is waiting for a worker, or running on one."""

    job: Job
    reports: bool
    pool_size: int = 0
    """When the job was given to a worker."""
    is_cancelled: bool = False

    @cached_property
    def affinity(self) -> object:
        return self.job.affinity()


@dataclass(eq=False)
class _Slot:
    """A worker's place in the pool. A process that dies is replaced."""

    number: int
    process: WorkerProcess | None = None
    tasks: dict[Path, _Task] = field(default_factory=dict)
    awaits_jobs: bool = False
    most_at_once: int = 0
    """Jobs that its process has held."""
    is_stopping: bool = False

    @property
    def is_alive(self) -> bool:
        return self.process is not None and self.process.is_alive and not self.is_stopping


class LocalPool(Pool):
    """Processes that are reused from job to job, and spread over the GPUs.

    When a GPU runs out of memory or admits only one process, the pool runs fewer jobs at once
    from then on.
    """

    def __init__(self, n_workers: int, device: str = "cpu", together: int = 1) -> None:
        super().__init__()
        self._device = device
        self._slots = [_Slot(number) for number in range(n_workers)]
        self._n_workers, self.together = self._as_asked = n_workers, together
        self._waiting: list[_Task] = []
        self._lost: set[Path] = set()
        """Jobs whose worker has died. Each goes on alone, in case it was the cause."""
        self._forks: ForkServer | None = None

    @property
    def size(self) -> int:
        return self._n_workers * self.together

    def submit(self, job: Job, *, reports: bool) -> None:
        self._waiting.append(_Task(job, reports))

    def receive(self, say: Callable[[str], None]) -> Message | None:
        """Jobs start here, so that those which were submitted together reach a worker together."""
        self._start_waiting()
        message = super().receive(say)
        if not (message and isinstance(message.news, JobResult)):
            return message
        if message.news is STOPPED:
            return message
        slot = self._slot_of(message.folder)
        task, slot.awaits_jobs = slot.tasks.pop(message.folder), True
        if message.news.outcome == "lost" and slot.is_stopping and not task.is_cancelled:
            self._waiting.append(task)  # it only shared the worker
            return None
        if message.news.outcome == "lost":
            self._lost.add(message.folder)
        if message.news.outcome in ("out of memory", "gpu busy"):
            has_shrunk_since = task.pool_size > self.size
            if has_shrunk_since or self._shrink(slot, message.news.outcome == "gpu busy", say):
                self._waiting.append(task)
                return None
            self._n_workers, self.together = self._as_asked  # the fault was this job's own
        return message

    def answer(self, folder: Path, *, go_on: bool) -> None:
        if process := self._slot_of(folder).process:
            process.answer(go_on=go_on)

    def cancel(self, folder: Path) -> None:
        """Its worker is replaced, which also ends a job that hangs."""
        if waiting := [task for task in self._waiting if task.job.folder == folder]:
            self._waiting.remove(waiting[0])
            self.inbox.put(Message(folder, STOPPED))
        elif process := (slot := self._slot_of(folder)).process:
            slot.is_stopping = slot.tasks[folder].is_cancelled = True
            process.stop()
            threading.Thread(target=process.wait, daemon=True).start()

    def close(self) -> None:
        processes = [slot.process for slot in self._slots if slot.process]
        for process in processes:
            process.stop()
        for process in processes:
            process.wait()
        if self._forks:
            self._forks.close()

    def _slot_of(self, folder: Path) -> _Slot:
        return next(slot for slot in self._slots if folder in slot.tasks)

    def _start_waiting(self) -> None:
        new: dict[_Slot, list[Submission]] = {slot: [] for slot in self._slots if slot.awaits_jobs}
        for task in list(self._waiting) if self._end_surplus_workers() else ():
            if slot := self._place(task):
                self._waiting.remove(task)
                new.setdefault(slot, []).append(Submission(task.job, task.reports))
        for slot, submissions in new.items():
            slot.awaits_jobs = False
            if slot.process:
                slot.process.submit(submissions)

    def _place(self, task: _Task) -> _Slot | None:
        """An idle worker comes first, then one with a similar job, then the least busy."""
        job = task.job
        may_share = self.together > 1 and job.folder not in self._lost
        together = self.together if may_share and job.can_share_a_worker() else 1
        share = {"cores": max(n_cores() // self._n_workers, 1), "is_alone": len(self._slots) == 1}
        job = job.model_copy(update={"device": self._device, "together": together, **share})

        def has_room(slot: _Slot) -> bool:
            fits = all(job.can_join(other.job) for other in slot.tasks.values())
            return not slot.tasks or (fits and len(slot.tasks) < together and slot.is_alive)

        def cost(slot: _Slot) -> tuple[bool, bool, int]:
            has_similar = any(other.affinity == task.affinity for other in slot.tasks.values())
            return bool(slot.tasks), not has_similar, len(slot.tasks)

        slot = min(filter(has_room, self._slots[: self._n_workers]), key=cost, default=None)
        if slot:
            if not (slot.tasks or slot.is_alive):
                slot.process, slot.most_at_once = self._new_worker(job), 0
                slot.is_stopping = False
            task.job, task.pool_size = job.model_copy(update={"slot": slot.number}), self.size
            slot.tasks[job.folder] = task
            slot.most_at_once = max(slot.most_at_once, len(slot.tasks))
        return slot

    def _shrink(self, slot: _Slot, was_busy: bool, say: Callable[[str], None]) -> bool:
        """After its worker found no room on its GPU. False if the pool cannot make more."""
        n_gpus, n_jobs = max(gpus_for(self._device), 1), min(slot.most_at_once, self.together)
        if n_jobs > 1 and not was_busy:
            self.together = n_jobs // 2
        elif self._n_workers > n_gpus:
            self._n_workers = n_gpus if was_busy else max(self._n_workers // 2, n_gpus)
        else:
            return False
        reason = "admits only one process" if was_busy else "ran out of memory"
        say(
            f"The GPU {reason}. Going on with {count(self._n_workers, 'worker')}, "
            f"and {self.together} at a time in each."
        )
        return True

    def _end_surplus_workers(self) -> bool:
        """End the workers that `_shrink` has dropped, which hold memory. Whether all are gone."""
        surplus = self._slots[self._n_workers :]
        for slot in surplus:
            if slot.process and not slot.tasks:
                slot.process.kill()
                slot.process = None
        return not any(slot.tasks for slot in surplus)

    def _new_worker(self, job: Job) -> WorkerProcess:
        if self._forks and not self._forks.is_alive:
            self._forks.close()
            self._forks = None
        if CAN_FORK and len(self._slots) > 1 and not self._forks:
            self._forks = new_fork_server(job)
        return WorkerProcess(self.inbox, job.variables(), self._forks)
