from pathlib import Path
from typing import Any

import click

from rltrack.cli.command import Command, Count, Output
from rltrack.store.home import Home


@click.command(cls=Command)
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option(
    "-o", "--output", type=Path, metavar="OUT", required=True, help="PNG, JPG, SVG or PDF."
)
@click.option("--window", type=Count(), metavar="N", help="Episodes to average; 100 by default.")
@click.option("--x", type=click.Choice(["steps", "episodes", "time"], False), default="steps")
@click.option(
    "--band",
    type=click.Choice(["ci", "std", "minmax", "none"], False),
    help="The spread over seeds, or within the window where there is one seed.",
)
@click.option("--metric", metavar="KEY", help="A logged metric, in place of the return.")
@click.option("--limit", type=Count(), metavar="X", help="Where the x axis ends.")
@click.option("--data", type=Path, metavar="OUT.csv", help="Also write the plotted numbers.")
def plot(sources: tuple[str, ...], output: Path, data: Path | None, **options: Any) -> Output:
    """Plot rolling returns. A SOURCE is a name, an MLflow run id, or monitor files."""
    from rltrack.analysis.plotting import make_panels
    from rltrack.analysis.sources import find_source
    from rltrack.media.curves import curves_frame
    from rltrack.media.figures import check_figure_path, draw_panels, save_figure
    from rltrack.media.files import check_output_path, drafting

    check_figure_path(output)
    if data:
        check_output_path(data, "table", [".csv"])
    panels, notes = make_panels([find_source(text, Home()) for text in sources], **options)
    save_figure(draw_panels(panels), output)
    curves = [curve for panel in panels for curve in panel.curves]
    if data:
        with drafting(data) as draft:
            curves_frame(curves).to_csv(draft, index=False)
    written = [str(path) for path in (output, data) if path]
    result = {"files": written, "sources": [curve.label for curve in curves], "notes": notes}
    return Output(result, [*notes, f"Wrote {' and '.join(written)}."], ["rltrack ui"])
