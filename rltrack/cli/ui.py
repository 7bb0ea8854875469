"""`ui`."""

import logging
import re
import signal
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import click

from rltrack.cli.command import Command, Output, show
from rltrack.cli.completion import RUN
from rltrack.errors import InputError, RunFailedError, describe
from rltrack.storage.home import Home
from rltrack.system import interrupts

_WHAT = {"url": "The runs are", "trials_url": "Its trials, best first, are"}


@click.command(cls=Command)
@click.argument("name", type=RUN, required=False)
@click.option("--port", type=click.IntRange(1, 65535), metavar="N", help="5000, if that is free.")
@click.option("--open/--no-open", "opens", default=None, help="Open a browser; on a terminal, yes.")
def ui(name: str | None, port: int | None, opens: bool | None) -> Output | None:
    """Browse the runs in MLflow's UI, served on this machine only."""
    from rltrack.integrations.mlflow import ui as mlflow_ui
    from rltrack.integrations.mlflow.store import external_uri, store_uri
    from rltrack.tracking.backfill import backfill

    home = Home()
    if not (names := [home.find(name).name] if name else home.names()):
        raise InputError(f"There are no runs in {home.path}. Try `rltrack train dqn CartPole-v1`.")
    for one, outcome in backfill(names, home).items():  # or a dead run would show as running
        for problem in outcome.problems:
            logging.getLogger("rltrack").warning("Warning: %s: %s", one, problem)
    pages = cache(lambda: _pages(home.path / "runs" / names[-1], home, is_named=bool(name)))

    def links(base: str, *more: str) -> Output:
        urls = {key: f"{base.rstrip('/')}/{page}" for key, page in pages().items()}
        return Output(urls, [*(f"{_WHAT[key]} at {url}" for key, url in urls.items()), *more])

    if (server_uri := external_uri(home.path)) and server_uri.startswith("http"):
        if port:
            raise InputError("MLFLOW_TRACKING_URI names a server, so there is none to start.")
        return links(re.sub(r"//.*@", "//", server_uri))

    port = mlflow_ui.choose_port(port)
    base = f"http://{mlflow_ui.HOST}:{port}"
    click.echo("Starting MLflow's UI...", err=True)
    if hasattr(signal, "SIGHUP"):  # closing the terminal stops the server too
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        interrupts.deferred(),
        interrupts.immediate(),
        mlflow_ui.serve(store_uri(home.path), port, home.path, meanwhile=pages) as server,
    ):
        show(links(base, "Press Ctrl-C to stop."), as_json=click.get_current_context().meta["json"])
        if opens or (opens is None and sys.stderr.isatty()):
            click.launch(f"{base}/{pages()['url']}")
        server.wait()
        raise RunFailedError(f"MLflow's server has stopped. See {home.path / 'ui.log'}.")
    return None


def _pages(folder: Path, home: Home, *, is_named: bool) -> dict[str, str]:
    """Of the run in `folder` if the user named it, or else of all in its experiment."""
    from rltrack.analysis.trials import is_minimized
    from rltrack.integrations.mlflow.store import read_link
    from rltrack.integrations.mlflow.ui import page, save_runs_view, save_trials_view
    from rltrack.storage.record import RunRecord

    if not (ids := read_link(folder, home.path)):
        return {"url": page(None)}
    pages = {"url": page(ids["experiment_id"], ids["run_id"] if is_named else "")}
    try:
        if not is_named:
            pages["url"] = save_runs_view(home.path, ids["experiment_id"])
        elif (run := RunRecord.read(folder)).info.kind == "study":
            minimize = is_minimized(run)
            first = run.summary.first_in_rank
            pages["trials_url"] = save_trials_view(
                home.path, ids["run_id"], minimize=minimize, first=first
            )
    except Exception as error:  # the server is down, or lets this user only read
        logging.getLogger("rltrack").warning(
            "Warning: the view with the scores could not be saved. %.200s", describe(error)
        )
    return pages
