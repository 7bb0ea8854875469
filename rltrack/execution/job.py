"""What pools and workers know of a job. `training/job.py` has the kind that trains an agent."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, Protocol, Self, TypeAlias

from pydantic import BaseModel

from rltrack.errors import DiskFullError, InputError, RunFailedError

if TYPE_CHECKING:
    from rltrack.config.user_code import UserCode


class JobResult(BaseModel, frozen=True):
    outcome: Literal[
        "finished",
        "pruned",
        "diverged",
        "invalid",
        "failed",
        "out of memory",
        "gpu busy",
        "disk full",
        "lost",
        "stopped",
    ]
    """It is `invalid` if its config was refused, `lost` if its process has died, and `stopped`
    if the user has stopped this job alone."""
    error: str | None = None
    score: float | None = None
    """The mean over its seeds, as `rltrack runs` shows it. None if no seed has one."""
    is_device_fault: bool = False
    """Whether it was lost because the GPU failed."""

    @property
    def is_cut_short(self) -> bool:
        """Whether another attempt could take the job further."""
        return self.outcome not in ("finished", "pruned", "diverged")

    @classmethod
    def of_failure(cls, error: RunFailedError) -> Self:
        if isinstance(error, DiskFullError):
            return cls(outcome="disk full", error=str(error))
        is_invalid = isinstance(error.__cause__, InputError)
        return cls(outcome="invalid" if is_invalid else "failed", error=str(error))


class IntermediateResult(BaseModel, frozen=True):
    """What a running job reports, so that it can be stopped early."""

    number: int
    """Of the latest evaluation."""
    evaluations: list[list[tuple[int, float]]]
    """Each seed's steps and scores so far."""


ShouldContinue: TypeAlias = Callable[[IntermediateResult], bool]


def thread_limits(threads: int) -> dict[str, str]:
    """The environment variables that numerical libraries read."""
    names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    return dict.fromkeys(names, str(threads))


class GpuError(Exception):
    """A job raises it to end its worker, as only that surely clears a GPU."""

    def __init__(self, result: JobResult) -> None:
        super().__init__(result.error)
        self.result = result
        """For all the worker's jobs."""


class Job(BaseModel, ABC, frozen=True, ser_json_inf_nan="constants"):
    """Work that a pool can run. A new kind needs `run` and `result`; the rest has defaults.

    It reaches its worker as JSON, so its class must be importable there.
    """

    folder: Path
    """Where it writes. Pools tell jobs apart by it."""
    title: str
    device: str | None = None
    """The device that the pool has given it."""
    slot: int = 0
    """Its worker's number on that machine. Workers take the GPUs in turn by it."""
    cores: int = 1
    """Its worker's share of that machine's cores."""
    is_alone: bool = False
    """Whether it is known that no other job of its experiment runs at the same time."""
    together: int = 1
    """How many jobs its worker may run at once."""
    device_faults: int = 0
    """How many attempts at it have ended because the GPU failed."""

    preload: ClassVar[tuple[str, ...]] = ()
    """Modules to import once for all local workers. They must start no thread and use no GPU."""

    @abstractmethod
    def run(self, should_continue: ShouldContinue | None = None) -> JobResult:
        """Run to the end, or raise KeyboardInterrupt once `interrupts.requested()`.

        RunFailedError fails the job. Any other error ends its worker, and the job is run again.
        """

    @abstractmethod
    def result(self) -> JobResult | None:
        """What an earlier `run` has left in the folder, or None if the job is still to be run."""

    def discard_state(self) -> None:
        """Delete what only another attempt would need."""

    def variables(self) -> dict[str, str]:
        """Environment variables for its worker, which keeps those of its first job."""
        return thread_limits(1)

    def user_code(self) -> "UserCode | None":
        """What its worker needs and cannot import."""
        return None

    def user_modules(self) -> list[str]:
        """The modules and files that it names. A worker on another machine gets copies."""
        return []

    @classmethod
    def worker_context(cls) -> AbstractContextManager[object]:
        """Entered before a worker's first job of this kind, and left when the worker ends."""
        return nullcontext()

    # Only for a kind of job of which a worker can run several at once.

    def can_share_a_worker(self) -> bool:
        return False

    def sharing_key(self) -> Hashable:
        """Only jobs with the same key share a worker."""
        return None

    def affinity(self) -> object:
        """Jobs that are equal in this gain most from sharing a worker."""
        return None

    def run_together(self, queue: "JobQueue") -> None:
        """Run the jobs of `queue`, of which this is the first, until none is left."""
        raise NotImplementedError

    def can_join(self, other: "Job") -> bool:
        may_share = self.together > 1 and other.together > 1
        return may_share and self.sharing_key() == other.sharing_key()


class JobQueue(Protocol):
    """A worker's waiting jobs, for `Job.run_together`."""

    def take(self, like: Job) -> tuple[Job, ShouldContinue | None] | None:
        """The next job, if there is one and it can join `like`."""

    def finish(self, job: Job, result: JobResult) -> None: ...
