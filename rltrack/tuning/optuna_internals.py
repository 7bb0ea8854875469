"""Everything that rltrack needs of Optuna beyond its public API. Check this file on an upgrade."""

import copy
from collections.abc import Container
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import text


class StudyView(optuna.Study):
    """A read-only stand-in for `study`, with other trials and only its first directions."""

    def __init__(self, study: optuna.Study, trials: list[FrozenTrial], n_directions: int) -> None:
        vars(self).update(vars(study))
        self._directions = study.directions[:n_directions]
        self._trials = trials

    def _get_trials(
        self,
        deepcopy: bool = True,
        states: Container[TrialState] | None = None,
        use_cache: bool = False,
    ) -> list[FrozenTrial]:
        trials = [trial for trial in self._trials if states is None or trial.state in states]
        return copy.deepcopy(trials) if deepcopy else trials


def live_trial(study: optuna.Study, stored: FrozenTrial) -> optuna.Trial:
    """A running trial, to report on and to finish."""
    return optuna.Trial(study, stored._trial_id)


def stored_trial(trial: optuna.Trial) -> FrozenTrial:
    return trial.study._storage.get_trial(trial._trial_id)


def enqueued_params(trial: optuna.Trial) -> dict[str, Any] | None:
    """What `Study.enqueue_trial` or Optuna's dashboard has fixed for the trial."""
    return stored_trial(trial).system_attrs.get("fixed_params")


def set_param(trial: optuna.Trial, name: str, value: Any, distribution: BaseDistribution) -> None:
    """Raises ValueError if the study knows `name` with other choices or another scale."""
    number = distribution.to_internal_repr(value)
    trial.study._storage.set_trial_param(trial._trial_id, name, number, distribution)


def rename_study(storage: RDBStorage, old: str | None, new: str) -> None:
    with storage.engine.begin() as connection:
        statement = text("UPDATE studies SET study_name = :new WHERE study_name = :old")
        connection.execute(statement, {"new": new, "old": old})
