"""What the MLflow store in use really holds, whatever the runs' folders say they have sent."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from rltrack.errors import InputError, describe
from rltrack.store.mlflow_embedded import read_statuses
from rltrack.store.mlflow_store import MlflowStore, destination_in_use, external_uri, read_links

_IDS_AT_ONCE = 100


class Inventory:
    """A store that fails to answer is not asked again."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._destinations: dict[str, bool] = {}
        self._failure: str | None = None

    def is_at(self, destination: str) -> bool:
        """Whether a logger with this destination writes to the store."""
        if destination and destination not in self._destinations:
            self._destinations[destination] = destination == destination_in_use(self._home)
        return self._destinations.get(destination, False)

    def statuses(self, folders: Sequence[Path]) -> list[str | None]:
        """Of each folder's run, even in the store's bin. None for one that the store lacks."""
        links = [read_links(folder).get(self._destination, {}) for folder in folders]
        found = self._look_up([link for link in links if link])
        return [found.get(link.get("run_id", "")) for link in links]

    def _look_up(self, links: Sequence[Mapping[str, str]]) -> Mapping[str, str]:
        if not self._failure:
            try:
                return self._ask_server(links) if external_uri(self._home) else self._embedded
            except Exception as error:
                self._failure = str(error) if isinstance(error, InputError) else describe(error)
        raise InputError(self._failure)

    @cached_property
    def _destination(self) -> str:
        return destination_in_use(self._home)

    @cached_property
    def _embedded(self) -> dict[str, str]:
        return read_statuses(self._home)

    @cached_property
    def _server(self) -> MlflowStore:
        return MlflowStore(self._home)

    def _ask_server(self, links: Sequence[Mapping[str, str]]) -> dict[str, str]:
        client = self._server.client
        from mlflow.entities import ViewType  # after the store has turned telemetry off

        experiments = list({link["experiment_id"] for link in links})
        ids = [repr(link["run_id"]) for link in links]
        batches = (ids[i : i + _IDS_AT_ONCE] for i in range(0, len(ids), _IDS_AT_ONCE))
        conditions = (f"attributes.run_id IN ({', '.join(batch)})" for batch in batches)
        return {
            run.info.run_id: run.info.status
            for condition in conditions
            for run in client.search_runs(experiments, condition, ViewType.ALL)
        }
