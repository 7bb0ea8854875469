"""The record of a run that someone's own code trains."""

import atexit
import shutil
import sys
import time
import traceback
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rltrack import crashes
from rltrack.config.concealing import References
from rltrack.config.schema import StopConfig
from rltrack.config.secrets_file import write_secrets
from rltrack.errors import InputError
from rltrack.plugin.logger import Status
from rltrack.store.home import Home
from rltrack.tracking.code import log_code, store_code
from rltrack.tracking.episodes import EpisodeLog
from rltrack.tracking.numbers import as_numbers
from rltrack.tracking.outside import ORIGIN, checked_loggers, manifest_of
from rltrack.tracking.plots import log_plots
from rltrack.tracking.provenance import provenance
from rltrack.tracking.shipping import shipping
from rltrack.tracking.thinning import ThinnedMetrics
from rltrack.tracking.writer import RunWriter

_SECONDS_BETWEEN_FLUSHES = 5
_SECONDS_BETWEEN_PLOTS = 120


class OwnRun:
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
        self.steps = 0
        self.is_open = True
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
            tags={"rltrack.name": self.name, ORIGIN: "track", **provenance()},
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
        self.finish(None if error is self._earlier_error or is_interactive else error)

    def _log_now(self, step: int, values: Mapping[str, float]) -> None:
        self._metrics.log(step, values)
        self._logged_now.update(values)

    def _check_open(self) -> None:
        if not self.is_open:
            raise InputError(f"The run {self.name!r} has ended. Log before closing its env.")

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
