from pathlib import Path
from typing import Any

import click

from rltrack.cli.command import Command, Output
from rltrack.cli.completion import FILE
from rltrack.cli.flags import trust_flag
from rltrack.media.text import cell, count
from rltrack.store.home import quote

_COLUMNS = ("path", "env", "episodes", "steps", "rolling_return", "skipped_rows")


@click.command("import", cls=Command)
@click.argument("paths", nargs=-1, required=True, type=FILE, metavar="PATH...")
@click.option("--name", metavar="NAME", help="What to call it. An archive has a name already.")
@click.option("--env", metavar="ID", help="The env, in place of what the files say.")
@click.option("--experiment", metavar="NAME", help="MLflow's; by default the env's id.")
@click.option(
    "--max-gb",
    type=click.FloatRange(0, min_open=True),
    metavar="N",
    help="The most that an archive may unpack to; 10 by default.",
)
@trust_flag
def import_(paths: tuple[Path, ...], **options: Any) -> Output:
    """Open an archive from `pack`, or the monitor files of Baselines or Stable-Baselines3.

    The files in one folder are the workers of one run. A tree of such folders is several runs,
    which are plotted and compared as seeds.
    """
    from rltrack.notebook import unpacking

    data = unpacking.import_(*paths, **{k: v for k, v in options.items() if v is not None})
    return _of_archive(data) if "archive" in data else _of_monitors(data)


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


def _of_monitors(data: dict[str, Any]) -> Output:
    from rltrack.analysis.sources import describe_skips
    from rltrack.cli.tables import table
    from rltrack.store.monitor_file import SkippedRow

    runs, name = data["runs"], data["name"]
    outcome = "imported" if data["is_new"] else "already imported; nothing has changed"
    skipped = [SkippedRow(*row.values()) for run in runs for row in run["skipped"]]
    lines = [
        f"{name}: {count(len(runs), 'run')} {outcome}.\n",
        table(_COLUMNS, ([run[key] for key in _COLUMNS] for run in runs)),
        *map(cell, [*describe_skips(skipped), *data["notes"]]),
    ]
    return Output(data, lines, [f"rltrack plot {quote(name)} -o curve.png", "rltrack ui"])
