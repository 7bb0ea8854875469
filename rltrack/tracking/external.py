"""The record of a run that rltrack did not train: a tracked script, or imported logs."""

import atexit
import math
import shutil
import sys
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from rltrack.config.schema import Component, RunConfig, StopConfig
from rltrack.config.secrets import References
from rltrack.config.variables import fill, write_secrets
from rltrack.core.logger import Status
from rltrack.core.tags import Tag
from rltrack.errors import InputError
from rltrack.storage.home import Home
from rltrack.storage.manifest import Manifest
from rltrack.system import crashes, exits
from rltrack.tracking.artifacts import log_plots
from rltrack.tracking.code import log_code, provenance, store_code
from rltrack.tracking.episodes import EpisodeLog
from rltrack.tracking.media import as_numbers
from rltrack.tracking.shipping import shipping
from rltrack.tracking.writer import RunWriter

Origin: TypeAlias = Literal["import", "track"]
_LOGGERS = ("loggers",)
_POINTS_PER_E_FOLD = 700  # keeps a metric near 10,000 points at a billion steps
_RUNNING_MEANS = ("train/rolling_return", "train/rolling_success")  # the latest includes the rest
_SECONDS_BETWEEN_FLUSHES = 5
_SECONDS_BETWEEN_PLOTS = 120


def checked_loggers(
    given: Sequence[str | dict[str, Any]] | None = None, references: References | None = None
) -> list[Component]:
    """By default, those of a run that rltrack trains. `references` notes their secrets."""
    if given is None:
        given = RunConfig.model_fields["loggers"].default
    if isinstance(given, str):
        raise InputError(f"loggers should be a list, such as [{given!r}].")
    try:
        written = [{"name": one} if isinstance(one, str) else one for one in given]
        loggers = [Component(**one) for one in fill(written, _LOGGERS, {})]
        for logger in loggers:
            logger.load("logger")
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"A logger is a name, or a mapping with its options: {error}") from error
    if references is not None:
        for index, logger in enumerate(loggers):
            references.declared += logger.secret_paths("logger", (*_LOGGERS, str(index)))
        references.note([logger.model_dump() for logger in loggers], written, _LOGGERS, {})
    return loggers


def manifest_of(
    origin: Origin, loggers: Sequence[Component], references: References | None = None, **more: Any
) -> Manifest:
    config = {"loggers": [one.model_dump() for one in loggers]}
    return Manifest(kind=origin, config=(references or References()).put_into(config), **more)


@dataclass
class _Point:
    step: int
    total: float = 0.0
    count: int = 0


class ThinnedMetrics:
    """A point is the mean of its step's values, so it is written once that step is over."""

    def __init__(self, writer: RunWriter) -> None:
        self._writer = writer
        self._latest: dict[str, _Point] = {}
        self._due: dict[str, float] = {}
        self._went_back: set[str] = set()
        self._not_finite: set[str] = set()
        """The metrics whose last written point is not finite."""
        self._troubles: dict[str, str] = {}

    def log(self, step: int, values: Mapping[str, float]) -> None:
        self.write([key for key in values if key in self._latest and self._latest[key].step < step])
        for key, value in values.items():
            point = self._latest.get(key)
            if point and step < point.step:
                self._warn_of_order(key)
                continue
            if not point or step > point.step or key in _RUNNING_MEANS:
                point = self._latest[key] = _Point(step)
            point.total += value
            point.count += 1
            if not math.isfinite(value) and key not in self._troubles:
                self._report(key, value, step)

    def close(self) -> None:
        """So that each metric ends on its true last value."""
        self._due.clear()
        self.write(self._latest)

    def write(self, keys: Iterable[str]) -> None:
        """Those that are due of these metrics' latest points, which will get no more values."""
        by_step: dict[int, dict[str, float]] = {}
        for key in keys:
            point = self._latest[key]
            mean = point.total / point.count
            has_turned = math.isfinite(mean) == (key in self._not_finite)
            if has_turned:
                self._not_finite ^= {key}
            if has_turned or point.step >= self._due.get(key, 0):
                self._due[key] = point.step + max(point.step / _POINTS_PER_E_FOLD, 1)
                by_step.setdefault(point.step, {})[key] = mean
        for step, means in by_step.items():
            self._writer.points(step, means)

    def _warn_of_order(self, key: str) -> None:
        if key not in self._went_back:
            self._went_back.add(key)
            self._writer.say(f"Warning: the steps of {key} must rise. Earlier ones are left out.")

    def _report(self, key: str, value: float, step: int) -> None:
        self._troubles[key] = f"{key} became {value} at step {step:,}."
        self._writer.say(f"Warning: {self._troubles[key]}")
        text = " ".join(self._troubles.values())
        self._writer.tags({f"{Tag.HEALTH_PREFIX}not_finite": text})
        self._writer.summarize(health={"not_finite": text})


