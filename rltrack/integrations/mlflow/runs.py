"""The name, tags, note, status and deletion of runs that are in MLflow: read, and changed.

The home's own store is read with SQL, which spares the seconds that importing MLflow takes.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rltrack.core.logger import RunInfo
from rltrack.core.tags import Tag
from rltrack.errors import InputError, describe
from rltrack.integrations.mlflow import embedded
from rltrack.integrations.mlflow.description import with_note
from rltrack.integrations.mlflow.reserved_tags import DESCRIPTION, RESERVED_PREFIXES, RUN_NAME
from rltrack.integrations.mlflow.store import (
    Link,
    existing_store_name,
    external_uri,
    open_client,
    read_links,
    search_all,
)

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_IDS_AT_ONCE = 100


@dataclass(frozen=True)
class LoggedRun:
    """What a user can change of a run in MLflow's UI."""

    run_id: str
    title: str
    is_deleted: bool
    all_tags: Mapping[str, str]

    @property
    def name(self) -> str:
        """The one that rltrack last gave it. The UI changes only the title."""
        return self.all_tags.get(Tag.NAME, self.title)

    @property
    def note(self) -> str:
        return self.all_tags.get(Tag.NOTE, "")

    @property
    def tags(self) -> dict[str, str]:
        """The user's own."""
        return {k: v for k, v in self.all_tags.items() if not k.startswith(RESERVED_PREFIXES)}


def read_logged_runs(home: Path, links: Sequence[Link]) -> dict[str, LoggedRun]:
    """By run id, in the store in use. Runs that it lacks are left out, and others may be added."""
    if not links:
        return {}
    if external_uri(home):
        rows = [
            (run.info.run_id, run.info.run_name, run.info.lifecycle_stage, run.data.tags)
            for run in _search(open_client(home), links)
        ]
    else:
        rows = embedded.read_runs(home)
    return {
        id_: LoggedRun(id_, title, stage == "deleted", tags) for id_, title, stage, tags in rows
    }


class RunEditor:
    """Changes logged runs. It imports MLflow only when there is something to change."""

    def __init__(self, home: Path) -> None:
        self._home = home

    @cached_property
    def _client(self) -> "MlflowClient":
        return open_client(self._home)

    def set_name(self, logged: LoggedRun, run: RunInfo, name: str) -> None:
        """`name` is the top-level run's. A child that a user has renamed keeps its title."""
        title = title_of(run)
        tags = {Tag.NAME: name, RUN_NAME: title}
        before = _with_top_name(run, name, logged.name)
        if logged.title not in (title, title_of(before), before.name):
            if run.parent:
                del tags[RUN_NAME]
            else:  # it was renamed on both sides
                tags[Tag.EARLIER_TITLE] = logged.title
        set_tags(self._client, logged.run_id, tags)

    def set_user_tags(self, logged: LoggedRun, tags: Mapping[str, str]) -> None:
        set_tags(self._client, logged.run_id, dict(tags.items() - logged.tags.items()))
        for key in logged.tags.keys() - tags.keys():
            self._client.delete_tag(logged.run_id, key)

    def set_note(self, logged: LoggedRun, note: str) -> None:
        description = self._client.get_run(logged.run_id).data.tags.get(DESCRIPTION, "")
        description = with_note(description, logged.note, note)
        set_tags(self._client, logged.run_id, {Tag.NOTE: note, DESCRIPTION: description})

    def set_deleted(self, logged: LoggedRun, *, is_deleted: bool) -> None:
        (self._client.delete_run if is_deleted else self._client.restore_run)(logged.run_id)


class StatusReader:
    """Reads the statuses of many runs. A store that fails to answer is not asked again."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._destinations: dict[str, bool] = {}
        self._failure: str | None = None

    def covers(self, destination: str) -> bool:
        """Whether a logger with this destination writes to the store in use."""
        if destination and destination not in self._destinations:
            self._destinations[destination] = destination == existing_store_name(self._home)
        return self._destinations.get(destination, False)

    def statuses(self, folders: Sequence[Path]) -> list[str | None]:
        """Of each folder's run, even a deleted one. None for one that the store lacks."""
        links = [read_links(folder).get(self._store, {}) for folder in folders]
        found = self._look_up([link for link in links if link])
        return [found.get(link.get("run_id", "")) for link in links]

    def _look_up(self, links: Sequence[Link]) -> Mapping[str, str]:
        if not self._failure:
            try:
                if not external_uri(self._home):
                    return self._embedded
                return {run.info.run_id: run.info.status for run in _search(self._client, links)}
            except Exception as error:
                self._failure = str(error) if isinstance(error, InputError) else describe(error)
        raise InputError(self._failure)

    @cached_property
    def _store(self) -> str:
        return existing_store_name(self._home)

    @cached_property
    def _embedded(self) -> dict[str, str]:
        return embedded.read_statuses(self._home)

    @cached_property
    def _client(self) -> "MlflowClient":
        return open_client(self._home)


def title_of(run: RunInfo) -> str:
    """MLflow's table shows only the start of a name, so a child's own part goes first."""
    if not run.parent:
        return run.name
    return f"{run.name.removeprefix(f'{run.parent.name} ')} ({run.parent.name})"


def set_tags(client: "MlflowClient", run_id: str, tags: Mapping[str, str]) -> None:
    from mlflow.entities import RunTag

    client.log_batch(run_id, tags=[RunTag(*item) for item in tags.items()], synchronous=True)


def _with_top_name(run: RunInfo, present: str, other: str) -> RunInfo:
    """`run` as it would be if its top-level run were called `other`."""
    parent = run.parent and _with_top_name(run.parent, present, other)
    return replace(run, name=other + run.name.removeprefix(present), parent=parent)


def _search(client: "MlflowClient", links: Sequence[Link]) -> Iterator["Run"]:
    for first in range(0, len(links), _IDS_AT_ONCE):
        batch = links[first : first + _IDS_AT_ONCE]
        experiments = list({link["experiment_id"] for link in batch})
        condition = f"attributes.run_id IN ({', '.join(repr(link['run_id']) for link in batch)})"
        yield from search_all(client, experiments, condition, with_deleted=True)
