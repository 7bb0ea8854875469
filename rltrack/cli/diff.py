from typing import Any

import click

from rltrack.cli.command import Command, Output
from rltrack.cli.completion import RUN
from rltrack.media.text import param


@click.command(cls=Command)
@click.argument("a", type=RUN)
@click.argument("b", type=RUN)
def diff(a: str, b: str) -> Output:
    """Show how two runs differ in config, code and versions."""
    from rltrack.cli.tables import table
    from rltrack.notebook import differing

    data = differing.diff(a, b)
    lines: list[Any] = []
    for section in ("config", "versions"):
        rows = [[key, *map(param, both.values())] for key, both in data[section].items()]
        lines += [table([section, a, b], rows), ""] if rows else []
    lines += [f"{patch}\n" for patch in data["code"].values()]
    compared = ["config", "versions", *([] if data["warnings"] else ["code"])]
    if same := [section for section in compared if not data[section]]:
        lines.append(f"No difference in {' or '.join(same)}.")
    return Output(data, [*lines, *data["warnings"]])
