"""How many bytes of a journal a logger has had."""

import os
from pathlib import Path
from typing import NamedTuple, Self

CURSORS = "delivered"
"""The folder, beside the journal, with a cursor for each logger and destination."""

_WIDTH = 41  # of any two offsets, so that a write covers all of the one before


class Cursor(NamedTuple):
    """The logger has had all up to `complete`, and all but some artifacts up to `reached`."""

    complete: int = 0
    reached: int = 0

    @classmethod
    def read(cls, path: Path) -> Self:
        """One that is missing or damaged is at the start, since loggers accept repeats."""
        try:
            complete, reached = map(int, path.read_bytes()[:_WIDTH].split())
        except (FileNotFoundError, ValueError):
            return cls()
        return cls(complete, reached) if 0 <= complete <= reached else cls()

    def write(self, path: Path) -> None:
        """In place: this is frequent, and ext4 waits for the disk when a file is replaced."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.write(f"{self.complete} {self.reached}".encode().ljust(_WIDTH))
