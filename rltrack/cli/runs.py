import click

from rltrack.cli.command import Command, Output
from rltrack.cli.completion import RUN
from rltrack.store.home import Home


@click.command(cls=Command)
@click.argument("name", type=RUN, required=False)
def runs(name: str | None) -> Output:
    """List the runs and studies, or show one of them."""
    from rltrack.analysis.results import read_result
    from rltrack.cli.listing import list_runs
    from rltrack.cli.summaries import summarize

    return summarize(read_result(name, Home())) if name else list_runs(Home())
