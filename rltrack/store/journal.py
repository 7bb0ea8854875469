"""A run's journal: its events, a JSON object a line, only ever appended to."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

Event: TypeAlias = dict[str, Any]

JOURNAL = "journal.jsonl"


class Journal:
    def __init__(self, folder: Path) -> None:
        self.path = folder / JOURNAL

    def size(self) -> int:
        try:
            return self.path.stat().st_size
        except FileNotFoundError:
            return 0

    def append(self, event: Event) -> None:
        with self.path.open("ab") as file:
            file.write(json.dumps(event, separators=(",", ":")).encode() + b"\n")

    def end_torn_line(self) -> None:
        """Close a line that a crash left unfinished, so that it spoils no later one."""
        if size := self.size():
            with self.path.open("r+b") as file:
                file.seek(size - 1)
                if file.read(1) != b"\n":
                    file.write(b"\n")

    def read(self, offset: int = 0) -> Iterator[tuple[Event, int]]:
        """Each whole event from `offset` on, with the offset just past it."""
        if self.size() <= offset:
            return
        with self.path.open("rb") as file:
            file.seek(offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return  # still being written
                offset += len(line)
                try:
                    event = json.loads(line)
                except ValueError:
                    event = {"event": "torn"}
                yield event, offset
