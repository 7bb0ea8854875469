"""Figures of learning curves. They need no screen, and pyplot does not know of them."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from rltrack.errors import InputError
from rltrack.media.curves import X_LABELS, Curve, metric_curve
from rltrack.media.files import check_output_path, drafting
from rltrack.media.layout import (
    INK,
    WIDTH,
    Color,
    Legend,
    Sheet,
    add_figure_legend,
    add_legend,
    count_along_x,
    label_axes,
    one_each,
    palette,
    say_empty,
    shorten,
    space_ticks,
    styled,
)

Size: TypeAlias = tuple[float, float]
"""Width and height, in inches."""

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
_MOST_LOSSES = 16  # another tool's log may have hundreds
_LOSS_WINDOWS = 200
_PANEL_HEIGHT = 3.0
_SIZES = 1, 40
_LEAST_PANEL = 0.4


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
    demos: Sequence[float] = ()
    """The mean return of each set of demonstrations."""


@styled()
def draw_panels(panels: Sequence[Panel], size: Size | None = None) -> Figure:
    """Panels side by side, over one legend. A label has the same color in all of them."""
    if not panels:
        raise InputError("There is nothing to plot.")
    if len(panels) == 1 and size is None:  # every run draws this one, and a sheet is quicker
        return _draw_sheet(panels, Sheet())
    return _draw_grid(panels, size)


@styled()
def draw_training(
    title: str,
    returns: Panel,
    seeds: Sequence[Mapping[str, pd.Series]],
    stopped: Sequence[bool] = (),
) -> Figure:
    """The returns, over small panels for the success rate, the losses and the values."""
    keys = sorted({key for metrics in seeds for key in metrics})

    def curve(label: str, key: str, *, smooth: bool = False) -> Curve:
        series = [metrics.get(key, pd.Series()) for metrics in seeds]
        window = max(1, max(map(len, series)) // _LOSS_WINDOWS) if smooth else 1
        return metric_curve(label, series, window=window, band="minmax", stopped=stopped)

    wide = [replace(returns, title="Returns")]
    rates = {"Training": "train/rolling_success", "Evaluation": "eval/is_success"}
    if shown := [curve(label, key) for label, key in rates.items() if key in keys]:
        wide.append(Panel("Success rate", shown, y_label="Share of episodes"))
    losses = [key for key in keys if key.startswith(("loss/", "losses/", "value/"))]
    if len(losses) > _MOST_LOSSES:
        title += f" (the first {_MOST_LOSSES} of {len(losses):,} losses and values)"
    small = [
        Panel(key, [curve("", key, smooth=True)], x_label="", y_label="")
        for key in losses[:_MOST_LOSSES]
    ]
    rows = [1] * len(wide) + [2] * math.ceil(len(small) / 2)
    return _draw_sheet([*wide, *small], Sheet(rows, title, dpi=170))


def check_figure_path(path: Path) -> None:
    """Raise InputError unless a figure can be written under this name."""
    check_output_path(path, "figure", _SAVE_OPTIONS)


def parse_size(size: str | Sequence[float]) -> Size:
    """From `6.75x2.5`, or from a pair."""
    least, most = _SIZES
    try:
        width, height = map(float, size.lower().split("x") if isinstance(size, str) else size)
    except (TypeError, ValueError):
        width = height = math.nan
    if not (least <= width <= most and least <= height <= most):
        raise InputError(
            f"The size {size!r} should be a width and a height of {least} to {most} inches, "
            "such as 6.75x2.5."
        )
    return width, height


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


def finish_curve_axes(axes: Axes, panel: Panel) -> Legend:
    """Add what surrounds a panel's curves. Returns the legend's entries for level lines."""
    label_axes(axes, panel.title, panel.x_label, panel.y_label)
    if not any(len(curve.x) for curve in panel.curves):
        say_empty(axes)
        return {}
    if all((curve.x % 1 == 0).all() for curve in panel.curves):
        count_along_x(axes)
    axes.xaxis.set_major_formatter(compact)
    levels = [(level, ":", f"Demonstrations ({level:.4g})") for level in panel.demos]
    if panel.threshold is not None:
        levels.append((panel.threshold, "--", f"Solved ({panel.threshold:g})"))
    return {
        axes.axhline(level, color=INK, linestyle=style, linewidth=1): label
        for level, style, label in levels
    }


def draw_panel(axes: Axes, panel: Panel, colors: Mapping[str, Color] | None = None) -> None:
    """On one of a sheet's panels, with a legend of its own."""
    legend = _draw_curves(axes, panel, colors or _colors([panel]), _bands([panel]))
    legend |= finish_curve_axes(axes, panel)
    if any(len(curve.x) for curve in panel.curves):
        add_legend(axes, legend, _notes([panel]))


def _draw_sheet(panels: Sequence[Panel], sheet: Sheet) -> Figure:
    for axes, panel in zip(sheet.panels, panels, strict=False):
        draw_panel(axes, panel, _colors(panels))
    for spare in sheet.panels[len(panels) :]:
        spare.remove()
    return sheet.finish()


