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
    """What `plot` returns. A notebook shows it inline.

    Attributes:
        figure: The Matplotlib figure.
        data: A data frame of the plotted numbers: `source`, `x`, `value`, `low` and `high`.
        notes: Messages about what was left out or replaced.

    Example:
        curves = rltrack.plot("first")
        curves.figure.axes[0].set_ylim(0, 500)
        curves.figure.savefig("curves.pdf")
    """

    figure: Figure
    data: pd.DataFrame
    notes: list[str]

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
    returns: str | None = None,
    home: str | Path | None = None,
) -> Plot:
    """Plot learning curves, with a panel for each env, and return a `Plot`.

    Args:
        *sources: Names, globs, MLflow run ids or other tools' logs. "LABEL=SOURCE" labels one,
            and sources with the same label are merged.
        output: A .png, .jpg, .svg or .pdf file to write.
        data: A .csv file to write the plotted numbers to.
        window: The number of episodes to average over. By default, it is fitted to the run.
        x: "steps", "episodes" or "time".
        band: The spread to shade: "ci", "std", "minmax" or "none".
        metric: A logged metric to plot instead of the return.
        limit: Where the x axis ends.
        title: A title to show instead of the env's id.
        size: The figure's width and height in inches.
        returns: The tag of the returns in other tools' logs, if it is none of the usual ones.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.

    Example:
        rltrack.plot("first", "tuned=lr", output="curves.png", band="std")
    """
    inches = None if size is None else parse_size(size)
    if output:
        check_figure_path(Path(output))
    if data:
        check_output_path(Path(data), "table", [".csv"])
    found, notes = find_sources(sources, Home(home), returns, metric)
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
    """What `compare` returns. A notebook shows it as a page.

    Attributes:
        groups: A data frame with a row for each source on each env.
        pairs: A data frame with a row for each pair of sources that was compared.
        data: What `rltrack compare --json` prints.

    Example:
        report = rltrack.compare("first", "lr")
        print(report.groups[["name", "mean", "interval"]])
        page = report.html()
    """

    def html(self) -> str:
        """Return the report as one self-contained page."""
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
    returns: str | None = None,
    home: str | Path | None = None,
) -> Report:
    """Compare scores over seeds, with confidence intervals, and return a `Report`.

    Args:
        *sources: Names, globs, MLflow run ids or other tools' logs. "LABEL=SOURCE" labels one,
            and sources with the same label are merged.
        output: A report (.html) or a table (.md, .tex or .csv) to write.
        score: "final" (the default), "best", "train", or a metric. After "min:", lower is better.
        normalize: For several envs, the scores that count as 0 and 1 on each. The defaults are the
            lowest and the highest.
        returns: The tag of the returns in other tools' logs, if it is none of the usual ones.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.

    Example:
        rltrack.compare("first", "lr", output="report.html")
    """
    if output:
        check_output_path(Path(output), "report", [".html", ".htm", *FORMATS])
    found, notes = find_sources(sources, Home(home), returns, score and str(score))
    if score is not None:
        check_score(score := str(score), found)
    comparison = compare_sources(found, notes, score=score, references=normalize)
    report = Report(comparison.envs, comparison.data)
    if output:
        as_table = FORMATS.get(Path(output).suffix.lower())
        write_text(Path(output), as_table(report) if as_table else report.html())
    return report
