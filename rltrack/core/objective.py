"""What a study optimizes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from rltrack.errors import InputError, suggest

if TYPE_CHECKING:
    import pandas as pd

Evaluations: TypeAlias = Sequence[tuple[int, float]]
"""The step and the mean return of each."""


@dataclass(frozen=True, kw_only=True)
class SeedResult:
    """One finished seed of a trial, as an objective gets it.

    Attributes:
        seed: The seed.
        params: Its config by dotted keys, such as `agent.lr`.
        folder: Its folder.
        final_return: The last policy's mean return on the test episodes.
        best_return: The same for the policy that evaluated best.
        evaluations: The step and the mean return of each evaluation.
        solved_at: The step at which it solved the env, or None.
        seconds: How long it trained.
        metrics: All that it logged, except on the test set, as pandas Series indexed by step.

    Example:
        def short_and_good(seed: rltrack.SeedResult):
            return seed.final_return - 0.1 * seed.last("episode_length")
    """

    seed: int
    params: Mapping[str, Any]
    folder: Path
    final_return: float
    best_return: float
    evaluations: Evaluations
    solved_at: int | None
    seconds: float
    metrics: Mapping[str, "pd.Series"] = field(repr=False)

    def last(self, key: str) -> float:
        """Return the last value of a metric.

        Args:
            key: The metric's name.
        """
        if key not in self.metrics:
            raise InputError(f"No metric {key!r} was logged. {suggest(key, self.metrics, most=60)}")
        return float(self.metrics[key].iloc[-1])


@dataclass(frozen=True)
class Objective:
    """What a study optimizes, where a plain function is not enough.

    A plain function of a `SeedResult` is maximized, and is not pruned by default.

    Attributes:
        score: A function from a `SeedResult` to a number.
        minimize: Whether lower is better.
        label: The text for the axes of plots.
        so_far: For pruning: a function from the (step, mean return) of each evaluation so far to a
            number, in the same direction as `score`.
        is_smoothed: Set it if `so_far` is one noisy reading. A race then averages the latest ones.
        check: A function that raises `InputError` if a study cannot use this objective. It may take
            `env`, `threshold` and `pruner`.

    Example:
        def worst_of(evaluations):
            return min(mean for _, mean in evaluations[-3:])

        steady = rltrack.Objective(lambda seed: worst_of(seed.evaluations), so_far=worst_of)
    """

    score: Callable[[SeedResult], float]
    _: KW_ONLY
    minimize: bool = False
    label: str = ""
    so_far: Callable[[Evaluations], float] | None = None
    is_smoothed: bool = False
    check: Callable[..., None] | None = None
