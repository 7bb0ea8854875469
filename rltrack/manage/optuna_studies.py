"""Renaming, deleting and copying a folder's Optuna study. It is found by uid."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial
from sqlalchemy import text

from rltrack.config.variables import fill, read_secrets
from rltrack.errors import InputError
from rltrack.manage.moves import is_trashed, name_of
from rltrack.storage.files import sqlite_uri
from rltrack.storage.home import Home
from rltrack.storage.manifest import Manifest
from rltrack.storage.record import RunRecord, read_identity
from rltrack.tuning.storage import OWNER, connect_at_home, names_by_owner, stored_trials

_PACKED, _ARRIVING = "study", "import/"


def follow_folder(folder: Path, home: Home) -> None:
    """Optuna has no bin, so a study in the trash is renamed, which frees its name."""
    uid = str(read_identity(folder).uid)
    with storage_of(folder, home) as storage:
        old, new = names_by_owner(storage).get(uid), name_of(folder)
        if is_trashed(folder):
            new = f"trash/{new}-{uid[:8]}"
        elif new != old and new in optuna.get_all_study_names(storage):
            new = f"{new}-{uid[:8]}"
        with storage.engine.begin() as connection:  # Optuna's API cannot rename
            statement = text("UPDATE studies SET study_name = :new WHERE study_name = :old")
            connection.execute(statement, {"new": new, "old": old})


def delete_study(folder: Path, home: Home) -> None:
    with storage_of(folder, home) as storage:
        if name := names_by_owner(storage).get(str(read_identity(folder).uid)):
            optuna.delete_study(study_name=name, storage=storage)


@contextmanager
def storage_of(folder: Path, home: Home) -> Iterator[RDBStorage]:
    stored = Manifest.read(folder).definition.tune.get("storage")
    with connect_at_home(home, fill(stored, ("tune", "storage"), read_secrets(folder))) as storage:
        yield storage


def export_study(study: RunRecord, home: Home, database: Path) -> None:
    with storage_of(study.folder, home) as source:
        owners = names_by_owner(source)
        if not (name := next(filter(None, map(owners.get, study.uids)), None)):
            raise InputError(f"Optuna's database has lost the study {study.info.name!r}.")
        original = optuna.load_study(study_name=name, storage=source)
        with connect_at_home(home, sqlite_uri(database)) as target:
            _copy(original, stored_trials(source, study), target, _PACKED)


def import_study(database: Path, study: RunRecord, home: Home) -> list[Any]:
    """Under a name of its own, until its folder is in place. Returns each trial's params."""
    with connect_at_home(home, sqlite_uri(database)) as source, connect_at_home(home) as target:
        packed, uid = optuna.load_study(study_name=_PACKED, storage=source), study.info.uid
        _copy(packed, packed.trials, target, f"{_ARRIVING}{uid}").set_user_attr(OWNER, uid)
        return [trial.user_attrs.get("params") for trial in packed.trials]


def abandon_import(folder: Path, home: Home) -> None:
    """Of a draft that never got its place."""
    with connect_at_home(home) as storage, suppress(KeyError):
        optuna.delete_study(study_name=f"{_ARRIVING}{read_identity(folder).uid}", storage=storage)


def _copy(
    study: optuna.Study, trials: list[FrozenTrial], storage: RDBStorage, name: str
) -> optuna.Study:
    copy = optuna.create_study(storage=storage, study_name=name, directions=study.directions)
    copy.add_trials(trials)
    for key, value in study.user_attrs.items():
        copy.set_user_attr(key, value)
    return copy
