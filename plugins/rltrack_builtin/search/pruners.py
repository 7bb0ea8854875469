"""The rules that stop a study's weak trials early, as Optuna pruners.

To add one, write a function here and name it in `rltrack_pruners`, in the package's __init__.py.
Steps, to a pruner, are evaluations by number.
"""

import math
from types import SimpleNamespace
from typing import Any

from optuna import pruners


def median(n_evaluations: int) -> pruners.BasePruner:
    """Stops a trial that is below the median of earlier ones."""
    return pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=_warmup(n_evaluations))


def halving(n_evaluations: int) -> pruners.BasePruner:
    """Keeps the better half each time that the evaluations have doubled."""
    return pruners.SuccessiveHalvingPruner(min_resource=_warmup(n_evaluations), reduction_factor=2)


def hyperband(n_evaluations: int) -> pruners.BasePruner:
    """Halving in several brackets, from hasty to patient."""
    return _Hyperband(max(1, n_evaluations // 4), max(1, n_evaluations), reduction_factor=2)


def _warmup(n_evaluations: int) -> int:
    """Early returns say little about the last, so no trial is judged before a third of its run."""
    return max(1, math.ceil(n_evaluations / 3))


class _Hyperband(pruners.HyperbandPruner):
    """Optuna deals trials into brackets by the study's name, which must not change results."""

    def _get_bracket_id(self, study: Any, trial: Any) -> int:
        nameless: Any = SimpleNamespace(study_name="")
        return super()._get_bracket_id(nameless, trial)
