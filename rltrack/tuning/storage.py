"""The Optuna study behind a study of ours."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import optuna
from filelock import FileLock
from optuna.storages import BaseStorage, RDBStorage
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from rltrack.analysis.trials import read_trials
from rltrack.core.objective import Objective
from rltrack.errors import InputError, describe
from rltrack.redaction import redact
from rltrack.storage.files import sqlite_uri
from rltrack.storage.home import Home
from rltrack.storage.record import RunRecord
from rltrack.tuning.definition import Definition
from rltrack.tuning.objectives import load_objective
from rltrack.tuning.sampler_view import OUTCOME
from rltrack.tuning.sampling import pruner_for

OWNER = "rltrack.uid"


def stored_trials(storage: BaseStorage, study: RunRecord) -> list[FrozenTrial]:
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


def names_by_owner(storage: BaseStorage) -> dict[str | None, str]:
    return {one.user_attrs.get(OWNER): one.study_name for one in storage.get_all_studies()}


def _reopen(trial: FrozenTrial) -> None:
    """Take back whatever its original has made of it since."""
    trial.state, trial.values, trial.datetime_complete = TrialState.RUNNING, None, None
    trial.intermediate_values = {}
    for key in ("failure", OUTCOME):
        trial.user_attrs.pop(key, None)


_DATABASE = "optuna.db"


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


@contextmanager
def open_study(
    home: Home, url: str | None, stored: RunRecord, definition: Definition
) -> Iterator[optuna.Study]:
    objectives = definition.tune.objective * definition.n_envs  # several envs have one objective
    with connect_at_home(home, url) as storage:
        name = own_study(storage, stored, [load_objective(text) for text in objectives])
        study = optuna.load_study(study_name=name, storage=storage, pruner=pruner_for(definition))
        study.set_user_attr("rltrack.definition", definition.as_data())
        study.set_metric_names(definition.env_names if definition.tune.envs else objectives)
        yield study


def connect_at_home(home: Home, url: str | None = None) -> AbstractContextManager[RDBStorage]:
    return _connect(url or sqlite_uri(home.path / _DATABASE), FileLock(home.path / "optuna.lock"))


@contextmanager
def _connect(
    url: str, creation: FileLock | None = None, *, read_only: bool = False
) -> Iterator[RDBStorage]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
    patience = {"connect_args": {"timeout": 60}} if url.startswith("sqlite") else {}
    try:
        with creation or nullcontext():  # processes that create the tables together collide
            storage = RDBStorage(
                url, engine_kwargs=patience | {"pool_pre_ping": True}, skip_table_creation=read_only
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
