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
    """One seed of a trial that has finished."""

    seed: int
    params: Mapping[str, Any]
    """Its config by dotted keys, such as `agent.lr`."""
    folder: Path
    final_return: float
    """Of the last policy, on the test episodes."""
    best_return: float
    """Of the policy that evaluated best, on the test episodes."""
    evaluations: Evaluations
    solved_at: int | None
    """The step at which it solved the env."""
    seconds: float
    metrics: Mapping[str, "pd.Series"] = field(repr=False)
    """All that it logged, each indexed by step."""

    def last(self, key: str) -> float:
        """The last value of a metric."""
        if key not in self.metrics:
            raise InputError(f"No metric {key!r} was logged. {suggest(key, self.metrics, most=60)}")
        return float(self.metrics[key].iloc[-1])


@dataclass(frozen=True)
class Objective:
    """A function of a seed's result, with what else a study should know about it.

    A bare function serves too: it is maximized, and by default not pruned on.
    """

    score: Callable[[SeedResult], float]
    _: KW_ONLY
    minimize: bool = False
    label: str = ""
    """For the axes of plots."""
    so_far: Callable[[Evaluations], float] | None = None
    """What a pruner compares while a seed trains, in the objective's direction."""
    is_smoothed: bool = False
    """Whether `so_far` is one noisy reading, so that a race goes by a mean of the latest ones."""
    check: Callable[..., None] | None = None
    """Raises InputError if a study cannot use it. It may take `env`, `threshold` and `pruner`."""
