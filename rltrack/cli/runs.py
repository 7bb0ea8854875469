"""`runs` and `diff`. The columns of `runs` are in manage/listing.py."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from rltrack.cli.command import Command, Count, Output
from rltrack.cli.completion import RUN, component
from rltrack.storage.home import Home, is_glob, quote
from rltrack.text import CUT_NOTE, cell, param

if TYPE_CHECKING:
    from rltrack.analysis.results import Result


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
    from rltrack.manage.listing import find_runs

    home = Home()
    if name and not is_glob(name) and not any(query.values()):
        return _show_run(read_result(name, home))
    return _list_runs(find_runs(home, name, **query), home, query["sort"])


def _list_runs(entries: Sequence[dict[str, Any]], home: Home, sort: str | None) -> Output:
    from rltrack.cli.tables import plain_table
    from rltrack.manage.listing import listing_table

    if not entries and home.names():
        return Output({"runs": []}, ["No run matches."], ["rltrack runs"])
    if not entries:
        lines = [f"There are no runs in {home.path}."]
        return Output({"runs": []}, lines, ["rltrack train dqn CartPole-v1"])
    table = plain_table(*listing_table(entries, sort))
    next_command = f"rltrack runs {quote(entries[0 if sort else -1]['name'])}"
    notes = ["", CUT_NOTE] if any(entry["is_cut"] for entry in entries) else []
    return Output({"runs": entries}, [table, *notes], [next_command])


def _show_run(result: "Result") -> Output:
    from rltrack.cli.summaries import summarize

    summary = summarize(result)
    data, lines = summary.data, list(summary.lines)
    labels = {"Tags": ", ".join(data["tags"]), "Note": data["note"]}
    lines[1:1] = [f"{label}: {text}" for label, text in labels.items() if text]
    if (config := result.folder / "config.yaml").exists():
        lines += ["", f"Config ({config}):", config.read_text(encoding="utf-8").rstrip()]
    elif data["params"]:
        lines += ["", *(f"{cell(key)}: {param(value)}" for key, value in data["params"].items())]
    return replace(summary, lines=lines)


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
