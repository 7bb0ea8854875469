"""`plot` and `compare`, for the command line and for Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from rltrack.analysis.comparison import Comparison, compare_sources
from rltrack.analysis.paper_table import FORMATS
from rltrack.analysis.plotting import make_panels, panels_frame
from rltrack.analysis.scores import Score, check_score
from rltrack.analysis.sources import find_sources
from rltrack.media.curves import Axis, Band
from rltrack.media.figures import check_figure_path, draw_panels, parse_size, png_of, save_figure
from rltrack.media.files import check_output_path, write_text
from rltrack.storage.home import Home
from rltrack.text import csv_text


@dataclass(frozen=True, repr=False)
class Plot:
    """Shows inline in a notebook."""

    figure: Figure
    data: pd.DataFrame
    """The plotted numbers: source, x, value, low and high."""
    notes: list[str]
    """What was left out, or taken in place of something else."""

    def __repr__(self) -> str:
        return "\n".join([f"<Plot of {', '.join(self.data['source'].unique())}>", *self.notes])

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return png_of(self.figure), {"width": round(100 * self.figure.get_figwidth())}


def plot(
    *sources: str | Path,
    output: str | Path | None = None,
    data: str | Path | None = None,
    window: int | None = None,
    x: Axis = "steps",
    band: Band | None = None,
    metric: str | None = None,
    limit: float | None = None,
    title: str | None = None,
    size: str | Sequence[float] | None = None,
    home: str | Path | None = None,
) -> Plot:
    """Plot rolling returns, or a `metric`, of names, MLflow run ids and monitor files.

    `size` is the figure's width and height in inches.
    """
    inches = None if size is None else parse_size(size)
    if output:
        check_figure_path(Path(output))
    if data:
        check_output_path(Path(data), "table", [".csv"])
    found, notes = find_sources(sources, Home(home))
    panels, notes = make_panels(
        found, notes, metric=metric, window=window, x=x, band=band, limit=limit, title=title
    )
    result = Plot(draw_panels(panels, inches), panels_frame(panels), notes)
    if output:
        save_figure(result.figure, Path(output))
    if data:
        write_text(Path(data), csv_text(result.data))
    return result


@dataclass(frozen=True, repr=False)
class Report(Comparison):
    """A comparison that shows as its page in a notebook."""

    def html(self) -> str:
        from rltrack.analysis.report import comparison_page

        return comparison_page(self)

    def __repr__(self) -> str:
        table = self.groups[["name", "env", "seeds", "mean", "iqm"]].to_string(index=False)
        return "\n".join([table, *self.data["warnings"]])

    def _repr_html_(self) -> str:
        # In a frame of its own, the page's style leaves the notebook's alone.
        return f'<iframe srcdoc="{escape(self.html())}" width="100%" height="720"></iframe>'


def compare(
    *sources: str | Path,
    output: str | Path | None = None,
    score: Score | None = None,
    normalize: Mapping[str, tuple[float, float]] | None = None,
    home: str | Path | None = None,
) -> Report:
    """Compare names, MLflow run ids and monitor files. `output` is a page or a table to write."""
    if output:
        check_output_path(Path(output), "report", [".html", ".htm", *FORMATS])
    found, notes = find_sources(sources, Home(home))
    if score is not None:
        check_score(score := str(score), found)
    comparison = compare_sources(found, notes, score=score, references=normalize)
    report = Report(comparison.envs, comparison.data)
    if output:
        as_table = FORMATS.get(Path(output).suffix.lower())
        write_text(Path(output), as_table(report) if as_table else report.html())
    return report
