"""How many bytes of a journal a logger has had."""

from pathlib import Path
from typing import NamedTuple, Self

from rltrack.store.files import write_atomically

CURSORS = "delivered"
"""The folder, beside the journal, with a cursor for each logger and destination."""


class Cursor(NamedTuple):
    """The logger has had all up to `complete`, and all but some artifacts up to `reached`."""

    complete: int = 0
    reached: int = 0

    @classmethod
    def read(cls, path: Path) -> Self:
        """One that is missing or damaged is at the start, since loggers accept repeats."""
        try:
            complete, reached = map(int, path.read_bytes().split())
        except (FileNotFoundError, ValueError):
            return cls()
        return cls(complete, reached) if 0 <= complete <= reached else cls()

    def write(self, path: Path) -> None:
        write_atomically(path, f"{self.complete} {self.reached}".encode(), durable=False)
