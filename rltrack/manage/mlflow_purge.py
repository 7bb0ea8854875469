"""Erasing a run from the home's own MLflow store. A server keeps its bin until `mlflow gc`."""

import shutil
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rltrack.integrations.mlflow.embedded import open_embedded, read_id, select
from rltrack.integrations.mlflow.store import MlflowStore, configure_mlflow, external_uri
from rltrack.manage.sync import links_under
from rltrack.storage.home import Home

if TYPE_CHECKING:
    from mlflow import MlflowClient

_LOGGED_MODELS = "SELECT model_id, source_run_id FROM logged_models"


class Purge:
    def __init__(self, home: Home) -> None:
        self._home = home.path
        self._users: dict[str, dict[str, str]] = {}

    def registered_models_of(self, folder: Path) -> list[str]:
        """In the home's own store, and in the server that is in use."""
        users: list[str] = []
        for destination in filter(None, {read_id(self._home), self._server}):
            for link in links_under(folder, destination).values():
                if destination not in self._users:
                    is_server = destination == self._server
                    self._users[destination] = self._on_server() if is_server else self._at_home()
                users += filter(None, [self._users[destination].get(link["run_id"])])
        return users

    def folders_of(self, folder: Path) -> list[Path]:
        """Those with the artifacts of its runs and of their logged models."""
        artifacts, run_ids = self._home / "artifacts", self._run_ids(folder)
        models = [artifacts / "models" / model for model in self._model_ids(run_ids)]
        return [*(artifacts / run_id for run_id in run_ids), *models]

    def erase(self, folder: Path) -> None:
        for artifacts in self.folders_of(folder):
            shutil.rmtree(artifacts, ignore_errors=True)
        if run_ids := self._run_ids(folder):
            store = self._client._tracking_client.store  # these are what `mlflow gc` calls
            for model_id in self._model_ids(run_ids):
                store._hard_delete_logged_model(model_id)
            for run_id in run_ids:
                store._hard_delete_run(run_id)

    def _at_home(self) -> dict[str, str]:
        """Read directly, since opening the store may write to it, and the disk may be full."""
        query = "SELECT name, version, run_id, source FROM model_versions WHERE current_stage != "
        owners = dict(select(self._home, _LOGGED_MODELS))
        return _users_by_run(select(self._home, f"{query}'Deleted_Internal'"), owners.get)

    def _on_server(self) -> dict[str, str]:
        client = MlflowStore(self._home).client
        page = client.search_model_versions()
        versions = list(page)
        while page.token:
            page = client.search_model_versions(page_token=page.token)
            versions += page
        rows = ((one.name, one.version, one.run_id, one.source) for one in versions)
        return _users_by_run(rows, lambda model: client.get_logged_model(model).source_run_id)

    @cached_property
    def _server(self) -> str | None:
        return external_uri(self._home) and MlflowStore.destination(self._home)

    @cached_property
    def _client(self) -> "MlflowClient":
        configure_mlflow()
        from mlflow import MlflowClient

        return MlflowClient(open_embedded(self._home))

    def _run_ids(self, folder: Path) -> list[str]:
        links = links_under(folder, read_id(self._home) or "").values()
        present = {run_id for (run_id,) in select(self._home, "SELECT run_uuid FROM runs")}
        return [link["run_id"] for link in links if link["run_id"] in present]

    def _model_ids(self, run_ids: list[str]) -> list[str]:
        models = select(self._home, _LOGGED_MODELS)
        return [model_id for model_id, run_id in models if run_id in run_ids]


def _users_by_run(versions: Iterable[Any], owner_of: Callable[[str], str | None]) -> dict[str, str]:
    """A registered version that uses each run, by the run's id."""
    users = {}
    for name, number, run_id, source in versions:
        parts = str(source).split("/")  # runs:/ID/PATH, models:/m-ID, or a path with either
        owners = (owner_of(part) for part in parts if part.startswith("m-") and len(part) == 34)
        for used in filter(None, [run_id or next(owners, None), *parts]):
            users[used] = f"{name!r} (version {number})"
    return users
