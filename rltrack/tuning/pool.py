"""What the coordinator asks of its workers, wherever they are."""

import queue
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from rltrack.training.job import Job


@dataclass(frozen=True)
class Message:
    """A `report` of evaluations, to be answered; or a job's end: `done`, `lost`, disk `full`."""

    folder: Path
    kind: Literal["report", "done", "lost", "full"]
    error: str | None = None
    number: int = 0
    evaluations: list[list[tuple[int, float]]] = field(default_factory=list)


class Pool(ABC):
    """Runs up to `size` jobs at once. A job is known by its folder."""

    def __init__(self) -> None:
        self.inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def submit(self, job: Job, *, reports: bool) -> None: ...

    @abstractmethod
    def answer(self, folder: Path, *, go_on: bool) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Stop the running jobs at a checkpoint, and wait for that."""
