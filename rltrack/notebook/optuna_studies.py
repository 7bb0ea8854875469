"""Keeping a study's Optuna study in step with its folder. It is found by uid, never by name."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import optuna
from optuna.storages import RDBStorage
from sqlalchemy import text

from rltrack.config.secrets_file import read_secrets
from rltrack.config.variables import fill
from rltrack.notebook.moves import is_trashed, name_of
from rltrack.store.files import read_json
from rltrack.store.home import MANIFEST, Home
from rltrack.store.reader import read_identity
from rltrack.tuning.ownership import names_by_owner
from rltrack.tuning.storage import connect_at_home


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
    stored = read_json(folder / MANIFEST)["definition"]["tune"].get("storage")
    with connect_at_home(home, fill(stored, ("tune", "storage"), read_secrets(folder))) as storage:
        yield storage
