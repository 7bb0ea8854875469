"""Figures of learning curves. They need no screen, and pyplot does not know of them."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from rltrack.errors import InputError
from rltrack.media.curves import X_LABELS, Curve, metric_curve
from rltrack.media.files import check_output_path, drafting
from rltrack.media.style import (
    INK,
    Color,
    add_legend,
    count_along_x,
    label_axes,
    palette,
    panel_grid,
    say_empty,
    styled,
)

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


@styled()
def draw_panels(panels: Sequence[Panel]) -> Figure:
    """Panels side by side. A label has the same color in all of them."""
    if not panels:
        raise InputError("There is nothing to plot.")
    return _draw(panels, heading="", dpi=200)


@styled()
def draw_training(
    title: str, seeds: Sequence[Mapping[str, pd.Series]], threshold: float | None
) -> Figure:
    """A panel each for the returns, the success rate, every loss and every value."""
    keys = sorted({key for metrics in seeds for key in metrics})

    def curve(label: str, key: str, *, smooth: bool = False) -> Curve:
        series = [metrics[key] for metrics in seeds if key in metrics]
        window = max(1, max(map(len, series), default=0) // _LOSS_WINDOWS) if smooth else 1
        return metric_curve(label, series, window=window, band="minmax")

    training = "train/rolling_return" if "train/rolling_return" in keys else "train/episode_return"
    returns = [curve("Training", training), curve("Evaluation", "eval/return_mean")]
    panels = [Panel("Returns", [c for c in returns if len(c.x)], threshold=threshold)]
    rates = {"Training": "train/rolling_success", "Evaluation": "eval/is_success"}
    if shown := [curve(label, key) for label, key in rates.items() if key in keys]:
        panels.append(Panel("Success rate", shown, y_label="Share of episodes"))
    panels += [
        Panel(key, [curve("", key, smooth=True)], y_label=y_label)
        for prefix, y_label in [("loss/", "Loss"), ("value/", "Value")]
        for key in keys
        if key.startswith(prefix)
    ]
    return _draw(panels, heading=title, dpi=120)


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


def finish_curve_axes(axes: Axes, panel: Panel, legend: dict[Artist, str]) -> None:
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
    add_legend(axes, legend)


def _draw(panels: Sequence[Panel], heading: str, dpi: int) -> Figure:
    labels = list(dict.fromkeys(curve.label for panel in panels for curve in panel.curves))
    colors = dict(zip(labels, palette(len(labels)), strict=True))
    figure, grid = panel_grid(len(panels), heading, dpi)
    for axes, panel in zip(grid, panels, strict=True):
        legend: dict[Artist, str] = {}
        for curve in panel.curves:
            _draw_band(axes, curve, colors[curve.label])
            line = _draw_line(axes, curve, colors[curve.label])
            if curve.label:
                legend[line] = curve.label if len(curve.x) else f"{curve.label} (no data)"
        finish_curve_axes(axes, panel, legend | _explanations(panel.curves))
    return figure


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


def _draw_band(axes: Axes, curve: Curve, color: Color) -> None:
    if np.isnan(curve.low).all():
        return
    # An interval over the last two seeds can be vast, so only the complete part sets the scale.
    limits = axes.dataLim.frozen()
    axes.fill_between(curve.x, curve.low, curve.high, color=color, alpha=_BAND_ALPHA, linewidth=0)
    axes.dataLim.set(limits)
    for edge in (curve.low, curve.high):
        axes.update_datalim(np.column_stack([curve.x, edge])[_has_all_seeds(curve)])


def _explanations(curves: Sequence[Curve]) -> dict[Artist, str]:
    """Legend entries for the bands and the faint lines."""
    bands = dict.fromkeys(c.band_label for c in curves if not np.isnan(c.low).all())
    entries: dict[Artist, str] = {
        Patch(color=INK, alpha=_BAND_ALPHA, linewidth=0): band for band in bands if band
    }
    # Seeds rarely end on the same step, and so short a faint stretch needs no words.
    if any(len(c.x) and _has_all_seeds(c).mean() < 0.95 for c in curves):
        entries[Line2D([], [], color=INK, alpha=_FAINT_ALPHA)] = "Some seeds missing"
    return entries


def _compact(value: float, _position: float) -> str:
    for size, letter in [(1e9, "B"), (1e6, "M"), (1e3, "k")]:
        if abs(value) >= size:
            return f"{value / size:.10g}{letter}"
    return f"{value:.10g}"
