"""The home folder's SQLite store: created safely, and kept working after moves and upgrades.

All SQL on MLflow's tables is here. It does what MLflow's API cannot do, or not quickly.
"""

import shutil
import sqlite3
import sys
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from importlib.metadata import version
from math import isnan
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from filelock import FileLock

from rltrack.core.tags import Tag
from rltrack.errors import InputError
from rltrack.integrations.mlflow.reserved_tags import RESERVED_PREFIXES
from rltrack.storage.files import DamagedFileError, read_json, sqlite_uri, write_json
from rltrack.system.windows import once_closed

DATABASE, ARTIFACTS = "mlflow.db", "artifacts"
_STAMP, _LOCK = "mlflow.stamp.json", "mlflow.lock"
_POINT = "key, value, timestamp, step, is_nan, run_uuid"
_LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def open_embedded(home: Path) -> str:
    """The store's URI, once it is ready for this home and this version of MLflow."""
    database, artifacts = home / DATABASE, (home / ARTIFACTS).as_uri()
    current = {"id": claim_id(home), "artifacts": artifacts, "mlflow": version("mlflow")}
    with FileLock(home / _LOCK):
        stamped = read_json(home / _STAMP)
        if _is_gone(database):
            _create(database, artifacts)
        elif "mlflow" in stamped:
            if stamped["mlflow"] != current["mlflow"]:
                _upgrade(database, stamped["mlflow"])
            if stamped["artifacts"] != artifacts:
                _relocate(database, stamped["artifacts"], artifacts)
        if stamped != current:
            write_json(home / _STAMP, current)
    return sqlite_uri(database)


def read_id(home: Path) -> str | None:
    """What tells this store from another home's, and from one that was deleted or emptied."""
    stamped = _read_stamp(home)
    return None if "mlflow" in stamped and _is_gone(home / DATABASE) else stamped.get("id")


def claim_id(home: Path) -> str:
    """A store gets its id before it is created, which takes seconds."""
    while not (found := read_id(home)):
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(home / _LOCK):
            if not read_id(home):
                write_json(home / _STAMP, {"id": uuid.uuid4().hex})
    return found


def is_embedded(uri: str, home: Path) -> bool:
    """Whether `uri` is some spelling of this home's own store."""
    scheme, _, rest = uri.partition(":///")
    path = Path(unquote(rest.partition("?")[0]))
    return scheme.partition("+")[0] == "sqlite" and path.resolve() == (home / DATABASE).resolve()


def artifacts_of(home: Path, run_id: str) -> Path:
    return home / ARTIFACTS / run_id / "artifacts"


def read_statuses(home: Path) -> dict[str, str]:
    """Of every run in the store, by id."""
    return dict(_select(home, "SELECT run_uuid, status FROM runs"))


def read_runs(home: Path) -> list[tuple[str, str, str, dict[str, str]]]:
    """Each run's id, name, lifecycle stage and tags: the user's, and our name and note."""
    is_users = " AND ".join(f"key NOT LIKE '{prefix}%'" for prefix in RESERVED_PREFIXES)
    wanted = f"key IN ('{Tag.NAME}', '{Tag.NOTE}') OR ({is_users})"
    tags: dict[str, dict[str, str]] = {}
    for run_id, key, value in _select(
        home, f"SELECT run_uuid, key, value FROM tags WHERE {wanted}"
    ):
        tags.setdefault(run_id, {})[key] = value or ""
    runs = _select(home, "SELECT run_uuid, name, lifecycle_stage FROM runs")
    return [(run_id, name, stage, tags.get(run_id, {})) for run_id, name, stage in runs]


def read_logged_models(home: Path) -> dict[str, str]:
    """The id of the run that logged each model, by the model's id."""
    return dict(_select(home, "SELECT model_id, source_run_id FROM logged_models"))


def read_model_versions(home: Path) -> list[tuple[str, int, str | None, str]]:
    """The name, number, run id and source of each registered version."""
    query = "SELECT name, version, run_id, source FROM model_versions"
    return _select(home, f"{query} WHERE current_stage != 'Deleted_Internal'")


