"""Which Optuna study is a folder's: found by uid, since folders are renamed and copied."""

from collections.abc import Sequence

import optuna
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

from rltrack.analysis.trials import read_trials
from rltrack.errors import InputError
from rltrack.plugin.objective import Objective
from rltrack.store.reader import RunReader
from rltrack.tuning.lessons import OUTCOME

OWNER = "rltrack.uid"


def stored_trials(storage: BaseStorage, study: RunReader) -> list[FrozenTrial]:
    """Its own. A copy that has none yet has its original's, as they stood when it was copied."""
    owners = names_by_owner(storage)
    if (owner := next(filter(owners.__contains__, study.uids), None)) is None:
        return []
    trials = storage.get_all_trials(storage.get_study_id_from_name(owners[owner]))
    if owner == study.info.uid:
        return trials
    inherited = []
    for row, trial in zip(read_trials(study), trials, strict=False):
        if row["state"] == "RUNNING":
            _reopen(trial)
        elif row["params"] != trial.user_attrs.get("params", trial.params):
            break
        inherited.append(trial)
    return inherited


def own_study(storage: BaseStorage, study: RunReader, objectives: Sequence[Objective]) -> str:
    """The name of its Optuna study, which is made if need be. No two folders share one."""
    uid, name = study.info.uid, study.info.name
    if own := names_by_owner(storage).get(uid):
        return own
    taken = optuna.get_all_study_names(storage)
    if name in taken and len(study.uids) > 1:
        name = f"{name}-{uid[:8]}"
        if name in taken:  # a crash has left it half filled
            optuna.delete_study(study_name=name, storage=storage)
    made = optuna.create_study(
        storage=storage,
        study_name=name,
        directions=["minimize" if one.minimize else "maximize" for one in objectives],
        load_if_exists=True,
    )
    if OWNER in made.user_attrs:
        raise InputError(f"Optuna's storage has a study {name!r} that is not this one.")
    made.add_trials(stored_trials(storage, study))
    made.set_user_attr(OWNER, uid)
    return name


def names_by_owner(storage: BaseStorage) -> dict[str | None, str]:
    return {one.user_attrs.get(OWNER): one.study_name for one in storage.get_all_studies()}


def _reopen(trial: FrozenTrial) -> None:
    """Take back whatever its original has made of it since."""
    trial.state, trial.values, trial.datetime_complete = TrialState.RUNNING, None, None
    trial.intermediate_values = {}
    for key in ("failure", OUTCOME):
        trial.user_attrs.pop(key, None)
