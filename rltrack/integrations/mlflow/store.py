"""Which MLflow store is in use, a client for it, and the links from runs' folders to its runs.

The store is the one in MLFLOW_TRACKING_URI if that is set, or else the home folder's own.
"""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from rltrack.errors import InputError
from rltrack.integrations.mlflow.embedded import claim_id, is_embedded, open_embedded, read_id
from rltrack.redaction import without_passwords
from rltrack.storage.files import read_json, write_json
from rltrack.storage.home import Home
from rltrack.storage.record import child_folders

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
}
LINKS = "mlflow.json"
"""The file, in a run's folder, with its link to each store that it was logged to."""

Link: TypeAlias = Mapping[str, str]
"""A run's `run_id` and `experiment_id` in one store, and the ids of its model if it has one."""


def configure_mlflow() -> None:
    """Call before MLflow is imported."""
    for name, value in MLFLOW_DEFAULTS.items():
        os.environ.setdefault(name, value)
    logging.getLogger("alembic").setLevel(logging.WARNING)
    # It prints a traceback for each database error that it raises, as on a full disk.
    logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)


def external_uri(home: Path) -> str | None:
    """None if the home's own store is in use."""
    # mlflow.set_tracking_uri sets the variable too, as a user must to read the home's own store.
    uri = os.environ.get("MLFLOW_TRACKING_URI")
    return uri if uri and not is_embedded(uri, home) else None


def store_uri(home: Path) -> str:
    """Creates or upgrades the home's own store, if that is in use."""
    configure_mlflow()
    return external_uri(home) or open_embedded(home)


def open_client(home: str | Path | None = None) -> "MlflowClient":
    configure_mlflow()
    from rltrack.integrations.mlflow.client import FailFastClient

    return FailFastClient(store_uri(Home(home).path))


def store_name(home: str | Path | None = None) -> str:
    """A name for the store in use, which holds no password and survives a move of the home."""
    path = Home(home).path
    return without_passwords(external_uri(path) or claim_id(path))


def existing_store_name(home: Path) -> str:
    """Like `store_name`, but writes nothing: it is empty if the home has no store yet."""
    return without_passwords(external_uri(home) or read_id(home) or "")


def check_store(home: Path) -> str:
    """Raises unless the store answers. A server is only read."""
    open_client(home).search_experiments(max_results=1)
    return f"{store_name(home)} answers" if external_uri(home) else "a new store opens"


def search_all(
    client: "MlflowClient", experiment_ids: list[str], condition: str, *, with_deleted: bool = False
) -> list["Run"]:
    from mlflow.entities import ViewType

    view = ViewType.ALL if with_deleted else ViewType.ACTIVE_ONLY
    page = client.search_runs(experiment_ids, condition, view)
    runs = list(page)
    while page.token:
        page = client.search_runs(experiment_ids, condition, view, page_token=page.token)
        runs += page
    return runs


def is_deleted_run_error(error: Exception) -> bool:
    """MLflow has no error code for a write to a deleted run."""
    return bool(re.search(r"The run \w+ must be in the 'active' state", str(error)))


def read_links(folder: Path) -> dict[str, dict[str, str]]:
    """By the store's name. A damaged link is left out: the logger finds that run by its uid."""
    try:
        return {
            store: link
            for store, link in read_json(folder / LINKS)["stores"].items()
            if link and all(isinstance(link[key], str) for key in ("run_id", "experiment_id"))
        }
    except (OSError, InputError, KeyError, TypeError, AttributeError):
        return {}


def read_link(folder: Path, home: Path) -> Link:
    """To the store in use. It is empty until the run has been logged there."""
    return read_links(folder).get(existing_store_name(home), {})


def links_under(folder: Path, store: str) -> dict[str, Link]:
    """Of a run and its descendants, by their paths in its folder. Parents come first."""

    def walk(place: Path) -> Iterator[Path]:
        yield place
        for child in child_folders(place):
            yield from walk(child)

    links = {place: read_links(place).get(store) for place in walk(folder)}
    return {place.relative_to(folder).as_posix(): link for place, link in links.items() if link}


def update_link(folder: Path, store: str, **ids: str) -> None:
    links = read_links(folder)
    links[store] = links.get(store, {}) | ids
    write_json(folder / LINKS, {"stores": links})


def remove_link(folder: Path, store: str) -> None:
    links = read_links(folder)
    if links.pop(store, None):
        write_json(folder / LINKS, {"stores": links})
