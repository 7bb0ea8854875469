"""Feeding one logger from the journals of a run and of everything under it."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from rltrack.errors import describe
from rltrack.plugin.logger import Histogram, LiveLogger, Logger, MediaLogger, Picture, Point
from rltrack.store.files import read_json
from rltrack.store.journal import Event, Journal
from rltrack.store.mlflow_store import is_about_deleted_run
from rltrack.store.reader import RECORD, RunReader, child_folders
from rltrack.tracking.code import is_private
from rltrack.tracking.cursor import Cursor
from rltrack.tracking.recipient import Recipient

_MOST_POINTS = 1000
_FAILURES_PER_PASS = 3  # more than this looks like an outage, so the rest can wait
_UPLOADS = ("artifact", "picture", "histogram", "retract_media")


class Shipper:
    """How far each journal has been delivered is kept beside it, so any process can go on."""

    def __init__(self, root: Path, recipient: Recipient) -> None:
        self.recipient = recipient
        self.failure: str | None = None
        self.deleted: set[Path] = set()
        """Runs in MLflow's bin. Their journals wait until they are restored."""
        self._root = root
        self._offsets: dict[Path, int] = {}
        self._refused: dict[Path, str] = {}
        self._settled: dict[Path, int] = {}
        self._loggers: dict[Path, Logger] = {}
        self._sampler: Logger | None = None

    def catch_up(self) -> None:
        """Deliver what is new. A logger's failure is reported once, and kept in `failure`."""
        failures: list[str] = []
        if (self._root / RECORD).exists():
            self._visit(self._root, failures)
        failures += self._refused.values()
        if failures and not self.failure:
            logging.getLogger("rltrack").warning(
                "Warning: the %s logger failed, and will be tried again. Nothing is lost. (%.200s)",
                self.recipient.name,
                failures[0],
            )
        self.failure = failures[0] if failures else None

    def sample(self) -> None:
        """During an outage, by the last logger that could be started."""
        self._sampler = self._loggers.get(self._root, self._sampler if self.failure else None)
        if isinstance(self._sampler, LiveLogger):
            with suppress(Exception):  # an outage is reported by the next delivery
                self._sampler.sample()

    def finish(self) -> None:
        """Catch up for the last time, offering once more the artifacts that were refused."""
        for folder in list(self._refused):
            self._rewind(folder)
        self._settled.clear()
        self.deleted.clear()
        self.catch_up()

    def _rewind(self, folder: Path) -> None:
        """Start again from the stored cursor, with a new logger."""
        for memory in (self._loggers, self._offsets, self._refused):
            memory.pop(folder, None)

    def _visit(self, folder: Path, failures: list[str]) -> None:
        # A parent ends after its children and reopens before them, so its journal speaks for all.
        is_settled = self._settled.get(folder) == Journal(folder).size()
        if is_settled or len(failures) >= _FAILURES_PER_PASS:
            return
        try:
            has_ended = read_json(folder / RECORD)["status"] != "RUNNING"
            if folder not in self.deleted:
                self._deliver(folder)
        except Exception as error:
            self._rewind(folder)
            if not is_about_deleted_run(error):
                failures.append(describe(error))
                return
            self.deleted.add(folder)
        for child in child_folders(folder):
            self._visit(child, failures)
        # The root may get parts after its end, as from an ablation.
        if has_ended and not failures and folder not in (self._root, *self.deleted):
            self._settled[folder] = self._offsets[folder]

    def _deliver(self, folder: Path) -> None:
        cursor = self.recipient.cursor_in(folder)
        complete, reached = Cursor.read(cursor)
        events = (
            (event, offset)
            for event, offset in Journal(folder).read(self._offsets.setdefault(folder, complete))
            if offset > reached or event["event"] in (*_UPLOADS, "finish")
        )
        for event, offset in _join_metrics(events):
            if folder not in self._loggers:
                self._loggers[folder] = self.recipient.start_logger(RunReader.read(folder).info)
            try:
                _dispatch(self._loggers[folder], event, folder)
            except Exception as error:
                if event["event"] not in _UPLOADS or is_about_deleted_run(error):
                    raise
                # Metrics and the status need not wait for it.
                self._refused.setdefault(folder, describe(error))
            if event["event"] == "finish":
                del self._loggers[folder]
            self._offsets[folder] = offset
            complete = complete if folder in self._refused else offset
            Cursor(complete, max(reached, offset)).write(cursor)


def _join_metrics(events: Iterable[tuple[Event, int]]) -> Iterator[tuple[Event, int]]:
    """Turn each stretch of metrics into one event of `points`."""
    points: list[Point] = []
    end = 0
    for event, offset in events:
        is_metrics = event["event"] == "metrics"
        if points and (not is_metrics or len(points) + len(event["values"]) > _MOST_POINTS):
            yield {"event": "metrics", "points": points}, end
            points = []
        if is_metrics:
            points += [
                Point(k, v, event["step"], event["time"]) for k, v in event["values"].items()
            ]
            end = offset
        else:
            yield event, offset
    if points:
        yield {"event": "metrics", "points": points}, end


def _dispatch(logger: Logger, event: Event, folder: Path) -> None:
    match event["event"]:
        case "metrics":
            logger.metrics(event["points"])
        case "retract":
            logger.retract(event["steps"])
        case "tags":
            logger.tags(event["tags"])
        case "message":
            logger.message(event["text"])
        case "histogram" if isinstance(logger, MediaLogger):
            logger.histogram(
                Histogram(event["key"], step=event["step"], time=event["time"], **event["spread"])
            )
        case "retract_media" if isinstance(logger, MediaLogger):
            logger.retract_media(event["step"])
        case "artifact" | "picture" if not (folder / event["name"]).exists():
            pass
        case "artifact" if is_private(folder, event["name"]):
            pass
        case "picture" if isinstance(logger, MediaLogger):
            path = folder / event["name"]
            logger.picture(Picture(event["key"], path, event["step"], event["time"]))
        case "artifact" | "picture":
            logger.artifact(folder / event["name"], event["name"])
        case "finish":
            logger.finish(event["status"], event["error"])
