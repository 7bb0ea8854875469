"""Other tools' logs, written by the writers that those tools use."""

from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter


def write_events(folder: Path, points, *, start: float = 1_000.0) -> Path:
    """`points` are (tag, step, value), a second apart. A dict as the value gives its fields."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"events.out.tfevents.{start:.0f}.host"
    with path.open("wb") as file:
        writer = RecordWriter(file)
        writer.write(Event(wall_time=start, file_version="brain.Event:2").SerializeToString())
        for second, (tag, step, value) in enumerate(points, 1):
            fields = value if isinstance(value, dict) else {"simple_value": value}
            summary = {"value": [{"tag": tag, **fields}]}
            event = Event(wall_time=start + second, step=step, summary=summary)
            writer.write(event.SerializeToString())
    return path
