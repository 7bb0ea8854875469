"""Workers on this machine, and how many jobs each trains at once."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from rltrack.config.schema import RunConfig
from rltrack.config.tune_schema import Together
from rltrack.engines.devices import device_for_resuming, gpus_for, n_cores
from rltrack.errors import InputError
from rltrack.execution.pool import Message, Pool
from rltrack.execution.worker_process import Order, WorkerProcess, new_fork_server
from rltrack.system.forks import CAN_FORK, ForkServer
from rltrack.text import count
from rltrack.training.job import Job, JobResult
from rltrack.training.memory import TooLargeError

# By then a worker spends longer on its members' envs than a GPU does on their updates.
_MEMBERS_A_WORKER = 32


def can_share_a_worker(config: RunConfig) -> bool:
    """Not if its env allows one instance, or its agent has no graph to share."""
    try:
        parts = [config.agent.load("agent")[0]]
        if encoder := config.agent.chosen_encoder():
            parts.append(encoder.load("encoder")[0])
    except InputError:  # which is for the job to report
        return False
    return not config.env.exclusive and all(part.traceable for part in parts)


def shape_of(config: RunConfig) -> tuple[object, ...]:
    """Jobs that agree in this are likely to share graphs. Only their worker can be sure."""
    options = config.agent.model_dump().items()
    return config.env.id, *((key, value) for key, value in options if not isinstance(value, float))


def together_for(asked: Together, config: RunConfig, n_jobs: int, n_workers: int) -> int:
    """`auto` spreads `n_jobs` over the workers of a GPU. A CPU gains nothing by it."""
    if asked != "auto":
        return asked if asked > 1 and can_share_a_worker(config) else 1
    has_batches = config.engine != "eager" and gpus_for(device_for_resuming(config.device))
    if not (has_batches and can_share_a_worker(config)):
        return 1
    return max(min(_MEMBERS_A_WORKER // len(config.seeds), math.ceil(n_jobs / n_workers)), 1)


def most_that_fit(wanted: int, check: Callable[[int], None], what: str) -> int:
    """The most for which `check` raises no TooLargeError, down to one. Fewer get a warning."""

    def fits(count: int) -> bool:
        with suppress(TooLargeError):
            check(count)
            return True
        return False

    if (fitting := next(filter(fits, range(wanted, 1, -1)), 1)) < wanted:
        logging.getLogger("rltrack").warning(
            "Warning: there is memory for only %d of %d %s.", fitting, wanted, what
        )
    return fitting


def warn_if_remote(asked: Together) -> None:
    if asked not in ("auto", 1):
        logging.getLogger("rltrack").warning(
            "Warning: `together` is for this machine. On a cluster each job trains apart."
        )


# A worker leaves its GPU idle while it steps envs, evaluates, plots and films.
_WORKERS_A_GPU = 4


@dataclass(eq=False)
class _Ticket:
    job: Job
    reports: bool
    size_then: int = 0
    """The pool's, when the job was handed to a worker."""

    @cached_property
    def shape(self) -> object:
        return shape_of(self.job.config)


@dataclass(eq=False)
class _Slot:
    number: int
    process: WorkerProcess | None = None
    tickets: dict[Path, _Ticket] = field(default_factory=dict)
    awaits_jobs: bool = False
    most_at_once: int = 0
    """Jobs that its process has held."""

    @property
    def is_alive(self) -> bool:
        return self.process is not None and self.process.is_alive


