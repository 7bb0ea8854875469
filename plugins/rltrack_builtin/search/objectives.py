"""What a study can optimize, besides a logged metric."""

import numpy as np

from rltrack import Evaluations, InputError, Objective, SeedResult


def _latest(evaluations: Evaluations) -> float:
    return evaluations[-1][1]


def _highest(evaluations: Evaluations) -> float:
    return max(value for _, value in evaluations)


def _mean_height(evaluations: Evaluations, end: int = 0) -> float:
    """The area under the curve over its width. A seed that stopped early keeps its last score."""
    steps, values = map(list, zip(*evaluations, strict=True))
    steps, values = [*steps, max(end, steps[-1])], [*values, values[-1]]
    width = steps[-1] - steps[0]
    return float(np.trapezoid(values, steps) / width if width else values[-1])


def _steps_to_solve(seed: SeedResult) -> float:
    """Never solving must rank below solving at the last step."""
    return 2 * seed.params["steps"] if seed.solved_at is None else seed.solved_at


def _needs_a_threshold(env: str, threshold: float | None) -> None:
    if threshold is None:
        raise InputError(f"{env} has no threshold for solved. Set stop.threshold.")


def _cannot_be_pruned(pruner: str) -> None:
    if pruner != "none":
        raise InputError(
            "Evaluations say nothing about the objective seconds. Set tune.pruner to none."
        )


FINAL = Objective(
    lambda seed: seed.final_return, label="final return", so_far=_latest, is_smoothed=True
)
BEST = Objective(lambda seed: seed.best_return, label="best return", so_far=_highest)
AUC = Objective(
    lambda seed: _mean_height(seed.evaluations, seed.params["steps"]),
    label="mean return over training",
    so_far=_mean_height,
)
STEPS_TO_SOLVE = Objective(
    _steps_to_solve,
    minimize=True,
    label="steps to solve",
    so_far=lambda evaluations: -_highest(evaluations),  # a higher score is likely to solve sooner
    check=_needs_a_threshold,
)
SECONDS = Objective(
    lambda seed: seed.seconds, minimize=True, label="seconds", check=_cannot_be_pruned
)
