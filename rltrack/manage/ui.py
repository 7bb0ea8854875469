"""`ui`: bringing MLflow up to date with a home, and serving its pages."""

import logging
import re
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeAlias

from rltrack.analysis.trials import is_minimized
from rltrack.errors import InputError, RunFailedError, describe
from rltrack.integrations.mlflow import ui as mlflow_ui
from rltrack.integrations.mlflow.store import external_uri, read_link, store_uri
from rltrack.storage.home import Home
from rltrack.storage.record import RunRecord
from rltrack.system import interrupts
from rltrack.tracking.backfill import backfill

Links: TypeAlias = dict[str, str]
"""The `url` of the runs, and for a study also the `trials_url`."""


def serve_ui(
    name: str | None,
    port: int | None,
    *,
    on_start: Callable[[], object],
    on_ready: Callable[[Links], object],
) -> Links | None:
    """Serve the UI until Ctrl-C. If the user has a server, return the links to that instead."""
    home = Home()
    if not (names := [home.find(name).name] if name else home.names()):
        raise InputError(f"There are no runs in {home.path}. Try `rltrack train dqn CartPole-v1`.")
    for one, outcome in backfill(names, home).items():  # or a dead run would show as running
        for problem in outcome.problems:
            logging.getLogger("rltrack").warning("Warning: %s: %s", one, problem)
    pages = cache(lambda: _pages(home.path / "runs" / names[-1], home, is_named=bool(name)))

    def links(base: str) -> Links:
        return {key: f"{base.rstrip('/')}/{page}" for key, page in pages().items()}

    if (server_uri := external_uri(home.path)) and server_uri.startswith("http"):
        if port:
            raise InputError("MLFLOW_TRACKING_URI names a server, so there is none to start.")
        return links(re.sub(r"//.*@", "//", server_uri))

    port = mlflow_ui.choose_port(port)
    on_start()
    if hasattr(signal, "SIGHUP"):  # closing the terminal stops the server too
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        interrupts.deferred(),
        interrupts.immediate(),
        mlflow_ui.serve(store_uri(home.path), port, home.path, meanwhile=pages) as server,
    ):
        on_ready(links(f"http://{mlflow_ui.HOST}:{port}"))
        server.wait()
        raise RunFailedError(f"MLflow's server has stopped. See {home.path / 'ui.log'}.")
    return None


def _pages(folder: Path, home: Home, *, is_named: bool) -> dict[str, str]:
    """Of the run in `folder` if the user named it, or else of all in its experiment."""
    if not (ids := read_link(folder, home.path)):
        return {"url": mlflow_ui.page(None)}
    pages = {"url": mlflow_ui.page(ids["experiment_id"], ids["run_id"] if is_named else "")}
    try:
        if not is_named:
            pages["url"] = mlflow_ui.save_runs_view(home.path, ids["experiment_id"])
        elif (run := RunRecord.read(folder)).info.kind == "study":
            minimize = is_minimized(run)
            first = run.summary.first_in_rank
            pages["trials_url"] = mlflow_ui.save_trials_view(
                home.path, ids["run_id"], minimize=minimize, first=first
            )
    except Exception as error:  # the server is down, or lets this user only read
        logging.getLogger("rltrack").warning(
            "Warning: the view with the scores could not be saved. %.200s", describe(error)
        )
    return pages
