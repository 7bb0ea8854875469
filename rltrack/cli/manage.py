"""`tag`, `note`, `rename`, `rm`, `restore`, `gc`, `pack`, `import` and `sync`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from rltrack.cli.analysis import returns_flag
from rltrack.cli.command import Command, Output
from rltrack.cli.completion import FILE, RUN
from rltrack.cli.flags import trust_flag
from rltrack.errors import InputError
from rltrack.escapes import printable
from rltrack.storage.home import Home, quote
from rltrack.text import cell, count


@click.command(cls=Command)
@click.argument("name", type=RUN)
@click.argument("tags", nargs=-1, required=True, metavar="TAG...")
@click.option("--remove", is_flag=True, help="Take them off.")
def tag(name: str, tags: tuple[str, ...], remove: bool) -> Output:
    """Tag a run with WORD or WORD=VALUE, here and in MLflow.

    NAME may be a part of a run, such as study/trial-3 or sweep/cell-0.
    """
    from rltrack.manage import labels

    now = labels.tag(name, *tags, remove=remove)
    lines = [f"{name} is tagged {', '.join(now)}." if now else f"{name} has no tags."]
    following = [f"rltrack runs --tag {quote(one.partition('=')[0])}" for one in now[-1:]]
    return Output({"name": name, "tags": now}, lines, following)


@click.command(cls=Command)
@click.argument("name", type=RUN)
@click.argument("text")
def note(name: str, text: str) -> Output:
    """Set a run's note, which heads its description in MLflow. An empty TEXT removes it."""
    from rltrack.manage import labels

    text = labels.note(name, text)
    lines = [f"{name}: {text}" if text else f"{name} has no note."]
    return Output({"name": name, "note": text}, lines, [f"rltrack runs {quote(name)}"])


@click.command(cls=Command)
@click.argument("old", type=RUN)
@click.argument("new")
def rename(old: str, new: str) -> Output:
    """Rename a run: here, in MLflow and in Optuna."""
    from rltrack.manage import labels

    new = labels.rename(old, new)
    return Output(
        {"old": old, "name": new}, [f"{old} is now {new}."], [f"rltrack runs {quote(new)}"]
    )


_yes_flag = click.option("-y", "--yes", is_flag=True, help="Do not ask.")
_WASTE = {
    "trash": "in the trash",
    "draft": "left by an import, a fork or a pack that was cut off",
    "code": "unpacked for --stored-code, and unpacked again when needed",
    "duplicates": "artifacts that are on disk twice",
    "state": "its resume state",
}


@click.command(cls=Command)
@click.argument("names", nargs=-1, required=True, type=RUN, metavar="NAME|GLOB...")
@_yes_flag
def rm(names: tuple[str, ...], yes: bool) -> Output:
    """Move runs to the trash: here, in MLflow and in Optuna."""
    from rltrack.manage import labels

    chosen = labels.removable(names, Home())
    if not (yes or _confirm(chosen, f"Move {count(len(chosen), 'run')} to the trash?")):
        raise InputError("Nothing was removed. Answer y, or add --yes.")
    removed = labels.rm(*chosen)
    following = [f"rltrack restore {quote(removed[-1])}", "rltrack gc"]
    return Output({"removed": removed}, [f"In the trash: {', '.join(removed)}."], following)


@click.command(cls=Command)
@click.argument("removed", metavar="NAME")
@click.option("--name", metavar="NEW", help="What to call it, if its name is taken.")
def restore(removed: str, name: str | None) -> Output:
    """Bring a run back from the trash."""
    from rltrack.manage import labels

    name = labels.restore(removed, name=name)
    return Output({"name": name}, [f"{name} is back."], [f"rltrack runs {quote(name)}"])


@click.command(cls=Command)
@click.option("--states", is_flag=True, help="Also drop what finished runs need to be extended.")
@_yes_flag
def gc(states: bool, yes: bool) -> Output:
    """Show what can be freed, ask, and empty the trash for good."""
    from rich.filesize import decimal

    from rltrack.manage.gc import collect, find_garbage

    garbage = find_garbage(Home(), states=states)

    def listing() -> list[str]:
        return [f"{one.name}: {decimal(one.size)}, {_WASTE[one.what]}" for one in garbage.items]

    def total() -> str:
        return decimal(garbage.as_json()["bytes"])

    if not garbage.items:
        frees, lines = False, ["There is nothing to free."]
    elif frees := yes or _confirm(listing(), f"Free {total()} for good?"):
        collect(garbage, Home())
        lines = [*(listing() if yes else []), f"Freed {total()}."]
    else:
        lines = ["Nothing was freed. Answer y, or add --yes."]
    lines += [f"Spared {name}. {reason}" for name, reason in garbage.spared.items()]
    return Output(garbage.as_json() | {"freed": frees}, lines)


