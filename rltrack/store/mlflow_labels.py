"""What users can change of a run in MLflow's UI: its name, its tags, and whether it is deleted."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from rltrack.store.mlflow_embedded import select
from rltrack.store.mlflow_store import MlflowStore, external_uri
from rltrack.store.reader import NAME

if TYPE_CHECKING:
    from mlflow import MlflowClient

OWN_PREFIXES = ("rltrack.", "mlflow.")
"""Tags that begin otherwise are the user's."""

_NOTE, _DESCRIPTION, _TITLE = "rltrack.note", "mlflow.note.content", "mlflow.runName"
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


def show_name(client: "MlflowClient", run_id: str, name: str, title: str) -> None:
    _set_tags(client, run_id, {NAME: name, _TITLE: title})


def show_tags(client: "MlflowClient", shown: Shown, tags: Mapping[str, str]) -> None:
    _set_tags(client, shown.run_id, dict(tags.items() - shown.tags.items()))
    for key in shown.tags.keys() - tags.keys():
        client.delete_tag(shown.run_id, key)


def show_note(client: "MlflowClient", shown: Shown, note: str) -> None:
    """It heads the description, in place of the note before it."""
    description = client.get_run(shown.run_id).data.tags.get(_DESCRIPTION, "")
    description = _paragraph(note) + description.removeprefix(_paragraph(shown.note))
    _set_tags(client, shown.run_id, {_NOTE: note, _DESCRIPTION: description})


def _paragraph(note: str) -> str:
    """The UI reads a description as Markdown."""
    return note and re.sub(r"[\\`*\[\]<>#|~]|\b_|_\b", r"\\\g<0>", note) + "\n\n"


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
