"""Reading a run from MLflow alone, on a machine that does not have its folder."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self

from pydantic import ValidationError

from rltrack.core.episode import SUCCESS
from rltrack.core.logger import RunInfo
from rltrack.core.tags import Tag
from rltrack.errors import InputError, RunFailedError, describe
from rltrack.integrations.mlflow.reserved_tags import DESCRIPTION, PARENT
from rltrack.integrations.mlflow.store import read_link, search_all
from rltrack.redaction import redact
from rltrack.storage.record import RunRecord, uids_of
from rltrack.storage.summary import Summary

if TYPE_CHECKING:
    import pandas as pd
    from mlflow import MlflowClient
    from mlflow.entities import Run

RUN_ID = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True, kw_only=True)
class MlflowRecord(RunRecord):
    """Its folder is temporary, and holds only the files that have been asked for."""

    is_local = False
    client: "MlflowClient"
    run: "Run"

    @property
    def run_id(self) -> str:
        return self.run.info.run_id

    def children(self, *, with_deleted: bool = False) -> list[Self]:
        belongs = f"tags.`{PARENT}` = '{self.run_id}'"
        runs = _search(self.client, belongs, self.run.info.experiment_id, with_deleted=with_deleted)
        active = {
            run.data.tags.get(Tag.UID) for run in runs if run.info.lifecycle_stage == "active"
        }
        runs = [  # without those that a copy has replaced
            run
            for run in runs
            if run.info.lifecycle_stage == "active" or run.data.tags.get(Tag.UID) not in active
        ]
        runs.sort(key=lambda run: run.info.start_time)
        # Seeds may start within one millisecond.
        return sorted((self.of(self.client, run) for run in runs), key=lambda one: one.seed or 0)

    def seeds(self) -> list[Self]:
        if self.info.kind == "sweep":
            return [seed for cell in self.children() for seed in cell.seeds()]
        if self.info.kind != "study":
            return [self] if self.info.kind == "seed" else self.children()
        for child in self.children(with_deleted=True):  # a study's result stands, as in its folder
            if self.info.tags.get(Tag.REPRESENTATIVE) in uids_of(child.info):
                return child.children(with_deleted=True)
        raise InputError(f"The study {self.info.name!r} has no winner in MLflow yet.")

    def metrics(self) -> dict[str, "pd.Series"]:
        return {key: self.metric(key) for key in self.run.data.metrics}

    def metric(self, key: str) -> "pd.Series":
        import pandas as pd

        with _asking(self.client):
            history = self.client.get_metric_history(self.run_id, key)
        values = pd.Series({point.step: point.value for point in history}, dtype=float).sort_index()
        is_infinite = values.abs() == sys.float_info.max  # as MLflow's database stores it
        return values.mask(is_infinite, values * float("inf"))

    def file(self, name: str) -> Path | None:
        path = self.info.folder / name
        if not path.exists():
            client, run_id = self.client, self.run_id
            with _asking(self.client):
                listed = client.list_artifacts(run_id, name.rpartition("/")[0] or None)
                if name in (artifact.path for artifact in listed):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with TemporaryDirectory(dir=self.info.folder) as draft:
                        arrived = client.download_artifacts(run_id, name, draft)
                        Path(arrived).replace(path)
        return path if path.is_file() else None

    @classmethod
    def of(cls, client: "MlflowClient", run: "Run") -> Self:
        tags: dict[str, Any] = run.data.tags
        params = {key: _typed(text) for key, text in run.data.params.items()}
        if Tag.TOTAL_STEPS in tags:  # a server keeps the param from before an extension
            params["steps"] = int(tags[Tag.TOTAL_STEPS])
        downloads = Path(_downloads().name)
        info = RunInfo(
            uid=tags.get(Tag.UID, ""),
            name=run.info.run_name or run.info.run_id,
            kind=tags.get(Tag.KIND, "seed"),
            experiment=run.info.experiment_id,
            description=tags.get(DESCRIPTION, ""),
            start_time=run.info.start_time / 1000,
            params=params,
            tags=tags,
            folder=downloads / run.info.run_id,
            home=downloads,
            parent=None,
        )
        error = tags.get(Tag.ERROR) or None
        record = cls(info, run.info.status, error, Summary(), client=client, run=run)
        return replace(record, summary=record._read_summary())

    def _read_summary(self) -> Summary:
        """A seed that has ended has it in a tag. Of any other, the metrics and tags show a part."""
        tags, metrics = self.info.tags, self.run.data.metrics
        with suppress(ValidationError):
            return Summary.model_validate(_typed(tags.get(Tag.SUMMARY, "")))
        facts: dict[str, Any] = {
            key: metrics.get(f"test/{key}") for key in ("final_return", "best_return")
        }
        facts["success_rate"] = metrics.get(f"test/{SUCCESS}")
        if step := tags.get(Tag.SOLVED_STEP):
            facts["solved"] = {"episode": int(tags[Tag.SOLVED_EPISODE]), "step": int(step)}
        if self.info.kind == "seed" and self.is_finished and "test/final_return" in metrics:
            facts["steps"] = int(self.metric("test/final_return").index[-1])
            if facts["steps"] < int(tags.get(Tag.TOTAL_STEPS, 0)):
                facts["stop_reason"] = "It ended before its last step."
        return Summary(**facts)


def find_in_mlflow(client: "MlflowClient", name_or_id: str) -> MlflowRecord | None:
    if RUN_ID.fullmatch(name_or_id):
        found = _search(client, f"attributes.run_id = '{name_or_id}'")
    elif "'" in name_or_id:  # no name holds one
        found = []
    else:
        found = _named(client, name_or_id)
    if len(found) > 1:
        ids = ", ".join(run.info.run_id for run in found)
        raise InputError(f"MLflow has several runs called {name_or_id!r}. Give one id: {ids}.")
    return MlflowRecord.of(client, found[0]) if found else None


def run_id_of(run: RunRecord) -> str | None:
    """Its id in the MLflow store in use. None until it has arrived there."""
    if isinstance(run, MlflowRecord):
        return run.run_id
    return None if run.is_copy else read_link(run.folder, run.info.home).get("run_id")


def _named(client: "MlflowClient", name: str) -> list["Run"]:
    """The top-level runs with that title; or else those that had it until the UI renamed them."""
    for field in ("attributes.run_name", f"tags.`{Tag.NAME}`"):
        runs = _search(client, f"{field} = '{name}'")
        if found := [
            one for one in runs if Tag.NAME in one.data.tags and PARENT not in one.data.tags
        ]:
            return found
    return []


def _search(
    client: "MlflowClient",
    condition: str,
    experiment_id: str | None = None,
    *,
    with_deleted: bool = False,
) -> list["Run"]:
    with _asking(client):
        ids = [experiment_id] if experiment_id else _experiment_ids(client)
        return search_all(client, ids, condition, with_deleted=with_deleted)


def _experiment_ids(client: "MlflowClient") -> list[str]:
    return [one.experiment_id for one in client.search_experiments(max_results=50_000)]


@contextmanager
def _asking(client: "MlflowClient") -> Iterator[None]:
    from mlflow.exceptions import MlflowException

    try:
        yield
    except MlflowException as error:
        place = redact(client.tracking_uri)
        raise RunFailedError(
            f"Cannot read from MLflow ({place}). {describe(error):.200}"
        ) from error


def _typed(text: str) -> Any:
    """MLflow keeps params as text."""
    try:
        return json.loads(text)
    except ValueError:
        return text


@cache
def _downloads() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="rltrack-")
