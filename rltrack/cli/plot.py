from typing import Any

import click

from rltrack.cli.command import Command, Count, Output
from rltrack.cli.completion import FILE, SOURCE


@click.command(cls=Command)
@click.argument("sources", nargs=-1, required=True, type=SOURCE, metavar="SOURCE...")
@click.option(
    "-o", "--output", type=FILE, metavar="OUT", required=True, help="PNG, JPG, SVG or PDF."
)
@click.option("--window", type=Count(), metavar="N", help="Episodes to average; fitted to the run.")
@click.option("--x", type=click.Choice(["steps", "episodes", "time"], False), default="steps")
@click.option(
    "--band",
    type=click.Choice(["ci", "std", "minmax", "none"], False),
    help="The spread over seeds, or within the window where there is one seed.",
)
@click.option("--metric", metavar="KEY", help="A logged metric, in place of the return.")
@click.option("--limit", type=Count(), metavar="X", help="Where the x axis ends.")
@click.option("--title", metavar="TEXT", help="In place of the env's id.")
@click.option("--size", metavar="WxH", help="The figure's size in inches, such as 6.75x2.5.")
@click.option("--data", type=FILE, metavar="OUT.csv", help="Also write the plotted numbers.")
def plot(sources: tuple[str, ...], **options: Any) -> Output:
    """Plot rolling returns, with a panel for each env.

    A SOURCE is a name, a glob, a part such as study/trial-3, an MLflow run id, or monitor files.
    LABEL=SOURCE renames one; sources with the same label are one curve.
    """
    from rltrack.analysis import verbs

    made = verbs.plot(*sources, **options)
    written = [str(options[key]) for key in ("output", "data") if options[key]]
    result = {"files": written, "sources": list(made.data["source"].unique()), "notes": made.notes}
    return Output(result, [*made.notes, f"Wrote {' and '.join(written)}."])
