"""Optuna's database: connecting to it, and each study's place in it, which is found by uid."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock
from optuna.storages import BaseStorage, RDBStorage
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from rltrack.analysis.trials import read_trials
from rltrack.config.variables import fill, read_secrets
from rltrack.core.objective import Objective
from rltrack.errors import InputError, describe
from rltrack.redaction import redact
from rltrack.storage.files import sqlite_uri
from rltrack.storage.home import Home
from rltrack.storage.manifest import Manifest
from rltrack.storage.record import RunRecord, read_identity
from rltrack.tuning.definition import Definition
from rltrack.tuning.objectives import load_objective
from rltrack.tuning.optuna_internals import CoordinatorStorage, rename_study
from rltrack.tuning.sampling import OUTCOME

OWNER = "rltrack.uid"
_DATABASE = "optuna.db"
_PACKED, _IMPORT_PREFIX = "study", "import/"


@contextmanager
def open_study(
    home: Home, url: str | None, stored: RunRecord, definition: Definition
) -> Iterator[optuna.Study]:
    objectives = definition.tune.objective * definition.n_envs  # several envs have one objective
    with connect_at_home(home, url) as storage:
        name = own_study(storage, stored, [load_objective(text) for text in objectives])
        study = optuna.load_study(study_name=name, storage=CoordinatorStorage(storage))
        study.set_user_attr("rltrack.definition", definition.as_data())
        study.set_metric_names(definition.env_names if definition.tune.envs else objectives)
        yield study


def own_study(storage: BaseStorage, study: RunRecord, objectives: Sequence[Objective]) -> str:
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


def stored_trials(storage: BaseStorage, study: RunRecord) -> list[FrozenTrial]:
    """A copied study with no trials yet gets its original's, as they were when it was copied."""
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


def names_by_owner(storage: BaseStorage) -> dict[str | None, str]:
    return {one.user_attrs.get(OWNER): one.study_name for one in storage.get_all_studies()}


def _reopen(trial: FrozenTrial) -> None:
    """Undo what the original study has done with the trial since the copy was made."""
    trial.state, trial.values, trial.datetime_complete = TrialState.RUNNING, None, None
    trial.intermediate_values = {}
    for key in ("failure", OUTCOME):
        trial.user_attrs.pop(key, None)


def anchor_storage(url: str) -> str:
    """The URL, with a SQLite file's path made absolute so that it works from any folder."""
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        raise InputError(
            f"{redact(url)!r} is not a database URL, like sqlite:///study.db or postgresql://..."
        ) from None
    if parsed.get_backend_name() != "sqlite":
        return url
    if parsed.database in (None, "", ":memory:"):
        raise InputError("A study must be stored in a file, so that it can be resumed.")
    return sqlite_uri(Path(str(parsed.database)).expanduser().resolve())


def check_storage(home: Home, url: str | None, name: str | None) -> None:
    """Refuse a database that cannot be reached, or that has a study of this name already."""
    if not (url or (home.path / _DATABASE).exists()):
        return
    with _connect(url) if url else connect_at_home(home) as storage:
        if name in optuna.get_all_study_names(storage):
            place = redact(url) if url else home.path / _DATABASE
            raise InputError(f"{place} already has a study {name!r}. Choose another --name.")


def check_stored_study(home: Home, url: str | None, study: RunRecord) -> None:
    """Refuse a database that is damaged, or lacks what the study put there. It is only read."""
    url = url or sqlite_uri(home.path / _DATABASE)
    name, n_trials = study.info.name, len(read_trials(study))
    try:
        # With no trials to lose, tables that a kill left half made may as well be finished.
        n_stored = _count_trials(url, study, read_only=n_trials > 0)
    except InputError as error:
        problem = str(error).rstrip(".")
    except Exception as error:  # junk in a table can raise anything
        problem = f"The storage {url} is damaged: {describe(error.__cause__ or error)}"
    else:
        if n_stored >= n_trials:
            return
        problem = f"The storage {url} has lost trials: it holds {n_stored} of {n_trials}"
    advice = "Nothing was changed. Bring Optuna's database back, or start a new study."
    raise InputError(redact(f"{name!r} cannot be resumed. {problem}. {advice}"))


def _count_trials(url: str, study: RunRecord, *, read_only: bool) -> int:
    parsed = make_url(url)
    is_file = parsed.get_backend_name() == "sqlite"
    if is_file and not ((path := Path(str(parsed.database))).exists() and path.stat().st_size):
        return 0  # connecting would create it
    with _connect(url, read_only=read_only) as storage:
        if is_file:  # damage to an index would otherwise show only when it is written to
            with storage.engine.connect() as connection:
                finding = connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar()
            if finding != "ok":
                raise ValueError(finding)
        return len(stored_trials(storage, study))


def connect_at_home(home: Home, url: str | None = None) -> AbstractContextManager[RDBStorage]:
    return _connect(url or sqlite_uri(home.path / _DATABASE), FileLock(home.path / "optuna.lock"))


@contextmanager
def _connect(
    url: str, creation: FileLock | None = None, *, read_only: bool = False
) -> Iterator[RDBStorage]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
    timeout = {"connect_args": {"timeout": 60}} if url.startswith("sqlite") else {}
    try:
        with creation or nullcontext():  # processes that create the tables together collide
            storage = RDBStorage(
                url, engine_kwargs=timeout | {"pool_pre_ping": True}, skip_table_creation=read_only
            )
    except Exception as error:
        driver = ' For PostgreSQL, run: pip install ".[postgres]"' * isinstance(error, ImportError)
        message = f"Cannot open the storage {url}: {describe(error.__cause__ or error)}{driver}"
        raise InputError(redact(message)) from None
    try:
        yield storage
    finally:
        storage.remove_session()
        storage.engine.dispose()


def follow_folder(folder: Path, home: Home, new: str, *, is_trashed: bool) -> None:
    """Rename a moved folder's study. Optuna has no trash, so a prefix frees the name."""
    uid = str(read_identity(folder).uid)
    with storage_of(folder, home) as storage:
        old = names_by_owner(storage).get(uid)
        if is_trashed:
            new = f"trash/{new}-{uid[:8]}"
        elif new != old and new in optuna.get_all_study_names(storage):
            new = f"{new}-{uid[:8]}"
        rename_study(storage, old, new)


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
    """It has a temporary name until its folder is in place. Returns each trial's params."""
    with connect_at_home(home, sqlite_uri(database)) as source, connect_at_home(home) as target:
        packed, uid = optuna.load_study(study_name=_PACKED, storage=source), study.info.uid
        _copy(packed, packed.trials, target, f"{_IMPORT_PREFIX}{uid}").set_user_attr(OWNER, uid)
        return [trial.user_attrs.get("params") for trial in packed.trials]


def abandon_import(folder: Path, home: Home) -> None:
    """Delete the study of an import that was interrupted."""
    with connect_at_home(home) as storage, suppress(KeyError):
        optuna.delete_study(
            study_name=f"{_IMPORT_PREFIX}{read_identity(folder).uid}", storage=storage
        )


def _copy(
    study: optuna.Study, trials: list[FrozenTrial], storage: RDBStorage, name: str
) -> optuna.Study:
    copy = optuna.create_study(storage=storage, study_name=name, directions=study.directions)
    copy.add_trials(trials)
    for key, value in study.user_attrs.items():
        copy.set_user_attr(key, value)
    return copy
