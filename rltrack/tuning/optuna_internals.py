"""Everything that rltrack needs of Optuna beyond its public API. Check this file on an upgrade."""

import copy
import json
from collections.abc import Callable, Container, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.storages import RDBStorage, _CachedStorage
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


class CoordinatorStorage(_CachedStorage):
    """For one study, whose trials only this process changes. Others may enqueue new ones.

    Optuna's own cache reads every running trial again at each look, which is slow with hundreds.
    This one writes to the database and to its copy.
    """

    _trials: dict[int, FrozenTrial] | None = None

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        if self._trials is None:
            self._trials = {one._trial_id: one for one in super().get_all_trials(study_id, False)}
        elif states and TrialState.WAITING in states:
            waiting = self._backend.get_all_trials(study_id, False, (TrialState.WAITING,))
            self._add_trials_to_cache(study_id, waiting)
            self._trials |= {one._trial_id: one for one in waiting}
        trials = [one for one in self._trials.values() if states is None or one.state in states]
        return copy.deepcopy(trials) if deepcopy else trials

    def get_trial(self, trial_id: int) -> FrozenTrial:
        known = (self._trials or {}).get(trial_id)
        return copy.deepcopy(known) if known else super().get_trial(trial_id)

    def create_new_trial(self, study_id: int, template_trial: FrozenTrial | None = None) -> int:
        trial_id = super().create_new_trial(study_id, template_trial)
        self._read_again(trial_id)
        return trial_id

    def set_trial_state_values(
        self, trial_id: int, state: TrialState, values: Sequence[float] | None = None
    ) -> bool:
        try:
            return super().set_trial_state_values(trial_id, state, values)
        finally:
            self._read_again(trial_id)

    def set_trial_param(
        self,
        trial_id: int,
        param_name: str,
        param_value_internal: float,
        distribution: BaseDistribution,
    ) -> None:
        super().set_trial_param(trial_id, param_name, param_value_internal, distribution)
        self._note(
            trial_id, "params", param_name, distribution.to_external_repr(param_value_internal)
        )
        self._note(trial_id, "distributions", param_name, distribution)

    def set_trial_intermediate_value(
        self, trial_id: int, step: int, intermediate_value: float
    ) -> None:
        super().set_trial_intermediate_value(trial_id, step, intermediate_value)
        self._note(trial_id, "intermediate_values", step, intermediate_value)

    def set_trial_user_attr(self, trial_id: int, key: str, value: Any) -> None:
        super().set_trial_user_attr(trial_id, key, value)
        self._note(trial_id, "user_attrs", key, json.loads(json.dumps(value)))

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        super().set_trial_system_attr(trial_id, key, value)
        self._note(trial_id, "system_attrs", key, json.loads(json.dumps(value)))

    def _read_again(self, trial_id: int) -> None:
        if self._trials is not None:
            self._trials[trial_id] = self._backend.get_trial(trial_id)

    def _note(self, trial_id: int, field: str, key: Any, value: Any) -> None:
        if self._trials is not None:
            getattr(self._trials[trial_id], field)[key] = value


class _FilteredStorage:
    def __init__(self, storage: Any, keeps: Callable[[FrozenTrial], bool]) -> None:
        self._storage, self._keeps = storage, keeps

    def __getattr__(self, name: str) -> Any:
        return getattr(self._storage, name)

    def get_all_trials(self, *arguments: Any, **keywords: Any) -> list[FrozenTrial]:
        return list(filter(self._keeps, self._storage.get_all_trials(*arguments, **keywords)))


def with_only(study: optuna.Study, keeps: Callable[[FrozenTrial], bool]) -> optuna.Study:
    """The study with some trials hidden, even from Hyperband, which goes to the storage."""
    view: Any = copy.copy(study)
    view._storage = _FilteredStorage(study._storage, keeps)
    return view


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
