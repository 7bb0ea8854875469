from pathlib import Path

import click

from rltrack.cli.command import Command, Output
from rltrack.cli.completion import FILE
from rltrack.store.home import Home, quote

_COLUMNS = ("path", "env", "episodes", "steps", "rolling_return", "skipped_rows")


@click.command("import", cls=Command)
@click.argument("paths", nargs=-1, required=True, type=FILE, metavar="PATH...")
@click.option("--name", required=True, metavar="NAME", help="What to call it.")
@click.option("--env", metavar="ID", help="The env, in place of what the files say.")
@click.option("--experiment", metavar="NAME", help="MLflow's; by default the env's id.")
def import_(paths: tuple[Path, ...], name: str, env: str | None, experiment: str | None) -> Output:
    """Make runs of the monitor files of OpenAI Baselines or Stable-Baselines3.

    The files in one folder are the workers of one run. A tree of such folders is several runs,
    which are plotted and compared as seeds.
    """
    from rltrack.analysis.sources import describe_skips
    from rltrack.cli.tables import table
    from rltrack.importing.monitors import import_monitors
    from rltrack.media.text import cell, count
    from rltrack.store.monitor_file import SkippedRow

    data = import_monitors(paths, name, Home(), env=env, experiment=experiment)
    runs, name = data["runs"], data["name"]
    outcome = "imported" if data["is_new"] else "already imported; nothing has changed"
    skipped = [SkippedRow(*row.values()) for run in runs for row in run["skipped"]]
    lines = [
        f"{name}: {count(len(runs), 'run')} {outcome}.\n",
        table(_COLUMNS, ([run[key] for key in _COLUMNS] for run in runs)),
        *map(cell, [*describe_skips(skipped), *data["notes"]]),
    ]
    return Output(data, lines, [f"rltrack plot {quote(name)} -o curve.png", "rltrack ui"])
