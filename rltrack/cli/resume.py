from typing import Any

import click

from rltrack.cli.command import Command, Count, Output, resumable
from rltrack.cli.completion import RUN


@click.command(cls=Command)
@click.argument("name", type=RUN)
@click.option("--steps", type=Count(), metavar="TOTAL", help="Extend a run to this many steps.")
@click.option("--trials", type=Count(), metavar="TOTAL", help="Extend a study to this many trials.")
@click.option("--workers", type=Count(), metavar="N", help="A study's processes, this time.")
@click.option("--scheduler", metavar="ADDRESS", help="A study's Dask cluster this time, or none.")
@click.option("--storage", metavar="URL", help="A study's database, with a new password.")
def resume(name: str, **changes: Any) -> Output:
    """Continue a run or a study from where it stopped, or extend one that has finished."""
    from rltrack import api
    from rltrack.cli.summaries import summarize

    resumable(name)
    return summarize(api.resume(name, **changes), judge=True)