class ScriptRun(ABC):
    """What the wrappers of `track` log to."""

    name: str
    writer: RunWriter
    steps = 0
    is_open = True

    def add_steps(self, count: int) -> None:
        self.steps += count

    @abstractmethod
    def add_episode(self, score: float, length: int) -> None: ...

    @abstractmethod
    def log_metrics(self, values: Mapping[str, Any], step: int | None) -> None: ...

    @abstractmethod
    def finish(self, error: BaseException | None = None) -> None: ...

    def log_checkpoint(self, path: Path) -> None:
        self._check_open()
        if not path.is_file():
            raise InputError(f"The checkpoint {path} is not a file. Save it first.")
        copy = self.writer.folder / "checkpoints" / path.name
        draft = self.writer.folder / ".checkpoint.draft"
        copy.parent.mkdir(exist_ok=True)
        shutil.copyfile(path, draft)
        draft.replace(copy)
        self.writer.artifact(f"checkpoints/{path.name}")

    def _check_open(self) -> None:
        if not self.is_open:
            raise InputError(f"The run {self.name!r} has ended. Log before closing its env.")


class TrackedRun(ScriptRun):
    """Begins when it is made, and ends with `finish` or else with the process."""

    def __init__(
        self,
        home: Home,
        name: str | None,
        *,
        env_id: str,
        params: Mapping[str, Any],
        stop: StopConfig,
        experiment: str,
        loggers: Sequence[str | dict[str, Any]] | None,
        logs_code: bool = False,
    ) -> None:
        if name and home.has(name):
            raise InputError(f"The name {name!r} is taken. Choose another, or leave it out.")
        references = References()
        components = checked_loggers(loggers, references)
        params = {key: references.conceal(params[key], tuple(key.split("."))) for key in params}
        references.remember()
        self.name = home.create(
            name, f"track {env_id}", manifest_of("track", components, references)
        )
        write_secrets(home.folder(self.name), references.secrets)
        store_code(home.folder(self.name), more=["__main__"], is_logged=logs_code)
        self._logged_now: set[str] = set()
        """The metrics whose points are whole once the env leaves its present step."""
        self._stop = stop
        self._cleanup = ExitStack()
        self._cleanup.enter_context(home.hold(self.name))
        self._cleanup.enter_context(crashes.logged(home.folder(self.name)))
        self.writer = RunWriter.open(
            home.folder(self.name),
            name=self.name,
            kind="seed",
            experiment=experiment,
            description=f"{Path(sys.argv[0]).name or 'Python'} on {env_id}, by rltrack.track.",
            params={**params, "env.id": env_id},
            tags={Tag.NAME: self.name, Tag.ORIGIN: "track", **provenance()},
        )
        log_code(self.writer)
        self._cleanup.enter_context(shipping(self.writer.folder, components))
        self._metrics = ThinnedMetrics(self.writer)
        self._episodes = EpisodeLog(
            self.writer, stop, stop.threshold, total_steps=0, log_metrics=self._log_now
        )
        self._episodes.start(env_id)
        self._flushed = self._plotted = time.monotonic()
        self._earlier_error = _uncaught_error()
        exits.watch()
        atexit.register(self._finish_at_exit)

    def add_steps(self, count: int) -> None:
        if count and self._logged_now:
            self._metrics.write(self._logged_now)
            self._logged_now.clear()
        self.steps += count

    def add_episode(self, score: float, length: int) -> None:
        self._episodes.add([score], length, self.steps)
        now = time.monotonic()
        if now > self._flushed + _SECONDS_BETWEEN_FLUSHES:
            self._flush()
            self._flushed = now
        if now > self._plotted + _SECONDS_BETWEEN_PLOTS:
            self._plot()

    def log_metrics(self, values: Mapping[str, Any], step: int | None) -> None:
        self._check_open()
        if step is None:
            self._log_now(self.steps, as_numbers(values))
        else:  # on the user's own count, at which more may come until it rises
            self._metrics.log(int(step), as_numbers(values))

    def finish(self, error: BaseException | None = None) -> None:
        """`error` is what ended the training, if anything did."""
        if not self.is_open:
            return
        self.is_open = False
        atexit.unregister(self._finish_at_exit)
        with self._cleanup:
            self._metrics.close()
            if (score := self._episodes.rolling_return) is not None:
                self.writer.metrics(self.steps, {"score": score})
            self._plot()
            self._episodes.close()
            self.writer.finish(*_ending(error))

    def _finish_at_exit(self) -> None:
        error = _uncaught_error()
        # At a prompt, the latest error may be a typo from long after the training.
        is_interactive = hasattr(sys, "ps1")
        is_old = error is self._earlier_error or is_interactive
        self.finish(exits.uncaught() if is_old else error)

    def _log_now(self, step: int, values: Mapping[str, float]) -> None:
        self._metrics.log(step, values)
        self._logged_now.update(values)

    def _flush(self) -> None:
        episodes = self._episodes
        episodes.flush()
        if self.is_open and self.steps:
            self._log_now(self.steps, {"time/steps_per_second": self.steps / episodes.seconds})
        self.writer.summarize(
            steps=self.steps,
            episodes=episodes.count,
            seconds=episodes.seconds,
            rolling_return=episodes.rolling_return,
            solved=episodes.solved,
            threshold=self._stop.threshold,
        )

    def _plot(self) -> None:
        self._flush()
        log_plots(self.writer, [self.writer.reader()], self._stop.window, self._stop.threshold)
        self._plotted = time.monotonic()


def _uncaught_error() -> BaseException | None:
    return getattr(sys, "last_value", None)


def _ending(error: BaseException | None) -> tuple[Status, str | None]:
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return "FINISHED", None
    if isinstance(error, KeyboardInterrupt):
        return "KILLED", "Interrupted."
    return "FAILED", "".join(traceback.format_exception(error))