def _confirm(lines: Sequence[str], question: str) -> bool:
    """With nobody to answer, the answer is no."""
    click.echo(printable("\n".join(lines)), err=True)
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        click.echo(err=True)
        return False


@click.command(cls=Command)
@click.argument("name", type=RUN)
@click.option("-o", "--output", type=FILE, metavar="OUT.zip", required=True, help="The archive.")
def pack(name: str, output: Path) -> Output:
    """Write a run or a study to one archive, which `import` opens in another home."""
    from rich.filesize import decimal

    from rltrack.manage import archives

    data = archives.pack(name, output)
    lines = [f"Wrote {output} ({decimal(data['bytes'])})."]
    if data["source_files"]:
        lines.append("It includes these source files. Check them for secrets before you share it:")
        lines += [f"  {cell(file)}" for file in data["source_files"]]
    lines.append("Data files are not included, nor are the uncommitted diff and secrets.json.")
    return Output(data, lines, [f"rltrack import {quote(output.name)}"])


@click.command("import", cls=Command)
@click.argument("paths", nargs=-1, required=True, type=FILE, metavar="PATH...")
@click.option("--name", metavar="NAME", help="What to call it. An archive has a name already.")
@click.option("--env", metavar="ID", help="The env, in place of what the files say.")
@click.option("--experiment", metavar="NAME", help="MLflow's; by default the env's id.")
@returns_flag
@click.option(
    "--max-gb",
    type=click.FloatRange(0, min_open=True),
    metavar="N",
    help="The most that an archive may unpack to; 10 by default.",
)
@trust_flag
def import_(paths: tuple[Path, ...], **options: Any) -> Output:
    """Open an archive from `pack`, or add other tools' logs as a run.

    It reads TensorBoard's event files, monitor files, progress.csv, progress.txt and
    evaluations.npz. The files in one folder are one run. A tree of such folders is several runs,
    which are plotted and compared as seeds.
    """
    from rltrack.manage import archives

    data = archives.import_(*paths, **{k: v for k, v in options.items() if v is not None})
    return _of_archive(data) if "archive" in data else _of_logs(data)


def _of_archive(data: dict[str, Any]) -> Output:
    name, lines = quote(data["name"]), [f"Imported {data['name']}."]
    if data["code"]:
        lines += [
            "Evaluating or resuming it "
            + ("will run this:" if data["is_trusted"] else "needs --trust, and would run this:"),
            *(f"  {cell(call)}" for call in data["code"]),
            "To use the copies in its code/ folder, read them and then add --stored-code.",
        ]
    lines += [f"Warning: {problem}" for problem in data["problems"]]
    return Output(data, lines, [f"rltrack runs {name}", f"rltrack plot {name} -o curve.png"])


def _of_logs(data: dict[str, Any]) -> Output:
    from rltrack.analysis.sources import describe_skips
    from rltrack.cli.tables import table
    from rltrack.log_formats.base import SkippedRow

    runs, name = data["runs"], data["name"]
    outcome = "imported" if data["is_new"] else "already imported; nothing has changed"
    skipped = [SkippedRow(*row.values()) for run in runs for row in run["skipped"]]
    headers = ("path", "env", "returns", "episodes", "steps", "final_return", "skipped")
    keys = ("path", "env", "returns_tag", "episodes", "steps", "final_return", "skipped_rows")
    lines = [
        f"{name}: {count(len(runs), 'run')} {outcome}.\n",
        table(headers, ([run[key] for key in keys] for run in runs)),
        *map(cell, [*describe_skips(skipped), *data["notes"]]),
    ]
    plot = [f"rltrack plot {quote(name)} -o curve.png"] * any(run["returns_tag"] for run in runs)
    return Output(data, lines, [*plot, "rltrack ui"])


@click.command(cls=Command)
@click.argument("name", type=RUN, required=False)
def sync(name: str | None) -> Output:
    """Send the loggers whatever they have missed, and close runs that have died.

    What was renamed, tagged or deleted in MLflow's UI is taken over. With a new
    MLFLOW_TRACKING_URI, this copies whole runs to that server.
    """
    from rltrack.manage import sync as syncing

    home = Home()
    outcomes = syncing.sync(name)
    data = {"runs": [{"name": one, "problems": own.problems} for one, own in outcomes.items()]}
    lines = [f"{one}: {'; '.join(own.problems) or own.state}" for one, own in outcomes.items()]
    has_failed = any(outcome.problems for outcome in outcomes.values())
    next_command = "rltrack sync" if has_failed else "rltrack ui"
    text = "\n".join(lines) or f"There are no runs in {home.path}."
    return Output(data, [text], [next_command], has_failed)
