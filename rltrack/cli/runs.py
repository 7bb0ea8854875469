"""`runs` and `diff`."""

from typing import Any

import click

from rltrack.cli.command import Command, Count, Output
from rltrack.cli.completion import RUN, component
from rltrack.storage.home import Home, is_glob
from rltrack.text import param


@click.command(cls=Command)
@click.argument("name", type=RUN, required=False, metavar="[NAME|GLOB]")
@click.option("--env", metavar="ENV", help="Only those on this env.")
@click.option("--agent", type=component("agent"), metavar="AGENT", help="Only those of this agent.")
@click.option("--tag", metavar="TAG", multiple=True, help="Only those with this tag.")
@click.option(
    "--where",
    metavar="CONDITION",
    multiple=True,
    help="Such as 'agent.lr<0.01' or 'started>=2026-03-14'.",
)
@click.option("--sort", metavar="KEY", help="score, a param or a metric; min:KEY or max:KEY.")
@click.option("--limit", type=Count(), metavar="N", help="The first N if sorted, else the latest.")
def runs(name: str | None, **query: Any) -> Output:
    """List the runs and studies, or show one of them."""
    from rltrack.analysis.results import read_result
    from rltrack.cli.listing import list_runs, show_run
    from rltrack.manage.listing import find_runs

    home = Home()
    if name and not is_glob(name) and not any(query.values()):
        return show_run(read_result(name, home))
    return list_runs(find_runs(home, name, **query), home, query["sort"])


@click.command(cls=Command)
@click.argument("a", type=RUN)
@click.argument("b", type=RUN)
def diff(a: str, b: str) -> Output:
    """Show how two runs differ in config, code and versions."""
    from rltrack.cli.tables import table
    from rltrack.manage import diff as differing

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
