from typing import Any

import click

from rltrack.cli.command import Command, Count, Output, resumable
from rltrack.cli.flags import shared_flags, with_flags
from rltrack.media.text import count
from rltrack.store.home import Home


@click.command(cls=Command)
@shared_flags
@click.option(
    "--vary", metavar="KEY=VALUES", multiple=True, help="Such as 'agent.lr=choice(1e-3, 3e-4)'."
)
@click.option("--workers", type=Count(), metavar="N", help="Processes. By default one a core.")
@click.option("--together", metavar="N", help="Cells that a worker trains at once; 1 on a CPU.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the cells on a Dask cluster.")
def sweep(target: tuple[str, ...], vary: tuple[str, ...], dry_run: bool, **flags: Any) -> Output:
    """Train every agent on every env with every varied value, as one job that can be resumed.

    AGENT and ENV may be lists, as in `dqn,ppo CartPole-v1,Acrobot-v1`.
    """
    from rltrack.sweeping import launch
    from rltrack.sweeping.request import Request
    from rltrack.training.launch import given_name

    home, request = Home(), Request.of(target)
    own = {key: flags.pop(key) for key in ("workers", "together", "scheduler")}
    request.shared = with_flags(request.shared, flags)
    request.run_on(**own)
    request.vary(vary)
    made = launch.check_sweep(request, home)
    if dry_run:
        cells = [{"label": one.label, "config": one.config.as_data()} for one in made.cells]
        size = f"{count(len(cells), 'cell')} of {count(len(made.cells[0].config.seeds), 'seed')}:"
        return Output({"cells": cells}, [size, *(f"  {one.label}" for one in made.cells)])
    name = launch.create_sweep(made, given_name(request.shared), home)
    resumable(name)
    launch.continue_sweep(name, home)
    from rltrack.analysis.results import read_result
    from rltrack.cli.summaries import summarize

    return summarize(read_result(name, home), judge=True)