def insert_points(home: Path, run_id: str, points: Sequence[tuple[str, float, int, int]]) -> bool:
    """Keys, values, times and steps, stored as `log_batch` would, which takes ten times as long.

    Returns False, and stores nothing, if the run is deleted.
    """
    most = sys.float_info.max
    rows = [
        (key, 0 if isnan(value) else max(-most, min(value, most)), time, step, isnan(value), run_id)
        for key, value, time, step in points
    ]
    insert = f"({_POINT}) VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT"
    with _connect(home / DATABASE) as connection:
        is_active = "SELECT 1 FROM runs WHERE run_uuid = ? AND lifecycle_stage = 'active'"
        if not connection.execute(is_active, [run_id]).fetchall():
            return False
        connection.executemany(f"INSERT INTO metrics {insert} DO NOTHING", rows)
        connection.executemany(
            f"INSERT INTO latest_metrics {insert} (key, run_uuid) DO UPDATE "
            "SET (value, timestamp, step, is_nan) = "
            "(excluded.value, excluded.timestamp, excluded.step, excluded.is_nan) "
            "WHERE (excluded.step, excluded.timestamp, excluded.value) > (step, timestamp, value)",
            rows,
        )
    return True


def delete_points(home: Path, run_id: str, steps: Mapping[str, int]) -> None:
    """Each key's, from its step on."""
    own = "run_uuid = :run AND key = :key"
    with _connect(home / DATABASE) as connection:
        for statement in (
            f"DELETE FROM metrics WHERE {own} AND step >= :step",
            f"DELETE FROM latest_metrics WHERE {own}",
            f"INSERT INTO latest_metrics ({_POINT}) SELECT {_POINT} FROM metrics WHERE {own} "
            "ORDER BY step DESC, timestamp DESC LIMIT 1",
        ):
            rows = [{"run": run_id, "key": key, "step": step} for key, step in steps.items()]
            connection.executemany(statement, rows)


def update_params(home: Path, run_id: str, params: Mapping[str, str]) -> None:
    with _connect(home / DATABASE) as connection:
        connection.executemany(
            "UPDATE params SET value = ? WHERE key = ? AND run_uuid = ?",
            [(value, key, run_id) for key, value in params.items()],
        )


def hard_delete(home: Path, run_ids: Sequence[str], model_ids: Sequence[str]) -> None:
    """With the private calls that `mlflow gc` makes."""
    from mlflow import MlflowClient

    store = MlflowClient(open_embedded(home))._tracking_client.store
    for model_id in model_ids:
        store._hard_delete_logged_model(model_id)
    for run_id in run_ids:
        store._hard_delete_run(run_id)


def _select(home: Path, query: str) -> list[Any]:
    if _is_gone(home / DATABASE):
        return []
    with _connect(home / DATABASE) as connection:
        return connection.execute(query).fetchall()


@contextmanager
def _connect(database: Path) -> Iterator[sqlite3.Connection]:
    """For one transaction."""
    try:
        with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
            yield connection
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"Cannot use {database}: {error}. If it is damaged, restore it, or move it away and "
            "let `rltrack sync` log every run again."
        ) from error


def _is_gone(database: Path) -> bool:
    try:
        return database.stat().st_size == 0
    except FileNotFoundError:
        return True


def _read_stamp(home: Path) -> dict[str, Any]:
    try:
        return read_json(home / _STAMP)
    except (FileNotFoundError, DamagedFileError):  # runs are then found again by their uids
        return {}


def _create(database: Path, artifacts: str) -> None:
    # A creator that is killed midway leaves a store that never opens, so it works on a draft.
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    draft = database.with_name(f".{uuid.uuid4().hex}.db")
    SqlAlchemyStore(sqlite_uri(draft), artifacts).engine.dispose()
    once_closed(draft.replace, database)


def _upgrade(database: Path, old_version: str) -> None:
    from mlflow.store.db import utils

    backup = database.with_name(f"mlflow-{old_version}.backup.db")
    if not backup.exists():
        shutil.copy2(database, backup)
    engine = utils.create_sqlalchemy_engine(sqlite_uri(database))
    utils._upgrade_db(engine)  # what `mlflow db upgrade` calls
    engine.dispose()


def _relocate(database: Path, old: str, new: str) -> None:
    """MLflow stores the artifacts' location as an absolute path."""
    with _connect(database) as connection:
        for table, column in _LOCATIONS:
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old)) = :old",
                {"old": old, "new": new},
            )
