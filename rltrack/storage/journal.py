"""A run's journal: its events, a JSON object a line, only ever appended to."""

import json
import math
import mmap
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

from rltrack.storage.lock import confirm

Event: TypeAlias = dict[str, Any]
Points: TypeAlias = dict[str, dict[int, float]]
"""Values by key and by step."""

JOURNAL = "journal.jsonl"
CURSORS = "delivered"
"""The folder, beside the journal, with a cursor for each logger and destination."""

_CURSOR_WIDTH = 41  # of any two offsets, so that a write covers all of the one before
_PACE_BYTES = 2**16  # a few hundred events
_STEP_AND_TIME = re.compile(rb'{"event":"metrics","step":([1-9]\d*),"time":(\d+(?:\.\d+)?),')
_RETRACT, _START = b'{"event":"retract"', b'{"event":"start"'
_FIELDS: dict[str, dict[str, Any]] = {
    "metrics": {"step": int, "time": int | float, "values": dict},
    "retract": {"steps": dict},
    "tags": {"tags": dict},
    "message": {"text": str},
    "artifact": {"name": str},
    "picture": {"key": str, "step": int, "time": int | float, "name": str},
    "histogram": {"key": str, "step": int, "time": int | float, "spread": dict},
    "retract_media": {"step": int},
    "finish": {"status": str, "error": str | None},
}


class Pace(NamedTuple):
    """Of a journal's latest metrics."""

    step: int = 0
    steps_per_second: float | None = None
    seconds_apart: float = 0


class Journal:
    def __init__(self, folder: Path) -> None:
        self.path = folder / JOURNAL

    def size(self) -> int:
        try:
            return self.path.stat().st_size
        except FileNotFoundError:
            return 0

    def append(self, *events: Event) -> None:
        """In one write, so that a kill cannot part them."""
        lines = "".join(f"{json.dumps(event, separators=(',', ':'))}\n" for event in events)
        confirm(self.path)
        with self.path.open("ab") as file:
            file.write(lines.encode())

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
                yield _parse(line), offset

    def points(self) -> Points:
        """Those that have not been retracted."""
        points: Points = {}
        for event, _ in self.read():
            if event["event"] == "metrics":
                for key, value in event["values"].items():
                    points.setdefault(key, {})[event["step"]] = value
            elif event["event"] == "retract":
                for key, first in event["steps"].items():
                    points[key] = {s: v for s, v in points.get(key, {}).items() if s < first}
        return {key: curve for key, curve in points.items() if curve}

    def last(self, key: str) -> float | None:
        """A metric's latest value. As a rule only the end of the file is read."""
        if not self.size():
            return None
        with self._mapped() as content:
            if (found := content.rfind(json.dumps(key).encode() + b":")) < 0:
                return None
            content.seek(content.rfind(b"\n", 0, found) + 1)
            event = _parse(content.readline())
        if event["event"] == "metrics" and key in event["values"]:
            return event["values"][key]
        curve = self.points().get(key)  # it was retracted, or the line is torn
        return curve[max(curve)] if curve else None

    def changed_at(self) -> float:
        with suppress(FileNotFoundError), self.path.open("rb") as file:  # NFS caches a bare `stat`
            return os.fstat(file.fileno()).st_mtime
        return time.time()

    def pace(self) -> Pace:
        """Since it was last started. Only the end of the file is read."""
        if not (size := self.size()):
            return Pace()
        with self.path.open("rb") as file:
            file.seek(max(size - _PACE_BYTES, 0))
            found = _STEP_AND_TIME.findall(file.read().rpartition(_START)[2])
        if not (points := [(int(step), float(when)) for step, when in found]):
            return Pace()
        (first, began), (last, ended) = points[0], max(points)
        if last <= first or ended <= began:
            return Pace(last)
        n_pauses = len({step for step, _ in points}) - 1
        return Pace(last, (last - first) / (ended - began), (ended - began) / n_pauses)

    def outline(self, key: str, about: int) -> list[tuple[int, float]]:
        """About so many of a metric's points, and its latest, without parsing the whole file."""
        if not (size := self.size()):
            return []
        points: list[tuple[int, float]] = []
        mark, end, limit = json.dumps(key).encode() + b":", size, math.inf
        with self._mapped() as content:
            while (found := content.rfind(mark, 0, end)) >= 0:
                content.seek(end := content.rfind(b"\n", 0, found) + 1)
                event = _parse(content.readline())
                if event["event"] == "retract":
                    limit = min(limit, event["steps"].get(key, limit))
                elif key in event.get("values", ()) and event["step"] < limit:
                    points.append((limit := event["step"], event["values"][key]))
                    ahead = content.find(b"\n", max(end - size // about - 1, 0)) + 1
                    end = min(ahead, end) if content.find(_RETRACT, ahead, end) < 0 else end
        return points[::-1]

    def media(self) -> list[Event]:
        """The pictures and histograms that have not been retracted."""
        media = []
        for event, _ in self.read():
            if event["event"] in ("picture", "histogram"):
                media.append(event)
            elif event["event"] == "retract_media":
                media = [one for one in media if one["step"] < event["step"]]
        return media

    def last_time(self) -> float:
        """Of the latest event that has one, or else 0. Only the end of the file is read."""
        if not (end := self.size()):
            return 0
        with self._mapped() as content:
            while (end := content.rfind(b',"time":', 0, end)) > 0:
                content.seek(content.rfind(b"\n", 0, end) + 1)
                if when := _parse(content.readline()).get("time"):
                    return float(when)
        return 0

    def has_ended(self) -> bool:
        """Whether its last attempt has a whole `finish`. Only the end of the file is read."""
        if not self.size():
            return False
        with self._mapped() as content:
            finish = content.rfind(b'{"event":"finish"')
            content.seek(max(finish, 0))
            line, rest = content.readline(), content.read()
        is_whole = line.endswith(b"\n") and _parse(line)["event"] == "finish"
        return is_whole and _START not in rest

    def _mapped(self) -> mmap.mmap:
        with self.path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


class Cursor(NamedTuple):
    """Offsets: a logger has had all up to `complete`, and all but some files up to `reached`."""

    complete: int = 0
    reached: int = 0

    @classmethod
    def read(cls, path: Path) -> Self:
        """One that is missing or damaged is at the start, since loggers accept repeats."""
        try:
            complete, reached = map(int, path.read_bytes()[:_CURSOR_WIDTH].split())
        except (FileNotFoundError, ValueError):
            return cls()
        return cls(complete, reached) if 0 <= complete <= reached else cls()

    def write(self, path: Path) -> None:
        """In place: this is frequent, and ext4 waits for the disk when a file is replaced."""
        confirm(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.write(f"{self.complete} {self.reached}".encode().ljust(_CURSOR_WIDTH))


def _parse(line: bytes) -> Event:
    try:
        event: Event = json.loads(line)
        fields = _FIELDS.get(event["event"], {})
        if all(isinstance(event[name], kind) for name, kind in fields.items()):
            return event
    except (ValueError, TypeError, KeyError):
        pass
    return {"event": "torn"}
