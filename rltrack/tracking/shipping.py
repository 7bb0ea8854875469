"""Sending a run's journals to one logger, from where it last left off."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from rltrack.config.schema import Component
from rltrack.core.logger import Histogram, Logger, MediaLogger, Picture, Point, RunInfo
from rltrack.errors import describe
from rltrack.integrations.mlflow.store import is_deleted_run_error
from rltrack.storage.files import read_json
from rltrack.storage.journal import Event, Journal
from rltrack.storage.record import RECORD, RunRecord, child_folders, is_started
from rltrack.tracking.code import is_private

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


class Recipient:
    def __init__(self, component: Component, home: Path) -> None:
        self._class, self._config = component.load("logger")
        self.name = component.name
        self.interval: float = self._class.interval
        self.destination: str = self._class.destination(self._config, home)
        digest = hashlib.sha256(f"{self.name} {self.destination}".encode()).hexdigest()
        self._cursor = f"{CURSORS}/{digest[:16]}"

    def cursor_in(self, folder: Path) -> Path:
        return folder / self._cursor

    def start_logger(self, run: RunInfo) -> Logger:
        logger: Logger = self._class(self._config, run)
        logger.start()
        return logger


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
        if is_started(self._root):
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
        if self._sampler:
            with suppress(Exception):  # an outage is reported by the next delivery
                self._sampler.sample_system_metrics()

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
            if not is_deleted_run_error(error):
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
                self._loggers[folder] = self.recipient.start_logger(RunRecord.read(folder).info)
            try:
                _dispatch(self._loggers[folder], event, folder)
            except Exception as error:
                if event["event"] not in _UPLOADS or is_deleted_run_error(error):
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
