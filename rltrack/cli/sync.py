import click

from rltrack.cli.command import Command, Output
from rltrack.cli.completion import RUN
from rltrack.store.home import Home


@click.command(cls=Command)
@click.argument("name", type=RUN, required=False)
def sync(name: str | None) -> Output:
    """Send the loggers whatever they have missed, and close runs that have died.

    What was renamed, tagged or deleted in MLflow's UI is taken over. With a new
    MLFLOW_TRACKING_URI, this copies whole runs to that server.
    """
    from rltrack.notebook import syncing

    home = Home()
    outcomes = syncing.sync(name)
    data = {"runs": [{"name": one, "problems": own.problems} for one, own in outcomes.items()]}
    lines = [f"{one}: {'; '.join(own.problems) or own.state}" for one, own in outcomes.items()]
    has_failed = any(outcome.problems for outcome in outcomes.values())
    next_command = "rltrack sync" if has_failed else "rltrack ui"
    text = "\n".join(lines) or f"There are no runs in {home.path}."
    return Output(data, [text], [next_command], has_failed)
