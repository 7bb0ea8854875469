from typing import Any

import click

from rltrack.cli.command import Command, Count, Output
from rltrack.cli.completion import RUN
from rltrack.cli.flags import trust_flag
from rltrack.cli.tables import table


@click.command(cls=Command)
@click.argument("name", type=RUN, metavar="STUDY")
@click.option("--n-seeds", type=Count(), metavar="N", help="By default as many as its test had.")
@click.option("--workers", type=Count(), metavar="N", help="Processes.")
@click.option("--scheduler", metavar="ADDRESS", help="A Dask cluster, or none.")
@trust_flag
def ablate(name: str, **options: Any) -> Output:
    """Revert each of a winner's tuned values in turn, to see what it is worth."""
    from rltrack import api
    from rltrack.analysis.study_tables import ablation_table

    result = api.ablate(name, **options)
    effects = ablation_table(result)
    files = f"Wrote {result['figure']} and {result['report']}"
    return Output(result, [table(effects.headers, effects.rows), "", effects.caption, files])
