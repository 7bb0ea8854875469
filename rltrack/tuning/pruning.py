"""Stopping weak trials early: which pruner a study uses, and asking it at each evaluation.

A new stopping rule is a function that returns an Optuna pruner, and needs no change here. The
built-in ones are in plugins/rltrack_builtin/search/pruners.py. The race's own rule is
`Race.should_continue`, in race_rules.py.
"""

import warnings
from collections.abc import Sequence

import optuna
from optuna.pruners import BasePruner, NopPruner
from optuna.trial import FrozenTrial

from rltrack.core.objective import Objective
from rltrack.errors import InputError
from rltrack.execution.job import IntermediateResult
from rltrack.tuning.context import StudyContext
from rltrack.tuning.definition import Definition
from rltrack.tuning.objectives import score_so_far
from rltrack.tuning.optuna_internals import with_only
from rltrack.tuning.sampling import is_feasible, make_extension
from rltrack.tuning.strategies import strategy_for
from rltrack.tuning.strategies.base import Strategy
from rltrack.tuning.strategies.racing import RACE


def should_prune(
    study: StudyContext, strategy: Strategy, trial: optuna.Trial, report: IntermediateResult
) -> bool:
    """Every decision to stop a trial is made here. One that has taken all its steps is kept."""
    if len(trial.study.directions) > 1:
        return False
    scores = [score_so_far(seed, study.objective) for seed in report.evaluations]
    with warnings.catch_warnings(action="ignore"):  # a job that was resumed reports again
        trial.report(study.aggregate(scores), report.number)
    base = study.definition.base
    is_weak = strategy.should_prune(trial, report.evaluations)
    return is_weak and report.number * base.eval.every < base.steps


def pruner_for(definition: Definition) -> BasePruner:
    if definition.tune.pruner == RACE:
        return NopPruner()
    pruner = make_extension("pruner", BasePruner, definition, definition.tune.seed)
    return AmongFeasible(pruner) if definition.tune.constraints else pruner


class AmongFeasible(BasePruner):
    """Optuna's pruners know no constraints, and would let infeasible trials set the standard."""

    def __init__(self, pruner: BasePruner) -> None:
        self._pruner = pruner

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        rivals = with_only(study, lambda one: one.number == trial.number or is_feasible(one))
        return self._pruner.prune(rivals, trial)


def choose_pruner(
    definition: Definition, objectives: Sequence[Objective], *, is_given: bool
) -> str:
    """With nothing to prune on, the default becomes `none`, and a given pruner is refused."""
    tune, own = definition.tune, strategy_for(definition).own_pruner
    pruner = own if own and not is_given else tune.pruner
    if pruner == RACE and own != RACE:
        raise InputError("The pruner race is for a race. Leave out `seeds`, or choose another.")
    if len(objectives) > 1:
        obstacle = "Optuna cannot prune with several objectives"
    elif tune.envs:
        obstacle = "one env's evaluations say too little to prune a trial of several"
    elif not definition.base.eval.every:
        obstacle = "with eval.every at 0 there are no evaluations to prune on"
    else:
        return pruner if is_given or objectives[0].so_far else "none"
    if is_given and pruner != "none":
        raise InputError(f"{obstacle}. Set tune.pruner to none.")
    return "none"
