"""queue.json: there for as long as a run, a sweep or a study waits for a cluster's workers."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from rltrack.storage.files import read_json, write_json
from rltrack.text import count

QUEUE = "queue.json"


class QueueState(BaseModel, frozen=True):
    """A kill leaves the file behind, so it holds only while the experiment's lock is held."""

    running: int
    waiting: int
    reason: str
    """In the cluster's own words, such as Slurm's `Priority`."""

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        try:
            return cls(**read_json(folder / QUEUE))
        except FileNotFoundError:
            return None

    def write(self, folder: Path) -> None:
        write_json(folder / QUEUE, self.model_dump())

    def __str__(self) -> str:
        workers = count(self.running + self.waiting, "worker")
        return f"Waiting in the queue: {self.waiting} of {workers} ({self.reason})."
