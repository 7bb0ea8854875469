"""Sending a run's journals to its loggers, in threads, so that none can hold up training.

A cursor beside each journal says how far a logger has got, so any process can send the rest.
"""

import hashlib
import logging
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rltrack.config.schema import Component
from rltrack.core.logger import Histogram, Logger, MediaLogger, Picture, Point, RunInfo
from rltrack.errors import describe
from rltrack.integrations.mlflow.store import is_deleted_run_error
from rltrack.storage.home import quote
from rltrack.storage.journal import CURSORS, Cursor, Event, Journal
from rltrack.storage.lock import LockLostError, confirm
from rltrack.storage.record import RunRecord, child_folders, has_ended, is_started
from rltrack.tracking.code import is_private
from rltrack.tracking.repair import repair_journal, store_start_count, update_identity

_MOST_POINTS = 1000
_FAILURES_PER_PASS = 3  # more than this looks like an outage, so the rest can wait
_UPLOADS = ("artifact", "picture", "histogram", "retract_media")


@contextmanager
def shipping(root: Path, loggers: Sequence[Component]) -> Iterator[None]:
    """While the block runs, a thread for each logger follows the journals under `root`."""
    if is_started(root):
        for problem in filter(None, map(repair_journal, update_identity(root).family())):
            logging.getLogger("rltrack").warning("Warning: %s", problem)
    shippers = [Shipper(root, LoggerTarget(logger, root.parent.parent)) for logger in loggers]
    done = threading.Event()

    def follow(shipper: Shipper) -> None:
        with suppress(LockLostError):  # the new holder sends the rest
            while not done.wait(shipper.target.interval):
                shipper.catch_up()
                shipper.sample()
            shipper.finish()

    threads = [threading.Thread(target=follow, args=[one], daemon=True) for one in shippers]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()
        with suppress(OSError):  # it never started, or the disk is full
            store_start_count(RunRecord.read(root))
        for shipper in shippers:
            if shipper.deleted:
                logging.getLogger("rltrack").warning(
                    "Deleted in MLflow, and logged there only once restored and synced: %s",
                    ", ".join(sorted(str(one.relative_to(root.parent)) for one in shipper.deleted)),
                )
            if shipper.failure:
                logging.getLogger("rltrack").warning(
                    "The %s logger is behind. Send it the rest with: rltrack sync %s",
                    shipper.target.name,
                    quote(root.name),
                )


class LoggerTarget:
    """A configured logger, with the place that it writes to."""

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


class Shipper:
    """Sends the journals of a run and its descendants to one logger."""

    def __init__(self, root: Path, target: LoggerTarget) -> None:
        self.target = target
        self.failure: str | None = None
        self.deleted: set[Path] = set()
        """Runs that are deleted in MLflow. Their journals wait until they are restored."""
        self._root = root
        self._offsets: dict[Path, int] = {}
        self._failed_uploads: dict[Path, str] = {}
        self._finished_sizes: dict[Path, int] = {}
        self._loggers: dict[Path, Logger] = {}
        self._sampler: Logger | None = None

    def catch_up(self) -> None:
        """Send what is new. A logger's failure is reported once, and kept in `failure`."""
        failures: list[str] = []
        if is_started(self._root):
            self._visit(self._root, failures)
        failures += self._failed_uploads.values()
        if failures and not self.failure:
            logging.getLogger("rltrack").warning(
                "Warning: the %s logger failed, and will be tried again. Nothing is lost. (%.200s)",
                self.target.name,
                failures[0],
            )
        self.failure = failures[0] if failures else None

    def sample(self) -> None:
        """Log system metrics: during an outage, with the last logger that could be started."""
        self._sampler = self._loggers.get(self._root, self._sampler if self.failure else None)
        if self._sampler:
            with suppress(Exception):  # an outage is reported by the next `catch_up`
                confirm(self._root)
                self._sampler.sample_system_metrics()

    def finish(self) -> None:
        """Catch up for the last time, trying again the uploads that failed."""
        for folder in list(self._failed_uploads):
            self._rewind(folder)
        self._finished_sizes.clear()
        self.deleted.clear()
        self.catch_up()

    def _rewind(self, folder: Path) -> None:
        """Start again from the stored cursor, with a new logger."""
        for state in (self._loggers, self._offsets, self._failed_uploads):
            state.pop(folder, None)

    def _visit(self, folder: Path, failures: list[str]) -> None:
        # A parent ends after its children and reopens before them, so if its journal is
        # unchanged since it ended, so are theirs.
        is_unchanged = self._finished_sizes.get(folder) == Journal(folder).size()
        if is_unchanged or len(failures) >= _FAILURES_PER_PASS:
            return
        try:
            had_ended = has_ended(folder)
            if folder not in self.deleted:
                self._send(folder)
        except LockLostError:
            raise
        except Exception as error:
            self._rewind(folder)
            if not is_deleted_run_error(error):
                failures.append(describe(error))
                return
            self.deleted.add(folder)
        for child in child_folders(folder):
            self._visit(child, failures)
        # The root may get parts after its end, as from an ablation.
        if had_ended and not failures and folder not in (self._root, *self.deleted):
            self._finished_sizes[folder] = self._offsets[folder]

    def _send(self, folder: Path) -> None:
        cursor = self.target.cursor_in(folder)
        complete, reached = Cursor.read(cursor)
        events = (
            (event, offset)
            for event, offset in Journal(folder).read(self._offsets.setdefault(folder, complete))
            if offset > reached or event["event"] in (*_UPLOADS, "finish")
        )
        for event, offset in _join_metrics(events):
            confirm(folder)
            if folder not in self._loggers:
                self._loggers[folder] = self.target.start_logger(RunRecord.read(folder).info)
            try:
                _dispatch(self._loggers[folder], event, folder)
            except Exception as error:
                if event["event"] not in _UPLOADS or is_deleted_run_error(error):
                    raise
                # Metrics and the status need not wait for it.
                self._failed_uploads.setdefault(folder, describe(error))
            if event["event"] == "finish":
                del self._loggers[folder]
            self._offsets[folder] = offset
            complete = complete if folder in self._failed_uploads else offset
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
