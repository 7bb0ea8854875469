"""What a seed's results are worth, and a trial's."""

from collections.abc import Sequence
from statistics import fmean, median

import numpy as np

from rltrack.config.tune_schema import Aggregate, Objective
from rltrack.stats import iqm
from rltrack.store.reader import RunReader

Evaluations = Sequence[tuple[int, float]]

LABELS: dict[Objective, str] = {
    "final": "final return",
    "best": "best return",
    "auc": "mean return over training",
    "steps_to_solve": "steps to solve",
    "seconds": "seconds",
}


def aggregate(values: Sequence[float], how: Aggregate) -> float:
    return float(
        iqm(values) if how == "iqm" else median(values) if how == "median" else fmean(values)
    )


def score(seed: RunReader, objective: Objective) -> float:
    summary = seed.summary
    match objective:
        case "final" | "best":
            return summary[f"{objective}_return"]
        case "auc":
            return _mean_height(summary["evaluations"], seed.info.params["steps"])
        case "steps_to_solve":  # never solving must rank below solving at the last step
            return summary["solved"]["step"] if summary["solved"] else 2 * seed.info.params["steps"]
        case "seconds":
            return summary["seconds"]


def score_so_far(evaluations: Evaluations, objective: Objective) -> float:
    """What the pruner compares, in the objective's direction."""
    match objective:
        case "final":
            return evaluations[-1][1]
        case "best":
            return max(value for _, value in evaluations)
        case "auc":
            return _mean_height(evaluations, evaluations[-1][0])
        case "steps_to_solve" | "seconds":  # a seed that scores higher is likely to solve sooner
            return -max(value for _, value in evaluations)


def _mean_height(evaluations: Evaluations, end: int) -> float:
    """The area under the curve over its width. A seed that stopped early keeps its last score."""
    steps, values = map(list, zip(*evaluations, strict=True))
    steps, values = [*steps, max(end, steps[-1])], [*values, values[-1]]
    width = steps[-1] - steps[0]
    return float(np.trapezoid(values, steps) / width if width else values[-1])
