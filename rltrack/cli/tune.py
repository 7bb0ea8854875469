from typing import Any

import click

from rltrack.cli.command import Command, Output, resumable
from rltrack.cli.flags import dry_run_output, shared_flags, with_flags
from rltrack.store.home import Home


@click.command(cls=Command)
@shared_flags
@click.option("--trials", metavar="N", help="The total number of trials.")
@click.option(
    "--space", metavar="KEY=RANGE", multiple=True, help="Such as 'agent.lr=log(1e-4, 1e-2)'."
)
@click.option("--workers", metavar="N", help="Processes. By default one a GPU, or one a core.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the trials on a Dask cluster.")
@click.option("--storage", metavar="URL", help="Optuna's database, in place of optuna.db.")
def tune(target: tuple[str, ...], dry_run: bool, **flags: Any) -> Output:
    """Search for the best options in an Optuna study, then confirm the winner on fresh seeds."""
    from rltrack.analysis.results import read_result
    from rltrack.cli.summaries import summarize
    from rltrack.config.settings import from_arguments
    from rltrack.training.launch import given_name
    from rltrack.tuning import launch

    home = Home()
    settings = with_flags(from_arguments(target), flags)
    definition = launch.check_study(settings, home)
    if dry_run:
        return dry_run_output(definition.as_data())
    name = launch.create_study(definition, given_name(settings), home)
    resumable(name)
    launch.continue_study(name, home)
    return summarize(read_result(name, home), judge=True)
