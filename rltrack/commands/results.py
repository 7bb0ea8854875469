"""From a script's scalars to its seed's metrics, scores and summary."""

import time
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import groupby
from math import isfinite
from pathlib import Path

from rltrack.config.command import N_SCORES, CommandConfig
from rltrack.core.tags import solved_tags
from rltrack.errors import RunFailedError
from rltrack.log_formats.base import Scalar
from rltrack.log_formats.follow import RunReader
from rltrack.log_formats.returns import Returns, choose_returns, no_returns
from rltrack.storage.monitor_writer import MonitorWriter
from rltrack.storage.record import EPISODES, MEAN_RETURNS
from rltrack.tracking.external import ThinnedMetrics
from rltrack.tracking.joined import JoinedReader, joined_logs
from rltrack.tracking.returns import ReturnLog
from rltrack.tracking.writer import RunWriter

_MOST_OVERRUN = 3  # a script ends its last rollout or episode


class DivergedError(RunFailedError):
    """Another attempt would do the same."""


class Results:
    """Of one attempt at a seed. Whatever an earlier attempt has logged is replaced."""

    def __init__(self, writer: RunWriter, config: CommandConfig) -> None:
        self._writer, self._config = writer, config
        self._tags: set[str] = set()
        self._files: Mapping[Path, int] = {}
        self._asked = config.returns
        self._begin()

    def read(self, files: Mapping[Path, int], *, is_complete: bool) -> bool:
        """Whether anything was new. `files` are all so far, each with the bytes to skip."""
        if not self._files.items() <= files.items():  # one was not the script's after all
            self._tags, self._asked = set(), self._config.returns
            self._begin_again()
        self._files = files
        scalars = self._new_scalars(is_complete)
        self._tags.update(scalar.tag for scalar in scalars)
        # By the tags alone, and not by their numbers of points, so that all seeds choose alike.
        chosen = choose_returns(dict.fromkeys(self._tags, 1), self._config.returns)
        if chosen and chosen != self._log.returns:
            self._asked = str(chosen)
            self._begin_again()
            scalars = self._new_scalars(is_complete)
        self._record(scalars)
        return bool(scalars)

    def scores(self, *, is_complete: bool = False) -> list[tuple[int, float]]:
        """The return so far at every `eval.every` steps, whenever the script has logged it."""
        if not self._log.points:
            return []
        last, every = self._log.points[-1].step, self._config.eval.every
        if not (every or is_complete):
            return []
        every = every or max(last // N_SCORES, 1)
        end = min(last, self._config.steps or last)
        for step in range((len(self._scores) + 1) * every, end, every):
            index = bisect_right(self._log.points, step, key=lambda point: point.step) - 1
            self._scores.append((step, self._log.mean_at(max(index, 0))))
        final = [(last, self._log.mean_at(len(self._log.points) - 1))]
        return self._scores + final * is_complete

    @property
    def is_settled(self) -> bool:
        """Whether its choice of returns will stand. Training returns may follow an evaluation."""
        returns = self._log.returns
        is_sure = returns and (returns.is_training or self._config.returns)
        return bool(is_sure or len(self._log.points) >= 3)

    @property
    def has_overrun(self) -> bool:
        """Whether `steps` must count something else than its log does, such as epochs."""
        last = self._log.points[-1].step if self._log.points else 0
        return 0 < self._config.steps * _MOST_OVERRUN < last

    def check(self, hint: str) -> None:
        """Once the script has ended well. `hint` follows the complaint that it has no returns."""
        if not self._log.points:
            if self._unusable:
                raise _diverged(self._unusable)
            raise RunFailedError(f"{no_returns(self._tags, self._config.returns)}{hint}")
        for scalar in self._spoiled_losses.values():
            raise _diverged(scalar)

    def close(self, seconds: float, *, is_scored: bool, pruned_at: int | None) -> None:
        """`pruned_at` is the number of its scores at the time."""
        self._metrics.close()
        self._log.close()
        for row in self._reader.skipped:
            self._writer.note(f"Skipped {row}")
        scores = self.scores(is_complete=is_scored)[:pruned_at]
        self._writer.summarize(steps=self._last_step, seconds=seconds, evaluations=scores)
        if is_scored:
            best = max(score for _, score in scores)
            self._writer.summarize(final_return=scores[-1][1], best_return=best)
            self._note_if_solved()
        else:  # or it would pass for a score
            self._writer.summarize(final_return=None, rolling_return=None)

    def _begin(self) -> None:
        self._writer.resume_from(-1)
        stale = ("returns_tag", "returns_kind", "episodes", "rolling_return", "final_return")
        self._writer.summarize(steps=0, **dict.fromkeys(stale))
        (self._writer.folder / MEAN_RETURNS).unlink(missing_ok=True)
        MonitorWriter(self._writer.folder / EPISODES, self._config.env_name, time.time()).close()
        self._reader, self._metrics = RunReader(), ThinnedMetrics(self._writer)
        self._log = ReturnLog(self._writer, self._asked, self._metrics.log)
        self._scores: list[tuple[int, float]] = []
        self._last_step = 0
        self._unwritten: set[str] = set()
        self._unusable: Scalar | None = None
        self._losses: set[str] = set()
        self._spoiled_losses: dict[str, Scalar] = {}

    def _begin_again(self) -> None:
        self._log.close()
        self._begin()

    def _new_scalars(self, is_complete: bool) -> list[Scalar]:
        for path in joined_logs(self._writer.folder):
            self._reader.readers.setdefault(path, JoinedReader(path))
        for path, older_bytes in self._files.items():
            self._reader.add(path, older_bytes)
        return list(self._reader.read(is_complete=is_complete))

    def _record(self, scalars: Sequence[Scalar]) -> None:
        for step, group in groupby(scalars, key=lambda scalar: scalar.step):
            values: dict[str, float] = {}
            for scalar in group:
                if scalar.tag in values:  # as from several envs, and then they are averaged
                    self._metrics.log(step, {scalar.tag: values[scalar.tag]})
                values[scalar.tag] = scalar.value
                self._watch_loss(scalar)
            self._metrics.log(step, values)
            self._last_step = max(self._last_step, step)
        self._log_returns(scalars)
        # A point waits for more values at its step, but only until the next read.
        fresh = {scalar.tag for scalar in scalars}
        if (returns := self._log.returns) and returns.tag in fresh:
            fresh.add(returns.metric)
        self._metrics.write(self._unwritten - fresh)
        self._unwritten = fresh

    def _log_returns(self, scalars: Sequence[Scalar]) -> None:
        """A mean is NaN until the first episode has ended. Any later NaN ends the script."""
        tag = self._asked and Returns.parse(self._asked).tag
        kept, has_begun, failure = [], bool(self._log.points), None
        for scalar in scalars:
            if scalar.tag == tag and not isfinite(scalar.value):
                self._unusable = scalar
                if has_begun:
                    failure = _diverged(scalar)
                    break
            else:
                has_begun |= scalar.tag == tag
                kept.append(scalar)
        self._log.add(kept, self._reader.env_id or self._config.env_name)
        if failure:
            raise failure

    def _watch_loss(self, scalar: Scalar) -> None:
        """A policy whose weights are NaN may still play, and have finite returns."""
        if isfinite(scalar.value):
            self._spoiled_losses.pop(scalar.tag, None)
            self._losses.add(scalar.tag)
        elif scalar.tag in self._losses and scalar.tag.lower().endswith("loss"):
            self._spoiled_losses.setdefault(scalar.tag, scalar)

    def _note_if_solved(self) -> None:
        from rltrack.analysis.sources import first_solved

        threshold = threshold_for(self._config, self._config.env_name or self._reader.env_id)
        solved = first_solved(self._writer.reader().episodes(), threshold)
        if solved:
            self._writer.tags(solved_tags(solved))
        self._writer.summarize(threshold=threshold, solved=solved)


def threshold_for(config: CommandConfig, env: str | None) -> float | None:
    from rltrack.analysis.sources import registered_threshold

    return registered_threshold(env) if config.stop.threshold is None else config.stop.threshold


def _diverged(scalar: Scalar) -> DivergedError:
    return DivergedError(f"Diverged: {scalar.tag} is {scalar.value} at step {scalar.step:,}.")
