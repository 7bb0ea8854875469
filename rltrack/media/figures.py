"""Figures of learning curves. They need no screen, and pyplot does not know of them."""

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from rltrack.errors import InputError
from rltrack.media.curves import X_LABELS, Curve, metric_curve
from rltrack.media.files import check_output_path, drafting
from rltrack.media.sheet import WIDTH, Legend, Sheet, add_legend, label_axes
from rltrack.media.style import INK, Color, count_along_x, palette, say_empty, styled

_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    ".png": {"pil_kwargs": {"compress_level": 2}},
    ".jpg": {"pil_kwargs": {"quality": 92}},
    ".jpeg": {"pil_kwargs": {"quality": 92}},
    # Without dates, the same figure gives the same bytes.
    ".svg": {"metadata": {"Date": None}},
    ".pdf": {"metadata": {"CreationDate": None}},
}
_BAND_ALPHA = 0.2
_FAINT_ALPHA = 0.4
_MOST_MARKERS = 25
_LOSS_WINDOWS = 200


@dataclass(frozen=True)
class Panel:
    """Curves on one pair of axes. The threshold is the return at which the env is solved."""

    title: str
    curves: Sequence[Curve]
    x_label: str = X_LABELS["steps"]
    y_label: str = "Return"
    threshold: float | None = None
    note: str = ""
    """A line for the legend."""


@styled()
def draw_panels(panels: Sequence[Panel]) -> Figure:
    """Panels side by side. A label has the same color in all of them."""
    if not panels:
        raise InputError("There is nothing to plot.")
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = [columns] * math.ceil(len(panels) / columns)
    return _draw(panels, Sheet(rows, width=columns * WIDTH))


@styled()
def draw_training(
    title: str,
    returns: Panel,
    seeds: Sequence[Mapping[str, pd.Series]],
    stopped: Sequence[bool] = (),
) -> Figure:
    """The returns, over small panels for the success rate, every loss and every value."""
    keys = sorted({key for metrics in seeds for key in metrics})

    def curve(label: str, key: str, *, smooth: bool = False) -> Curve:
        series = [metrics.get(key, pd.Series()) for metrics in seeds]
        window = max(1, max(map(len, series)) // _LOSS_WINDOWS) if smooth else 1
        return metric_curve(label, series, window=window, band="minmax", stopped=stopped)

    wide = [replace(returns, title="Returns")]
    rates = {"Training": "train/rolling_success", "Evaluation": "eval/is_success"}
    if shown := [curve(label, key) for label, key in rates.items() if key in keys]:
        wide.append(Panel("Success rate", shown, y_label="Share of episodes"))
    small = [
        Panel(key, [curve("", key, smooth=True)], x_label="", y_label="")
        for key in keys
        if key.startswith(("loss/", "value/"))
    ]
    rows = [1] * len(wide) + [2] * math.ceil(len(small) / 2)
    return _draw([*wide, *small], Sheet(rows, title, dpi=170))


def check_figure_path(path: Path) -> None:
    """Raise InputError unless a figure can be written under this name."""
    check_output_path(path, "figure", _SAVE_OPTIONS)


@styled()
def save_figure(figure: Figure, path: Path) -> None:
    """Write a PNG, JPG, SVG or PDF file, as the suffix says."""
    check_figure_path(path)
    with drafting(path) as draft:
        figure.savefig(draft, dpi="figure", **_SAVE_OPTIONS[draft.suffix])


@styled()
def png_of(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi="figure")
    return content.getvalue()


def finish_curve_axes(axes: Axes, panel: Panel, legend: Legend, notes: Sequence[str] = ()) -> None:
    """Add what surrounds a panel's curves: labels, the threshold and the legend."""
    label_axes(axes, panel.title, panel.x_label, panel.y_label)
    if not any(len(curve.x) for curve in panel.curves):
        say_empty(axes)
        return
    if panel.threshold is not None:
        line = axes.axhline(panel.threshold, color=INK, linestyle="--", linewidth=1)
        legend = {**legend, line: f"Solved ({panel.threshold:g})"}
    if all((curve.x % 1 == 0).all() for curve in panel.curves):
        count_along_x(axes)
    axes.xaxis.set_major_formatter(_compact)
    add_legend(axes, legend, [*filter(None, [panel.note]), *notes])


def _draw(panels: Sequence[Panel], sheet: Sheet) -> Figure:
    labels = list(dict.fromkeys(curve.label for panel in panels for curve in panel.curves))
    named = [label for label in labels if label]
    colors = dict(zip(named, palette(len(named)), strict=True))
    for axes, panel in zip(sheet.panels, panels, strict=False):
        legend: Legend = {}
        bands = {curve.band_label for curve in panel.curves if _has_band(curve)}
        for curve in panel.curves:
            color = colors.get(curve.label) or palette(1)[0]
            band = _draw_band(axes, curve, color)
            line = _draw_line(axes, curve, color)
            remark = curve.band_label if band and len(bands) > 1 else ""
            remark = remark if len(curve.x) else "no data"
            if curve.label:
                legend[(band, line) if band else line] = curve.label + (remark and f" ({remark})")
        notes = [f"Shaded: {band}" for band in bands if len(bands) == 1]
        finish_curve_axes(axes, panel, legend, [*notes, *_notes_on_seeds(panel.curves)])
    for spare in sheet.panels[len(panels) :]:
        spare.remove()
    return sheet.finish()


def _has_band(curve: Curve) -> bool:
    return not np.isnan(curve.low).all()


def _has_all_seeds(curve: Curve) -> np.ndarray:
    if curve.seeds is None:
        return np.ones(len(curve.x), bool)
    return curve.seeds == curve.seeds.max(initial=0)


def _draw_line(axes: Axes, curve: Curve, color: Color) -> Line2D:
    """Faint where some seeds are missing, since the mean jumps when one drops out."""
    complete = _has_all_seeds(curve)
    look: dict[str, Any] = {"color": color, "markersize": 3}
    if len(curve.x) <= _MOST_MARKERS:
        look["marker"] = "o"
    if not complete.all():
        axes.plot(curve.x, curve.value, alpha=_FAINT_ALPHA, **look)
    return axes.plot(curve.x, np.where(complete, curve.value, np.nan), **look)[0]


def _draw_band(axes: Axes, curve: Curve, color: Color) -> Patch | None:
    """Returns its swatch for the legend."""
    if not _has_band(curve):
        return None
    # An interval over the last two seeds can be vast, so only the complete part sets the scale.
    limits = axes.dataLim.frozen()
    axes.fill_between(curve.x, curve.low, curve.high, color=color, alpha=_BAND_ALPHA, linewidth=0)
    axes.dataLim.set(limits)
    for edge in (curve.low, curve.high):
        axes.update_datalim(np.column_stack([curve.x, edge])[_has_all_seeds(curve)])
    return Patch(color=color, alpha=_BAND_ALPHA, linewidth=0)


def _notes_on_seeds(curves: Sequence[Curve]) -> list[str]:
    notes = []
    if any(curve.holds_seeds for curve in curves):
        notes.append("Seeds that stopped early keep their last value")
    # Seeds rarely end on the same step, and so short a faint stretch needs no words.
    if any(len(curve.x) and _has_all_seeds(curve).mean() < 0.95 for curve in curves):
        notes.append("Faint: some seeds are missing")
    return notes


def _compact(value: float, _position: float) -> str:
    for size, letter in [(1e9, "B"), (1e6, "M"), (1e3, "k")]:
        if abs(value) >= size:
            return f"{value / size:.10g}{letter}"
    return f"{value:.10g}"
