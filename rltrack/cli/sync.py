import click

from rltrack.cli.command import Command, Output
from rltrack.cli.completion import RUN
from rltrack.store.home import Home


@click.command(cls=Command)
@click.argument("name", type=RUN, required=False)
def sync(name: str | None) -> Output:
    """Send the loggers whatever they have missed, and close runs that have died.

    With a new MLFLOW_TRACKING_URI, this copies whole runs to that server.
    """
    from rltrack.tracking.sync import sync_run

    home = Home()
    problems = {one: sync_run(one, home) for one in ([name] if name else home.names())}
    data = {"runs": [{"name": one, "problems": own} for one, own in problems.items()]}
    lines = [f"{one}: {'; '.join(own) or 'up to date'}" for one, own in problems.items()]
    has_failed = any(problems.values())
    next_command = "rltrack sync" if has_failed else "rltrack ui"
    return Output(data, lines or [f"There are no runs in {home.path}."], [next_command], has_failed)
