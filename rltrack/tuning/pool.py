"""What the coordinator asks of its workers, wherever they are."""

import queue
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, TypeAdapter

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
