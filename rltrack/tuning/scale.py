"""Making one score out of the scores on several envs."""

from collections.abc import Iterable, Sequence
from statistics import fmean


class Scale:
    """On each env, 0 is the lowest value that a trial has had, and 1 the highest.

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
