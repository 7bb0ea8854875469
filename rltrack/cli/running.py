"""`watch` and `stop`, for work that runs in another process."""

import time
from contextlib import suppress
from typing import Any, TextIO

import click

from rltrack.cli.command import Command, Output
from rltrack.cli.completion import RUN
from rltrack.storage.home import Home, quote

_SECONDS_BETWEEN_FRAMES = 1


@click.command(cls=Command)
@click.argument("name", type=RUN, required=False)
def watch(name: str | None) -> Output:
    """Follow all that is running, or one run, sweep or study. It only reads.

    It is live on a terminal, until Ctrl-C or the end of NAME. With --json or a pipe, it prints
    one snapshot.
    """
    from rltrack.cli.watch_view import draw
    from rltrack.manage.watch import snapshot

    home, meta = Home(), click.get_current_context().meta
    entries = snapshot(home, name)
    if meta["stdout"].isatty() and not meta["json"]:
        entries = _follow(home, name, entries, meta["stdout"])
    view = draw(entries) if entries else f"Nothing is running in {home.path}."
    following = [f"rltrack runs {quote(name)}"] if name and not entries[0]["process"] else []
    return Output({"runs": entries}, [view], following)


def _follow(
    home: Home, name: str | None, entries: list[dict[str, Any]], terminal: TextIO
) -> list[dict[str, Any]]:
    """Returns the last snapshot. What ends meanwhile stays in view."""
    from rich.console import Console
    from rich.live import Live

    from rltrack.cli.watch_view import fitted
    from rltrack.manage.watch import snapshot

    console = Console(file=terminal, markup=False, highlight=False, emoji=False)
    idle, began = "Nothing is running yet. Ctrl-C ends this.", time.process_time()
    with (
        suppress(KeyboardInterrupt),
        Live(console=console, screen=True, auto_refresh=False) as live,
    ):
        while not name or entries[0]["process"]:
            live.update(fitted(entries, console) if entries else idle, refresh=True)
            # At most a tenth of a core, since a login node is shared.
            time.sleep(max(_SECONDS_BETWEEN_FRAMES, 10 * (time.process_time() - began)))
            began = time.process_time()
            entries = snapshot(home, name, also={one["name"] for one in entries})
    return entries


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