def _draw_grid(panels: Sequence[Panel], size: Size | None) -> Figure:
    colors, bands, notes = _colors(panels), _bands(panels), _notes(panels)
    columns = _columns(len(panels), size)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(size or (columns * WIDTH, rows * _PANEL_HEIGHT), dpi=250, layout="constrained")
    legend: Legend = {}
    levels: Legend = {}
    for place, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        space_ticks(axes)
        legend |= _draw_curves(axes, panel, colors, bands)
        levels |= finish_curve_axes(axes, panel)
        axes.set_ylabel(panel.y_label.replace(" (", "\n(") if size else panel.y_label)
    kinds = {line: label.split()[0] for line, label in levels.items()}
    if len(set(levels.values())) > len(set(kinds.values())):  # no one number is right for all
        levels = kinds
    add_figure_legend(figure, one_each(legend | levels), notes)
    if size:
        _check_room(figure)
    else:
        legends = sum(one.get_window_extent().height for one in figure.legends) / figure.dpi
        figure.set_figheight(figure.get_figheight() + legends)
    return figure


def _columns(count: int, size: Size | None) -> int:
    """In a given size, as many as leave the panels largest, if they are 4 wide to 3 high."""
    if size is None:
        return 2 if count == 4 else min(count, 3)
    width, height = size
    return max(range(1, count + 1), key=lambda n: min(width / n / 4, height / -(-count // n) / 3))


def _check_room(figure: Figure) -> None:
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "constrained_layout not applied")
        figure.draw_without_rendering()
    has_collapsed = any("constrained_layout" in str(one.message) for one in caught)
    if has_collapsed or min(figure.axes[0].bbox.size) < _LEAST_PANEL * figure.dpi:
        raise InputError(
            f"{figure.get_figwidth():g}x{figure.get_figheight():g} inches leave no room for the "
            "curves beside their labels. Give a larger size, or shorter labels with LABEL=SOURCE."
        )


def _colors(panels: Sequence[Panel]) -> dict[str, Color]:
    labels = dict.fromkeys(one.label for panel in panels for one in panel.curves if one.label)
    return dict(zip(labels, palette(len(labels)), strict=True))


def _bands(panels: Sequence[Panel]) -> set[str]:
    return {curve.band_label for panel in panels for curve in panel.curves if _has_band(curve)}


def _draw_curves(axes: Axes, panel: Panel, colors: Mapping[str, Color], bands: set[str]) -> Legend:
    """Where the legend covers several kinds of `bands`, each entry names its own."""
    legend: Legend = {}
    for curve in panel.curves:
        color = colors.get(curve.label) or palette(1)[0]
        band = _draw_band(axes, curve, color)
        line = _draw_line(axes, curve, color)
        remark = curve.band_label if band and len(bands) > 1 else ""
        remark = remark if len(curve.x) else "no data"
        if curve.label:
            legend[(band, line) if band else line] = curve.label + (remark and f" ({remark})")
    return legend


def _has_band(curve: Curve) -> bool:
    return not np.isnan(curve.low).all()


def _has_all_seeds(curve: Curve) -> np.ndarray:
    if curve.seeds is None:
        return np.ones(len(curve.x), bool)
    return curve.seeds == curve.seeds.max(initial=0)


def _draw_line(axes: Axes, curve: Curve, color: Color) -> Line2D:
    """Faint from where a seed was cut short."""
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
    axes.fill_between(curve.x, curve.low, curve.high, color=color, alpha=_BAND_ALPHA, linewidth=0)
    return Patch(color=color, alpha=_BAND_ALPHA, linewidth=0)


def _notes(panels: Sequence[Panel]) -> list[str]:
    curves, bands = [curve for panel in panels for curve in panel.curves], _bands(panels)
    notes = [*dict.fromkeys(panel.note for panel in panels if panel.note)]
    notes += [f"Shaded: {band}" for band in bands if len(bands) == 1]
    if any(curve.holds_seeds for curve in curves):
        notes.append("Seeds that stopped early keep their last value")
    if not all(_has_all_seeds(curve).all() for curve in curves):
        notes.append("Faint: some seeds have no later value, and keep their last")
    return notes


def compact(value: float, _position: float = 0) -> str:
    for size, letter in [(1e9, "B"), (1e6, "M"), (1e3, "k")]:
        if abs(value) >= size:
            return f"{value / size:.10g}{letter}"
    return f"{value:.10g}"


@styled()
def draw_overall(groups: Sequence[Mapping[str, Any]], total: int) -> Figure:
    """Performance profiles, above each method's IQM with its interval, for some of `total`."""
    sheet = Sheet([1, 1], f"The best {len(groups)} of {total:,}" if len(groups) < total else "")
    profiles, estimates = sheet.panels
    legend: Legend = {}
    for row, (group, color) in enumerate(zip(groups, palette(len(groups)), strict=True)):
        levels, share, low, high = (
            group["profile"][key] for key in ("thresholds", "share", "low", "high")
        )
        profiles.fill_between(levels, low, high, step="post", color=color, alpha=0.15, linewidth=0)
        [line] = profiles.step(levels, share, where="post", color=color)
        legend[line] = group["name"]
        if group["iqm_interval"]:
            estimates.hlines(-row, *group["iqm_interval"], color=color, linewidth=9, alpha=0.45)
        estimates.plot(group["iqm"], -row, "o", color=color)
        name, place = shorten(group["name"], 45), estimates.get_yaxis_transform()
        estimates.annotate(name, (0, -row), (5, 7), place, "offset points", fontsize=9)
    label_axes(profiles, "Performance profiles", "Normalized score", "Share of runs above it")
    label_axes(estimates, "IQM, with its 95% interval", "Normalized score", "")
    profiles.set_ylim(-0.02, 1.02)
    estimates.set(yticks=[], ylim=(0.4 - len(groups), 0.6))
    add_legend(profiles, legend)
    return sheet.finish()
