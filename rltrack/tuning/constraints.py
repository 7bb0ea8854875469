"""Measuring a config against a study's constraints, from what its seeds have logged.

A constraint is on the mean over seeds. In a study of several envs it must hold on each.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import TypeAlias

from rltrack import stats
from rltrack.config.constraints import Constraint, violation
from rltrack.errors import RunFailedError, suggest
from rltrack.storage.journal import Journal
from rltrack.storage.record import RunRecord, is_started
from rltrack.storage.summary import ConstraintResult, Measured

Reading: TypeAlias = Sequence[Mapping[str, float]]
"""One seed's constrained metrics, on each env."""

_RETURNS = ("final_return", "best_return")


class NotLoggedError(RunFailedError):
    pass


class Constraints:
    def __init__(self, texts: Iterable[str]) -> None:
        self.each = list(map(Constraint.parse, texts))

    def __bool__(self) -> bool:
        return bool(self.each)

    def read(self, on_envs: Sequence[Path], *, so_far: bool = False) -> list[Reading]:
        """For each seed of a child, from its folder on each env. Raises NotLoggedError.

        With `so_far`, the latest evaluation stands in for a test that has not been played.
        """
        if not self.each:
            return []
        if not all(map(is_started, on_envs)):
            raise NotLoggedError("It has logged nothing.")
        metrics = dict.fromkeys(one.metric for one in self.each)
        return [
            [{key: _latest(Journal(run.folder), key, so_far) for key in metrics} for run in seed]
            for seed in zip(*(RunRecord.read(folder).seeds() for folder in on_envs), strict=False)
        ]

    def estimate(self, on_envs: Sequence[Path]) -> Measured:
        """For a child that may not have reached its end. It is empty if its metrics don't tell."""
        try:
            return self.measure(self.read(on_envs, so_far=True))
        except NotLoggedError:
            return {}

    def measure(self, seeds: Sequence[Reading]) -> Measured:
        """It is empty in a study without constraints."""
        if not (self.each and seeds):
            return {}
        metrics = {one.metric: fmean(self._on_worst_env(seeds, one.metric)) for one in self.each}
        total = violation(self.each, metrics)
        return {"feasible": not total, "violation": total, "metrics": metrics}

    def results(
        self,
        chosen: Measured,
        test: Sequence[Reading] = (),
        untuned: Sequence[Reading] = (),
        earlier: Sequence[Reading] = (),
    ) -> list[ConstraintResult]:
        """How the winner did on the seeds that chose it, and on those of the test."""
        results: list[ConstraintResult] = []
        for one in self.each:
            values, before = (self._on_worst_env(seeds, one.metric) for seeds in (test, earlier))
            results.append(
                {
                    "constraint": str(one),
                    "confirm_value": chosen["metrics"][one.metric],
                    "holds": one.holds(fmean(values)) if values else None,
                    "test_value": fmean(values) if values else None,
                    "test_interval": stats.held_out_interval(values, before) if values else None,
                    "test_scores": values,
                    "preset_value": self.measure(untuned).get("metrics", {}).get(one.metric),
                }
            )
        return results

    def _on_worst_env(self, seeds: Sequence[Reading], metric: str) -> list[float]:
        own = [one for one in self.each if one.metric == metric]
        by_env = ([seed[metric] for seed in env] for env in zip(*seeds, strict=True))
        return max(by_env, key=lambda env: max(one.excess(fmean(env)) for one in own), default=[])


def _latest(journal: Journal, metric: str, so_far: bool) -> float:
    value = journal.last(metric)
    if value is None and so_far and metric.startswith("test/"):
        name = metric.removeprefix("test/")
        value = journal.last("eval/return_mean" if name in _RETURNS else f"eval/{name}")
    if value is None:
        known = [] if so_far else list(journal.points())
        close = suggest(f"test/{metric}" if f"test/{metric}" in known else metric, known, most=60)
        raise NotLoggedError(f"The constrained metric {metric!r} was not logged. {close}".strip())
    if not math.isfinite(value):
        raise NotLoggedError(f"The constrained metric {metric!r} is {value}.")
    return value