class LocalPool(Pool):
    """Processes on this machine, reused from job to job, and spread over its GPUs."""

    def __init__(self, config: RunConfig, n_workers: int | None, together: int = 1) -> None:
        super().__init__()
        self._threads = config.threads
        self._device = device_for_resuming(config.device)
        self._slots = [_Slot(number) for number in range(n_workers or default_workers(config))]
        self._n_workers, self.together = self._as_asked = len(self._slots), together
        self._waiting: list[_Ticket] = []
        self._suspects: set[Path] = set()
        """Jobs whose worker has died. Each goes on alone, so that the culprit harms no other."""
        self._forks: ForkServer | None = None

    @property
    def size(self) -> int:
        return self._n_workers * self.together

    def submit(self, job: Job, *, reports: bool) -> None:
        self._waiting.append(_Ticket(job, reports))

    def receive(self, say: Callable[[str], None]) -> Message | None:
        """Jobs start here, so that those which were submitted together reach a worker together."""
        self._hand_out()
        message = super().receive(say)
        if not (message and isinstance(message.news, JobResult)):
            return message
        slot = self._slot_of(message.folder)
        ticket, slot.awaits_jobs = slot.tickets.pop(message.folder), True
        if message.news.outcome == "lost":
            self._suspects.add(message.folder)
        if message.news.outcome == "out of memory":
            has_shrunk_since = ticket.size_then > self.size
            if has_shrunk_since or self._shrink(min(slot.most_at_once, self.together), say):
                self._waiting.append(ticket)
                return None
            self._n_workers, self.together = self._as_asked  # the fault was this job's own
        return message

    def answer(self, folder: Path, *, go_on: bool) -> None:
        if process := self._slot_of(folder).process:
            process.send(go_on=go_on)

    def close(self) -> None:
        processes = [slot.process for slot in self._slots if slot.process]
        for process in processes:
            process.send()
        for process in processes:
            process.wait()
        if self._forks:
            self._forks.close()

    def _slot_of(self, folder: Path) -> _Slot:
        return next(slot for slot in self._slots if folder in slot.tickets)

    def _hand_out(self) -> None:
        orders: dict[_Slot, list[Order]] = {slot: [] for slot in self._slots if slot.awaits_jobs}
        for ticket in list(self._waiting) if self._retire_surplus() else ():
            if slot := self._place(ticket):
                self._waiting.remove(ticket)
                orders.setdefault(slot, []).append(Order(ticket.job, ticket.reports))
        for slot, own in orders.items():
            slot.awaits_jobs = False
            if slot.process:
                slot.process.submit_all(own)

    def _place(self, ticket: _Ticket) -> _Slot | None:
        """An idle worker comes first, then one that has its like, then the least busy."""
        job = ticket.job
        may_share = self.together > 1 and job.folder not in self._suspects
        together = self.together if may_share and can_share_a_worker(job.config) else 1
        job = job.model_copy(update={"device": self._device, "together": together})

        def has_room(slot: _Slot) -> bool:
            fits = all(job.can_join(other.job) for other in slot.tickets.values())
            return not slot.tickets or (fits and len(slot.tickets) < together and slot.is_alive)

        def cost(slot: _Slot) -> tuple[bool, bool, int]:
            has_its_like = any(other.shape == ticket.shape for other in slot.tickets.values())
            return bool(slot.tickets), not has_its_like, len(slot.tickets)

        slot = min(filter(has_room, self._slots[: self._n_workers]), key=cost, default=None)
        if slot:
            if not (slot.tickets or slot.is_alive):
                slot.process, slot.most_at_once = self._new_worker(), 0
            ticket.job, ticket.size_then = job.model_copy(update={"slot": slot.number}), self.size
            slot.tickets[job.folder] = ticket
            slot.most_at_once = max(slot.most_at_once, len(slot.tickets))
        return slot

    def _shrink(self, n_jobs: int, say: Callable[[str], None]) -> bool:
        """After a worker with so many jobs ran out of memory. False if it had its GPU to itself."""
        n_gpus = max(gpus_for(self._device), 1)
        if n_jobs > 1:
            self.together = n_jobs // 2
        elif self._n_workers > n_gpus:
            self._n_workers = max(self._n_workers // 2, n_gpus)
        else:
            return False
        say(
            f"The GPU ran out of memory. Going on with {count(self._n_workers, 'worker')}, "
            f"and {self.together} at a time in each."
        )
        return True

    def _retire_surplus(self) -> bool:
        """End the workers that `_shrink` has dropped, which hold memory. Whether all are gone."""
        surplus = self._slots[self._n_workers :]
        for slot in surplus:
            if slot.process and not slot.tickets:
                slot.process.kill()
                slot.process = None
        return not any(slot.tickets for slot in surplus)

    def _new_worker(self) -> WorkerProcess:
        if self._forks and not self._forks.is_alive:
            self._forks.close()
            self._forks = None
        if CAN_FORK and len(self._slots) > 1 and not self._forks:
            self._forks = new_fork_server(self._threads)
        return WorkerProcess(self.inbox, self._threads, self._forks)


def default_workers(config: RunConfig) -> int:
    """One a core, but only a few for each GPU."""
    if config.env.exclusive:
        return 1
    on_cores = max(n_cores() // config.threads, 1)
    gpus = gpus_for(device_for_resuming(config.device))
    return max(min(on_cores, _WORKERS_A_GPU * gpus), gpus) if gpus else on_cores
