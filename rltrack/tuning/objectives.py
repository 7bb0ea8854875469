"""Objectives: a seed's score, and combining scores over seeds and envs."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import Any

from rltrack.config.env_names import short_name
from rltrack.config.tune_schema import Aggregate
from rltrack.core.episode import TEST_SET
from rltrack.core.objective import Evaluations, Objective, SeedResult
from rltrack.core.references import is_reference
from rltrack.core.registry import load_extension, registry
from rltrack.errors import InputError, RunFailedError, explain
from rltrack.stats import iqm
from rltrack.storage.record import RunRecord


def split_direction(text: str) -> tuple[str, str]:
    """`min:`, `max:` or nothing, and the rest."""
    direction = match[0] if (match := re.match("(?i)m(in|ax):", text)) else ""
    return direction.lower(), text.removeprefix(direction).strip()


def is_metric(name: str) -> bool:
    return not (is_reference(name) or registry().has("objective", name))


def load_objective(text: str) -> Objective:
    """From a registered name, a reference or a metric's key, perhaps after `min:` or `max:`."""
    direction, name = split_direction(text)
    if name.startswith(TEST_SET):
        raise InputError("The test set chooses nothing. Name the like metric under test/ instead.")
    if is_metric(name):
        objective = Objective(lambda seed: seed.last(name), label=name)
    elif isinstance(found := load_extension("objective", name), Objective):
        objective = found
    else:
        objective = Objective(found)
    if not callable(objective.score):
        raise InputError(f"The objective {name} is neither a function nor an rltrack.Objective.")
    minimize = direction == "min:" if direction else objective.minimize
    return replace(objective, minimize=minimize, label=objective.label or short_name(name))


def aggregate(values: Sequence[float], how: Aggregate) -> float:
    return float(
        iqm(values) if how == "iqm" else median(values) if how == "median" else fmean(values)
    )


def score(seed: RunRecord, objective: Objective) -> float:
    """Raises RunFailedError if the objective does not give a finite number."""
    result = _result_of(seed)
    try:
        value: Any = objective.score(result)
    except Exception as error:
        raise RunFailedError(f"The objective failed: {explain(error)}") from error
    if not (hasattr(value, "__float__") and math.prod(getattr(value, "shape", ())) == 1):
        raise RunFailedError(f"The objective gave {value!r:.60}, which is not a number.")
    if not math.isfinite(number := float(value.item() if hasattr(value, "item") else value)):
        raise RunFailedError(f"The objective gave {number}.")
    return number


def score_so_far(evaluations: Evaluations, objective: Objective) -> float:
    """What the pruner compares. Without `so_far`, a higher last return counts as better."""
    if objective.so_far:
        return objective.so_far(evaluations)
    return evaluations[-1][1] * (-1 if objective.minimize else 1)


def _result_of(seed: RunRecord) -> SeedResult:
    summary = seed.summary
    assert seed.seed is not None  # rltrack has trained and tested it
    assert summary.final_return is not None
    assert summary.best_return is not None
    return SeedResult(
        seed=seed.seed,
        params=seed.info.params,
        folder=seed.folder,
        final_return=summary.final_return,
        best_return=summary.best_return,
        evaluations=summary.evaluations,
        solved_at=summary.solved["step"] if summary.solved else None,
        seconds=summary.seconds or 0.0,
        metrics={key: one for key, one in seed.metrics().items() if not key.startswith(TEST_SET)},
    )


class ScoreNormalizer:
    """Min-max normalizes each env's scores over the complete trials, so that envs weigh the same.

    That needs no reference scores, so it serves any env and any objective.
    """

    def __init__(self, trials: Iterable[Sequence[float]] = ()) -> None:
        self.ranges = [(min(on_env), max(on_env)) for on_env in zip(*trials, strict=True)]

    def combine(self, by_env: Sequence[float]) -> float:
        """A single env's score stays as it is."""
        if len(by_env) == 1:
            return by_env[0]
        return fmean(
            (score - low) / (high - low or max(abs(low), 1))
            for score, (low, high) in zip(by_env, self.ranges, strict=True)
        )
