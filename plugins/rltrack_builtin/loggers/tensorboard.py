# mypy: disable-error-code="import-untyped"
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rltrack import Logger, Point

try:
    from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter
except ModuleNotFoundError as error:
    raise ImportError(
        'This logger needs an extra. In rltrack\'s folder, run: pip install ".[tensorboard]"'
    ) from error

_FRAME_BYTES = 16  # a record's length and its two checksums


class TensorBoardLogger(Logger):
    """Writes the metrics to an event file in the run's folder."""

    def start(self) -> None:
        """Go on from the last whole event, since TensorBoard reads nothing past a torn one."""
        self.path = self.run.folder / "events.out.tfevents.rltrack"
        self.path.touch()
        self.last_steps: dict[str, int] = {}
        intact_bytes = 0
        for record in RawEventFileLoader(str(self.path)).Load():
            event = Event.FromString(record)
            self.last_steps |= {value.tag: event.step for value in event.summary.value}
            intact_bytes += len(record) + _FRAME_BYTES
        os.truncate(self.path, intact_bytes)
        if not intact_bytes:
            _append(self.path, [Event(wall_time=self.run.start_time, file_version="brain.Event:2")])

    def metrics(self, points: Sequence[Point]) -> None:
        fresh = [point for point in points if point.step > self.last_steps.get(point.key, -1)]
        _append(self.path, map(_event, fresh))
        self.last_steps |= {point.key: point.step for point in fresh}

    def retract(self, steps: Mapping[str, int]) -> None:
        events = map(Event.FromString, RawEventFileLoader(str(self.path)).Load())
        draft = self.path.with_name(".events.draft")
        draft.unlink(missing_ok=True)
        _append(draft, (event for event in events if _stands(event, steps)))
        draft.replace(self.path)
        self.start()


def _stands(event: Event, retracted: Mapping[str, int]) -> bool:
    return all(event.step < retracted.get(value.tag, math.inf) for value in event.summary.value)


def _append(path: Path, events: Iterable[Event]) -> None:
    with path.open("ab") as file:
        writer = RecordWriter(file)
        for event in events:
            writer.write(event.SerializeToString())


def _event(point: Point) -> Event:
    scalar = {"tag": point.key, "simple_value": point.value}
    return Event(wall_time=point.time, step=point.step, summary={"value": [scalar]})
