"""MLflow's UI: its server on loopback, links to its pages, and saved views of its table of runs."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rltrack.core.tags import Tag
from rltrack.errors import InputError, RunFailedError
from rltrack.integrations.mlflow.reserved_tags import PARENT, SAVED_VIEW_PREFIX
from rltrack.integrations.mlflow.store import MLFLOW_DEFAULTS, open_client
from rltrack.redaction import redact
from rltrack.system.windows import DEAF_TO_CTRL_C, kill_descendants

if TYPE_CHECKING:
    from mlflow import MlflowClient

HOST = "127.0.0.1"
_USUAL_PORT = 5000
_SECONDS_TO_START = 180
_RUNS_ON_A_PAGE = 100
_SERVER_DEFAULTS = {
    # None of this serves our runs. It is slow to start, or fetches from other hosts.
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_MODEL_CATALOG_URI": "",
}


def choose_port(asked: int | None) -> int:
    """The port that was asked for; else 5000, or any free one if that is taken."""
    for port in [asked] if asked else [_USUAL_PORT, 0]:
        with suppress(OSError), socket.create_server((HOST, port)) as probe:
            return probe.getsockname()[1]
    raise InputError(f"Port {asked} is in use or not allowed. Choose another with --port.")


@contextmanager
def serve(
    store_uri: str,
    port: int,
    folder: Path,
    *options: str,
    meanwhile: Callable[[], object] = lambda: None,
) -> Iterator[subprocess.Popen[bytes]]:
    """A server that answers by the time the block starts. Its log goes in `folder`.

    `meanwhile` is called while it starts, which takes seconds.
    """
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port)]
    environment = {**MLFLOW_DEFAULTS, **_SERVER_DEFAULTS, **os.environ}
    environment["MLFLOW_BACKEND_STORE_URI"] = store_uri  # not an argument: it may hold a password
    log_path = folder / "ui.log"
    with log_path.open("wb") as log:
        server = subprocess.Popen(
            [*command, "--workers", "1", *options],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            **DEAF_TO_CTRL_C,
        )
    try:
        meanwhile()
        deadline = time.monotonic() + _SECONDS_TO_START
        while not _is_healthy(port):
            if server.poll() is not None or time.monotonic() > deadline:
                log_tail = redact(log_path.read_text(errors="replace")[-1000:])
                raise RunFailedError(f"MLflow's server did not start.\n{log_tail}")
            time.sleep(0.25)
        yield server
    finally:
        _stop(server)


def page(experiment_id: str | None, rest: str = "", view: str | None = None) -> str:
    """The part of a link from its # on."""
    place = f"/{experiment_id}/runs{rest and f'/{rest}'}" if experiment_id else ""
    # Without the workflow type, the UI opens on an empty page for generative AI.
    query = "workflowType=machine_learning" + (f"&viewStateShareKey={view}" if view else "")
    return f"#/experiments{place}?{query}"


def save_runs_view(home: Path, experiment_id: str) -> str:
    """Top-level runs with their scores. Returns its page."""
    client = open_client(home)
    # Without a filter their children unfold under them, but also fill the first page.
    is_crowded = (
        len(client.search_runs([experiment_id], max_results=_RUNS_ON_A_PAGE)) == _RUNS_ON_A_PAGE
    )
    columns = ["attributes.`Models`", "metrics.`score`", "params.`agent.name`", "params.`steps`"]
    cut = f"tags.`{Tag.CUT_EPISODES}`"
    if client.search_runs([experiment_id], f"{cut} = 'true'", max_results=1):
        columns.append(cut)
    view = {"searchFilter": f"tags.`{PARENT}` IS NULL" if is_crowded else ""}
    return _save_view(client, experiment_id, "rltrack", view, columns)


def save_trials_view(home: Path, study_id: str, *, minimize: bool, first: str | None) -> str:
    """A study's trials alone, the winner first, with what was searched. Returns its page.

    `first` is the winner's folder. A study that has yet to rank its trials has none.
    """
    client = open_client(home)
    study = client.get_run(study_id)
    ranges = [key for key in study.data.params if key.startswith("tune.space.")]
    keys = [key.removeprefix("tune.space.") for key in ranges]
    is_trial = not first or first.startswith("trial-")
    which = f"tags.`{Tag.KIND}` = 'trial'" if is_trial else f"tags.`{Tag.STATE}` LIKE '%'"
    view = {
        "searchFilter": f"tags.`{PARENT}` = '{study_id}' AND {which}",
        "orderByKey": "metrics.`rank`" if first else "metrics.`objective`",
        "orderByAsc": bool(first) or minimize,
    }
    scores = ["metrics.`rank`", "metrics.`objective`", "metrics.`race/score`"]
    columns = [*scores, *(f"params.`{key}`" for key in keys), f"tags.`{Tag.STATE}`"]
    return _save_view(client, study.info.experiment_id, f"rltrack-{study_id}", view, columns)


def _save_view(
    client: "MlflowClient", experiment_id: str, key: str, view: dict[str, Any], columns: list[str]
) -> str:
    state = json.dumps(view | {"selectedColumns": columns})
    client.set_experiment_tag(experiment_id, SAVED_VIEW_PREFIX + key, state)
    return page(experiment_id, view=key)


def _is_healthy(port: int) -> bool:
    connection = HTTPConnection(HOST, port, timeout=2)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()


def _stop(server: subprocess.Popen[bytes]) -> None:
    if hasattr(os, "killpg"):  # the command starts the real server as its child
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
    else:
        kill_descendants(server.pid)
        server.terminate()
    server.wait()
