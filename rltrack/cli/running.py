"""`watch` and `stop`, for work that runs in another process."""

import click

from rltrack.cli.command import Command, Output
from rltrack.cli.completion import RUN
from rltrack.storage.home import quote


@click.command(cls=Command)
@click.argument("name", type=RUN, metavar="NAME|STUDY/trial-N")
def stop(name: str) -> Output:
    """Stop a run, a sweep or a study at a checkpoint, or only one of its trials or cells."""
    from rltrack.manage import stop as stopping

    result = stopping.stop(name)
    top, _, part = result["name"].partition("/")
    what = "has stopped" if result["was_running"] else "was not running"
    following = [f"rltrack resume {quote(top)}"] if result["status"] == "KILLED" else []
    lines = [f"{result['name']} {what}. It is {result['status']}."]
    return Output(result, lines, [f"rltrack watch {quote(top)}"] if part else following)
