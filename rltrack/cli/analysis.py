"""`plot` and `compare`."""

from pathlib import Path
from typing import Any

import click

from rltrack.cli.command import Command, Count, Output
from rltrack.cli.completion import FILE, SOURCE, Offered
from rltrack.errors import InputError

returns_flag = click.option(
    "--returns", metavar="TAG", help="In other tools' logs, if it is none of the usual tags."
)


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
@returns_flag
def plot(sources: tuple[str, ...], **options: Any) -> Output:
    """Plot rolling returns, with a panel for each env.

    A SOURCE is a name, a glob, a part such as study/trial-3, an MLflow run id, or a file or
    folder of logs that `import` takes. LABEL=SOURCE renames one; sources with the same label are
    one curve.
    """
    from rltrack.analysis import api

    made = api.plot(*sources, **options)
    written = [str(options[key]) for key in ("output", "data") if options[key]]
    result = {"files": written, "sources": list(made.data["source"].unique()), "notes": made.notes}
    return Output(result, [*made.notes, f"Wrote {' and '.join(written)}."])


class _Score(Offered):
    """One of these, or the key of any metric."""

    choices = ("final", "best", "train")


@click.command(cls=Command)
@click.argument("sources", nargs=-1, required=True, type=SOURCE, metavar="SOURCE...")
@click.option(
    "-o",
    "--output",
    type=FILE,
    metavar="OUT",
    help="A report (.html), or a table (.md, .tex, .csv).",
)
@click.option(
    "--score",
    type=_Score(lambda _: _Score.choices),
    metavar="final|best|train|METRIC",
    help="Test returns of the final (default) or best policy, training returns, or a metric. "
    "After min:, the lowest is best.",
)
@click.option(
    "--normalize",
    metavar="ENV=LOW:HIGH",
    multiple=True,
    help="Over several envs, the returns that count as 0 and 1; by default, the extremes.",
)
@returns_flag
def compare(
    sources: tuple[str, ...], output: Path | None, normalize: tuple[str, ...], **options: Any
) -> Output:
    """Compare scores over seeds, with intervals.

    A SOURCE is a name, a glob, a part such as study/trial-3, an MLflow run id, or a file or
    folder of logs that `import` takes. LABEL=SOURCE renames one; sources with the same label are
    one method.
    """
    from rich.text import Text

    from rltrack.analysis import api
    from rltrack.analysis.tables import env_tables, overall_tables
    from rltrack.cli.tables import table

    references = dict(map(_parse_reference, normalize))
    report = api.compare(*sources, output=output, normalize=references, **options)
    tables = [one for env in report.envs for one in env_tables(report, env)]
    lines: list[Any] = []
    for one in [*tables, *overall_tables(report)]:
        caption = [Text(one.caption, "dim")] if one.caption else []
        lines += [Text(one.title, "bold"), table(one.headers, one.rows), *caption, ""]
    lines += [f"Warning: {warning}" for warning in report.data["warnings"]]
    lines.append(f"Wrote {output}." if output else "Add -o report.html for curves and videos.")
    return Output(report.data | {"report": output and str(output)}, lines)


def _parse_reference(text: str) -> tuple[str, tuple[float, float]]:
    env, _, scale = text.rpartition("=")
    try:
        low, high = map(float, scale.split(":"))
    except ValueError:
        raise InputError(f"--normalize {text!r} should be like Pendulum-v1=-1200:-150.") from None
    return env, (low, high)
