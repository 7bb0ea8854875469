"""Views of MLflow's table of runs. They are saved in the experiment, as its Share button does."""

import json
from typing import TYPE_CHECKING, Any

from rltrack.plugin.episode import CUT
from rltrack.store.mlflow_replace import PARENT

if TYPE_CHECKING:
    from mlflow import MlflowClient

_RUNS_ON_A_PAGE = 100


def page(experiment_id: str | None, rest: str = "", view: str | None = None) -> str:
    """The part of a link from its # on."""
    place = f"/{experiment_id}/runs{rest and f'/{rest}'}" if experiment_id else ""
    # Without the workflow type, the UI opens on an empty page for generative AI.
    query = "workflowType=machine_learning" + (f"&viewStateShareKey={view}" if view else "")
    return f"#/experiments{place}?{query}"


def save_runs_view(client: "MlflowClient", experiment_id: str) -> str:
    """Top-level runs with their scores. Returns its page."""
    # Without a filter their children unfold under them, but also fill the first page.
    is_crowded = (
        len(client.search_runs([experiment_id], max_results=_RUNS_ON_A_PAGE)) == _RUNS_ON_A_PAGE
    )
    columns = ["attributes.`Models`", "metrics.`score`", "params.`agent.name`", "params.`steps`"]
    cut = f"tags.`rltrack.{CUT}`"
    if client.search_runs([experiment_id], f"{cut} = 'true'", max_results=1):
        columns.append(cut)
    view = {"searchFilter": f"tags.`{PARENT}` IS NULL" if is_crowded else ""}
    return _save(client, experiment_id, "rltrack", view, columns)


def save_trials_view(
    client: "MlflowClient", study_id: str, *, minimize: bool, first: str | None
) -> str:
    """A study's trials alone, the winner first, with what was searched. Returns its page.

    `first` is the winner's folder. A study that has yet to rank its trials has none.
    """
    study = client.get_run(study_id)
    ranges = [key for key in study.data.params if key.startswith("tune.space.")]
    keys = [key.removeprefix("tune.space.") for key in ranges]
    is_trial = not first or first.startswith("trial-")
    which = "tags.`rltrack.kind` = 'trial'" if is_trial else "tags.`rltrack.state` LIKE '%'"
    view = {
        "searchFilter": f"tags.`{PARENT}` = '{study_id}' AND {which}",
        "orderByKey": "metrics.`rank`" if first else "metrics.`objective`",
        "orderByAsc": bool(first) or minimize,
    }
    scores = ["metrics.`rank`", "metrics.`objective`", "metrics.`race/score`"]
    columns = [*scores, *(f"params.`{key}`" for key in keys), "tags.`rltrack.state`"]
    return _save(client, study.info.experiment_id, f"rltrack-{study_id}", view, columns)


def _save(
    client: "MlflowClient", experiment_id: str, key: str, view: dict[str, Any], columns: list[str]
) -> str:
    state = json.dumps(view | {"selectedColumns": columns})
    client.set_experiment_tag(experiment_id, f"mlflow.sharedViewState.{key}", state)
    return page(experiment_id, view=key)
