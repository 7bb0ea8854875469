from typing import Any

import click

from rltrack.cli.command import Command, Count, Output
from rltrack.cli.completion import RUN, component
from rltrack.store.home import Home, is_glob


@click.command(cls=Command)
@click.argument("name", type=RUN, required=False, metavar="[NAME|GLOB]")
@click.option("--env", metavar="ENV", help="Only those on this env.")
@click.option("--agent", type=component("agent"), metavar="AGENT", help="Only those of this agent.")
@click.option("--tag", metavar="TAG", multiple=True, help="Only those with this tag.")
@click.option(
    "--where",
    metavar="CONDITION",
    multiple=True,
    help="Such as 'agent.lr<0.01' or 'started>=2026-03-14'.",
)
@click.option("--sort", metavar="KEY", help="score, a param or a metric; min:KEY or max:KEY.")
@click.option("--limit", type=Count(), metavar="N", help="The first N if sorted, else the latest.")
def runs(name: str | None, **query: Any) -> Output:
    """List the runs and studies, or show one of them."""
    from rltrack.analysis.results import read_result
    from rltrack.cli.listing import list_runs, show_run
    from rltrack.notebook.finding import find_runs

    home = Home()
    if name and not is_glob(name) and not any(query.values()):
        return show_run(read_result(name, home))
    return list_runs(find_runs(home, name, **query), home, query["sort"])
