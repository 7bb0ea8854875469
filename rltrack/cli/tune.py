from dataclasses import replace
from typing import Any

import click

from rltrack.cli.command import Command, Output, resumable
from rltrack.cli.flags import dry_run_output, shared_flags, with_flags
from rltrack.store.home import Home


@click.command(cls=Command)
@shared_flags
@click.option("--budget", metavar="RUNS", help="Whole runs of one seed to spend; 60 by default.")
@click.option("--trials", metavar="N", help="The total number of trials.")
@click.option(
    "--space", metavar="KEY=RANGE", multiple=True, help="Such as 'agent.lr=log(1e-4, 1e-2)'."
)
@click.option(
    "--try", "tries", metavar="KEY=VALUE,...", multiple=True, help="A config of your own to try."
)
@click.option("--workers", metavar="N", help="Processes. By default one a core, at most 4 a GPU.")
@click.option("--together", metavar="N", help="Trials that a worker trains at once; 1 on a CPU.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the trials on a Dask cluster.")
@click.option("--storage", metavar="URL", help="Optuna's database, in place of optuna.db.")
def tune(target: tuple[str, ...], dry_run: bool, **flags: Any) -> Output:
    """Race configs in an Optuna study, then test the winner on fresh seeds.

    ENV may be several, as in CartPole-v1,Acrobot-v1, to find one config for all.
    """
    from rltrack.analysis.results import read_result
    from rltrack.cli.summaries import summarize
    from rltrack.config.settings import from_arguments, from_values, merge
    from rltrack.training.launch import given_name
    from rltrack.tuning import launch
    from rltrack.tuning.cost import state_cost

    home = Home()
    settings = with_flags(from_arguments(target), flags)
    if flags["tries"]:
        tries = merge(one for one in settings if one.path[:2] == ("tune", "tries"))
        earlier = tries.get("tune", {}).get("tries", [])
        earlier = earlier if isinstance(earlier, list) else [earlier]
        settings += from_values({"tune.tries": [*earlier, *flags["tries"]]}, "--try")
    definition = launch.check_study(settings, home)
    if dry_run:
        output = dry_run_output(definition.as_data())
        if click.get_current_context().meta["json"]:  # whose output stays a config
            click.echo(state_cost(definition), err=True)
        return replace(output, lines=[*output.lines, f"# {state_cost(definition)}"])
    name = launch.create_study(definition, given_name(settings), home)
    resumable(name)
    launch.continue_study(name, home)
    return summarize(read_result(name, home), judge=True)
