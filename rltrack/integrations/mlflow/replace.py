"""Leaving points out of a run on a server. MLflow's API deletes none, so the run is copied."""

import math
from collections.abc import Mapping
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

UID = "rltrack.uid"
PARENT = "mlflow.parentRunId"
_REPLACES = "rltrack.replaces"


def copy_without(client: "MlflowClient", run_id: str, steps: Mapping[str, int]) -> str | None:
    """The id of a copy that lacks each key's points from its step on; None if there are none.

    The copy takes over the run's children, and has whatever users have added to the run.
    """
    from mlflow.entities import Param, RunTag

    old = client.get_run(run_id)
    points = [point for key in old.data.metrics for point in client.get_metric_history(run_id, key)]
    kept = [point for point in points if point.step < steps.get(point.key, math.inf)]
    if len(kept) == len(points):
        return None
    copy = _draft_for(client, old)
    params = [Param(*item) for item in old.data.params.items()]
    client.log_batch(copy, kept, params, synchronous=True)
    if old.inputs and old.inputs.dataset_inputs:
        client.log_inputs(copy, old.inputs.dataset_inputs)
    if client.list_artifacts(run_id):
        with TemporaryDirectory() as folder:
            client.log_artifacts(copy, client.download_artifacts(run_id, "", folder))
    tags = [RunTag(*item) for item in old.data.tags.items() if item[0] != _REPLACES]
    client.log_batch(copy, tags=tags, synchronous=True)
    for child in search_all(client, [old.info.experiment_id], f"tags.`{PARENT}` = '{run_id}'"):
        client.set_tag(child.info.run_id, PARENT, copy, synchronous=True)
    return copy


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


def _draft_for(client: "MlflowClient", old: "Run") -> str:
    """The one that an outage has cut off, if there is one."""
    info = old.info
    drafts = client.search_runs([info.experiment_id], f"tags.`{_REPLACES}` = '{info.run_id}'")
    if drafts:
        return drafts[0].info.run_id
    tags = {_REPLACES: info.run_id}
    return client.create_run(info.experiment_id, info.start_time, tags, info.run_name).info.run_id
