"""`ui`."""

import sys

import click

from rltrack.cli.command import Command, Output, show
from rltrack.cli.completion import RUN

_WHAT = {"url": "The runs are", "trials_url": "Its trials, best first, are"}


@click.command(cls=Command)
@click.argument("name", type=RUN, required=False)
@click.option("--port", type=click.IntRange(1, 65535), metavar="N", help="5000, if that is free.")
@click.option("--open/--no-open", "opens", default=None, help="Open a browser; on a terminal, yes.")
def ui(name: str | None, port: int | None, opens: bool | None) -> Output | None:
    """Browse the runs in MLflow's UI, served on this machine only."""
    from rltrack.manage.ui import serve_ui

    def on_start() -> None:
        click.echo("Starting MLflow's UI...", err=True)

    def on_ready(links: dict[str, str]) -> None:
        as_json = click.get_current_context().meta["json"]
        show(_output(links, "Press Ctrl-C to stop."), as_json=as_json)
        if opens or (opens is None and sys.stderr.isatty()):
            click.launch(links["url"])

    elsewhere = serve_ui(name, port, on_start=on_start, on_ready=on_ready)
    return _output(elsewhere) if elsewhere else None


def _output(links: dict[str, str], *more: str) -> Output:
    return Output(links, [*(f"{_WHAT[key]} at {url}" for key, url in links.items()), *more])
