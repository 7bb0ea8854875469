from typing import Any

import click

from rltrack.cli.command import Command, Count, Output, resumable
from rltrack.cli.completion import RUN
from rltrack.cli.flags import stored_code_flag, trust_flag


@click.command(cls=Command)
@click.argument("name", type=RUN)
@click.option("--steps", type=Count(), metavar="TOTAL", help="Extend a run to this many steps.")
@click.option("--trials", type=Count(), metavar="TOTAL", help="Extend a study to this many trials.")
@click.option("--budget", type=Count(), metavar="TOTAL", help="Extend a study to this many runs.")
@click.option("--space", metavar="KEY=RANGE", multiple=True, help="Change or add a study's range.")
@click.option(
    "--try", "tries", metavar="KEY=VALUE,...", multiple=True, help="A config for a study to try."
)
@click.option("--workers", type=Count(), metavar="N", help="A study's or sweep's processes.")
@click.option("--scheduler", metavar="ADDRESS", help="Their Dask cluster this time, or none.")
@click.option("--storage", metavar="URL", help="A study's database, with a new password.")
@stored_code_flag
@trust_flag
def resume(name: str, **changes: Any) -> Output:
    """Continue a run, a study or a sweep from where it stopped; or extend it."""
    from rltrack import api
    from rltrack.cli.summaries import summarize

    resumable(name)
    return summarize(api.resume(name, **changes), judge=True)
