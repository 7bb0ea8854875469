# mypy: disable-error-code="import-untyped"
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from rltrack import Histogram, MediaLogger, Picture, Point

_FRAME_BYTES = 16  # a record's length and its two checksums


class TensorBoardLogger(MediaLogger):
    """Writes metrics, pictures and histograms to an event file in the run's folder."""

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

    def picture(self, picture: Picture) -> None:
        with Image.open(picture.path) as image:
            size = {"width": image.width, "height": image.height}
        content = size | {"encoded_image_string": picture.path.read_bytes()}
        self._add(picture, f"{picture.key}/image", image=content)

    def histogram(self, histogram: Histogram) -> None:
        _, counts, low, high, mean, std, *_ = histogram
        n = sum(counts)
        content = {
            "min": low,
            "max": high,
            "num": n,
            "sum": n * mean,
            "sum_squares": n * (mean * mean + std * std),
            "bucket": counts,
            "bucket_limit": np.linspace(low, high, len(counts) + 1)[1:],
        }
        self._add(histogram, f"{histogram.key}/histogram", histo=content)

    def retract(self, steps: Mapping[str, int]) -> None:
        self._drop(lambda at, value: at >= steps.get(value.tag, math.inf))

    def retract_media(self, step: int) -> None:
        self._drop(lambda at, value: at >= step and not value.HasField("simple_value"))

    def _add(self, media: Picture | Histogram, tag: str, **content: Any) -> None:
        """A tag holds one kind of data, so it must differ from a metric's of the same key."""
        if media.step > self.last_steps.get(tag, -1):
            summary = {"value": [{"tag": tag, **content}]}
            _append(self.path, [Event(wall_time=media.time, step=media.step, summary=summary)])
            self.last_steps[tag] = media.step

    def _drop(self, is_retracted: Callable[[int, Any], bool]) -> None:
        events = map(Event.FromString, RawEventFileLoader(str(self.path)).Load())
        draft = self.path.with_name(".events.draft")
        draft.unlink(missing_ok=True)
        kept = (e for e in events if not any(is_retracted(e.step, one) for one in e.summary.value))
        _append(draft, kept)
        draft.replace(self.path)
        self.start()


def _append(path: Path, events: Iterable[Event]) -> None:
    with path.open("ab") as file:
        writer = RecordWriter(file)
        for event in events:
            writer.write(event.SerializeToString())


def _event(point: Point) -> Event:
    scalar = {"tag": point.key, "simple_value": point.value}
    return Event(wall_time=point.time, step=point.step, summary={"value": [scalar]})
