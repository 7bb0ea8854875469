import logging
import re
import signal
import sys
from contextlib import suppress

import click

from rltrack import interrupts
from rltrack.cli.command import Command, Output, show
from rltrack.cli.completion import RUN
from rltrack.errors import InputError, RunFailedError
from rltrack.store.home import Home


@click.command(cls=Command)
@click.argument("name", type=RUN, required=False)
@click.option("--port", type=click.IntRange(1, 65535), metavar="N", help="5000, if that is free.")
@click.option("--open/--no-open", "opens", default=None, help="Open a browser; on a terminal, yes.")
def ui(name: str | None, port: int | None, opens: bool | None) -> Output | None:
    """Browse the runs in MLflow's UI, served on this machine only."""
    from rltrack.store import mlflow_ui
    from rltrack.store.mlflow_store import external_uri, read_link, store_uri
    from rltrack.tracking.sync import sync_runs

    home = Home()
    if not (names := [home.find(name).name] if name else home.names()):
        raise InputError(f"There are no runs in {home.path}. Try `rltrack train dqn CartPole-v1`.")
    for one, outcome in sync_runs(names, home).items():  # or a dead run would show as running
        for problem in outcome.problems:
            logging.getLogger("rltrack").warning("Warning: %s: %s", one, problem)
    ids = read_link(home.path / "runs" / names[-1], home.path)

    def link(base: str) -> str:
        return mlflow_ui.link(base, ids.get("experiment_id"), ids.get("run_id") if name else None)

    if (server_uri := external_uri(home.path)) and server_uri.startswith("http"):
        if port:
            raise InputError("MLFLOW_TRACKING_URI names a server, so there is none to start.")
        url = link(re.sub(r"//.*@", "//", server_uri))
        return Output({"url": url}, [f"The runs are at {url}"])

    port = mlflow_ui.choose_port(port)
    url = link(f"http://{mlflow_ui.HOST}:{port}")
    click.echo("Starting MLflow's UI...", err=True)
    if hasattr(signal, "SIGHUP"):  # closing the terminal stops the server too
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        interrupts.deferred(),
        interrupts.immediate(),
        mlflow_ui.serve(store_uri(home.path), port, home.path) as server,
    ):
        lines = [f"The runs are at {url}", "Press Ctrl-C to stop."]
        show(Output({"url": url}, lines), as_json=click.get_current_context().meta["json"])
        if opens or (opens is None and sys.stderr.isatty()):
            click.launch(url)
        server.wait()
        raise RunFailedError(f"MLflow's server has stopped. See {home.path / 'ui.log'}.")
    return None
