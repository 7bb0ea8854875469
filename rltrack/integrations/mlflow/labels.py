"""What the MLflow store holds of each run, and what users have changed in its UI."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from rltrack.core.logger import RunInfo
from rltrack.errors import InputError, describe
from rltrack.integrations.mlflow.embedded import read_statuses, select
from rltrack.integrations.mlflow.pages import DESCRIPTION, with_note
from rltrack.integrations.mlflow.store import (
    MlflowStore,
    destination_in_use,
    external_uri,
    read_links,
    title_of,
)
from rltrack.storage.record import NAME

if TYPE_CHECKING:
    from mlflow import MlflowClient


OWN_PREFIXES = ("rltrack.", "mlflow.")
"""Tags that begin otherwise are the user's."""

_NOTE, _TITLE, _EARLIER_TITLE = "rltrack.note", "mlflow.runName", "rltrack.earlier_title"
_IDS_AT_ONCE = 100
_WANTED = f"key IN ('{NAME}', '{_NOTE}') OR (key NOT LIKE 'rltrack.%' AND key NOT LIKE 'mlflow.%')"


@dataclass(frozen=True)
class Shown:
    """A run as MLflow shows it."""

    run_id: str
    title: str
    is_deleted: bool
    all_tags: Mapping[str, str]

    @property
    def name(self) -> str:
        """The one that rltrack last gave it. The UI changes only the title."""
        return self.all_tags.get(NAME, self.title)

    @property
    def note(self) -> str:
        return self.all_tags.get(_NOTE, "")

    @property
    def tags(self) -> dict[str, str]:
        return {k: v for k, v in self.all_tags.items() if not k.startswith(OWN_PREFIXES)}


def read_shown(home: Path, links: Sequence[Mapping[str, str]]) -> dict[str, Shown]:
    """By run id, in the store in use. Runs that it lacks are left out."""
    if not links:
        return {}
    return _ask_server(MlflowStore(home).client, links) if external_uri(home) else _embedded(home)


def show_name(client: "MlflowClient", shown: Shown, run: RunInfo, name: str) -> None:
    """`name` is the top-level run's. A part that a user has named keeps its title."""
    title = title_of(run)
    tags = {NAME: name, _TITLE: title}
    if shown.title not in (title, *_titles_under(shown.name, run, name)):
        if run.parent:
            del tags[_TITLE]
        else:  # it was renamed on both sides
            tags[_EARLIER_TITLE] = shown.title
    _set_tags(client, shown.run_id, tags)


def show_tags(client: "MlflowClient", shown: Shown, tags: Mapping[str, str]) -> None:
    _set_tags(client, shown.run_id, dict(tags.items() - shown.tags.items()))
    for key in shown.tags.keys() - tags.keys():
        client.delete_tag(shown.run_id, key)


def show_note(client: "MlflowClient", shown: Shown, note: str) -> None:
    description = client.get_run(shown.run_id).data.tags.get(DESCRIPTION, "")
    description = with_note(description, shown.note, note)
    _set_tags(client, shown.run_id, {_NOTE: note, DESCRIPTION: description})


def _titles_under(old: str, run: RunInfo, name: str) -> tuple[str, str]:
    """Those that rltrack may have given `run` while the top-level run was called `old`."""

    def as_it_was(one: RunInfo) -> RunInfo:
        parent = one.parent and as_it_was(one.parent)
        return replace(one, name=old + one.name.removeprefix(name), parent=parent)

    return title_of(as_it_was(run)), as_it_was(run).name


def _set_tags(client: "MlflowClient", run_id: str, tags: Mapping[str, str]) -> None:
    from mlflow.entities import RunTag

    client.log_batch(run_id, tags=[RunTag(*item) for item in tags.items()], synchronous=True)


def _embedded(home: Path) -> dict[str, Shown]:
    """This spares the seconds that importing MLflow takes."""
    tags: dict[str, dict[str, str]] = {}
    for run_id, key, value in select(
        home, f"SELECT run_uuid, key, value FROM tags WHERE {_WANTED}"
    ):
        tags.setdefault(run_id, {})[key] = value or ""
    return {
        run_id: Shown(run_id, title, stage == "deleted", tags.get(run_id, {}))
        for run_id, title, stage in select(home, "SELECT run_uuid, name, lifecycle_stage FROM runs")
    }


def _ask_server(client: "MlflowClient", links: Sequence[Mapping[str, str]]) -> dict[str, Shown]:
    from mlflow.entities import ViewType

    shown, waiting = {}, iter(links)
    while batch := list(islice(waiting, _IDS_AT_ONCE)):
        experiments = list({link["experiment_id"] for link in batch})
        ids = ", ".join(repr(link["run_id"]) for link in batch)
        for run in client.search_runs(experiments, f"attributes.run_id IN ({ids})", ViewType.ALL):
            info, is_deleted = run.info, run.info.lifecycle_stage == "deleted"
            shown[info.run_id] = Shown(info.run_id, info.run_name, is_deleted, run.data.tags)
    return shown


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
