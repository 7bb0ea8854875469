"""Figures of a study.

`trials` has the columns number, state (Optuna's name) and value, and one for each parameter,
whose name holds a dot.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from rltrack.media.curves import Curve
from rltrack.media.figures import Panel, finish_curve_axes
from rltrack.media.sheet import WIDTH, Legend, Sheet, add_legend, in_pairs, label_axes
from rltrack.media.style import MUTED, count_along_x, palette, say_empty, shorten, styled

[_BLUE], _RED = palette(1), "#d55e00"
_TRIAL_COLUMNS = ("number", "state", "value")
_POINTS_PER_TRIAL = 500
_SMALL_PANEL_LETTERS = 22


@styled()
def draw_history(trials: pd.DataFrame, objective: str, maximize: bool) -> Figure:
    """Each trial's value, in order, and the best so far."""
    sheet = Sheet()
    [axes] = sheet.panels
    label_axes(axes, "Search history", "Trial", objective)
    if trials.empty:
        say_empty(axes, "No trials")
        return sheet.finish()
    trials = trials.sort_values("number")
    legend = _scatter_trials(axes, trials, trials["number"])
    best = _values(trials).where(trials["state"] == "COMPLETE")
    if best.notna().any():
        best = (best.cummax() if maximize else best.cummin()).ffill()
        [line] = axes.step(trials["number"], best, where="post", color=_BLUE, alpha=0.6)
        legend[line] = "Best so far"
    count_along_x(axes)
    add_legend(axes, legend)
    return sheet.finish()


@styled()
def draw_parameters(
    trials: pd.DataFrame,
    objective: str,
    log_scaled: Collection[str],
    near_one: Collection[str] = (),
) -> Figure:
    """A panel for each parameter: the trials' values against it, on the scale of its search."""
    names = [name for name in trials if name not in _TRIAL_COLUMNS and trials[name].notna().any()]
    wide = [name for name in names if _needs_room(name, trials[name].dropna())]
    names = [*wide, *(name for name in names if name not in wide)]
    rows = [1] * len(wide) + in_pairs(len(names) - len(wide))
    sheet = Sheet(rows or [1], f"{objective}, by parameter")
    if not names:
        say_empty(sheet.panels[0], "No parameters")
        return sheet.finish()
    marks: Legend = {}
    for axes, name in zip(sheet.panels, names, strict=True):
        users = trials[trials[name].notna()]
        x = _lay_out_parameter(axes, users[name], log=name in log_scaled)
        if name in near_one and x.max() < 1:
            _scale_by_distance_from_one(axes, x)
        marks |= _scatter_trials(axes, users, x)
        label_axes(axes, "", name, "")
    one_each = {label: mark for mark, label in marks.items()}
    add_legend(sheet.panels[-1], {mark: label for label, mark in one_each.items()})
    return sheet.finish()


@styled()
def draw_importances(importances: Mapping[str, float]) -> Figure:
    """A bar for each parameter, the most important on top."""
    ranked = sorted(importances, key=importances.__getitem__)
    figure = Figure(figsize=(WIDTH, 1 + 0.3 * max(len(ranked), 2)), dpi=250, layout="constrained")
    axes = figure.add_subplot(title="Parameter importance", xlabel="Importance")
    if not ranked:
        say_empty(axes)
        return figure
    rows = range(len(ranked))
    bars = axes.barh(rows, [importances[name] for name in ranked], height=0.65, color=_BLUE)
    axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=9)
    axes.set_yticks(rows, [shorten(name, 28) for name in ranked])
    axes.margins(x=0.2)
    axes.yaxis.grid(False)
    return figure


@styled()
def draw_trial_curves(
    curves: Sequence[Curve], highlight: str | None, threshold: float | None
) -> Figure:
    """Every trial's curve in gray, under the one whose label is `highlight`."""
    sheet = Sheet()
    [axes] = sheet.panels
    legend: Legend = {}
    others = [curve for curve in curves if curve.label != highlight]
    for curve in curves:
        if curve.label == highlight:
            axes.fill_between(curve.x, curve.low, curve.high, color=_BLUE, alpha=0.2, linewidth=0)
            [line] = axes.plot(curve.x, curve.value, color=_BLUE, marker=_dot(curve), zorder=3)
            legend[line] = curve.label
    alpha = float(np.clip(15 / max(len(others), 1), 0.25, 0.8))
    for curve in others:
        shown = np.linspace(0, len(curve.x) - 1, min(len(curve.x), _POINTS_PER_TRIAL), dtype=int)
        x, value = curve.x[shown], curve.value[shown]
        [line] = axes.plot(x, value, color=MUTED, alpha=alpha, linewidth=0.8, marker=_dot(curve))
    if others:
        legend[line] = f"{'Other trials' if legend else 'Trials'} ({len(others)})"
    panel = Panel("Trials", curves, y_label="Evaluation return", threshold=threshold)
    add_legend(axes, legend | finish_curve_axes(axes, panel))
    return sheet.finish()


def _dot(curve: Curve) -> str:
    """A marker for a curve that is too short to be a line."""
    return "." if len(curve.x) == 1 else ""


def _values(trials: pd.DataFrame) -> pd.Series:
    values = trials["value"].astype(float)
    return values.where(np.isfinite(values))


def _scatter_trials(axes: Axes, trials: pd.DataFrame, x: pd.Series) -> Legend:
    """Draw a mark for each finished trial. Those without a value lie along the bottom edge."""
    values = _values(trials)
    legend: Legend = {}
    for state, label, marker, color in [
        ("COMPLETE", "Complete", "o", _BLUE),
        ("PRUNED", "Pruned", "v", MUTED),
        ("FAIL", "Failed", "x", _RED),
    ]:
        chosen = trials["state"] == state
        if not chosen.any():
            continue
        valued, valueless = chosen & values.notna(), chosen & values.isna()
        [marks] = axes.plot(x[valued], values[valued], marker, color=color, markersize=4)
        edge = axes.get_xaxis_transform()
        bottom = np.zeros(valueless.sum())
        axes.plot(
            x[valueless], bottom, marker, color=color, markersize=4, transform=edge, clip_on=False
        )
        legend[marks] = label
    return legend


def _scale_by_distance_from_one(axes: Axes, x: pd.Series) -> None:
    def nines(values: np.ndarray) -> np.ndarray:
        return np.asarray(-np.log10(np.maximum(1 - values, 1e-16)))

    axes.set_xscale("function", functions=(nines, lambda places: 1 - 10.0**-places))
    for steps in ((1,), (1, 3), (1, 2, 5)):
        ticks = [1 - step / 10**power for power in range(1, 7) for step in steps]
        if len(inside := [tick for tick in ticks if x.min() <= tick <= x.max()]) > 1:
            axes.set_xticks(inside, [f"{tick:g}" for tick in inside])
            return


def _is_numeric(settings: pd.Series) -> bool:
    return pd.api.types.infer_dtype(settings) in ("integer", "floating", "mixed-integer-float")


def _needs_room(name: str, settings: pd.Series) -> bool:
    """Whether a small panel would cut its name or its choices short."""
    choices = set() if _is_numeric(settings) else set(settings.astype(str))
    return max(len(name), len(choices) * max(map(len, choices), default=0)) > _SMALL_PANEL_LETTERS


def _lay_out_parameter(axes: Axes, settings: pd.Series, *, log: bool) -> pd.Series:
    """Give the x axis the parameter's scale, and return each trial's place on it."""
    if not _is_numeric(settings):
        labels = settings.astype(str)
        choices = sorted(set(labels), key=lambda label: (len(label), label))
        letters = int(14 * axes.bbox.width / axes.figure.dpi)
        width = max(letters // len(choices), 4)
        axes.set_xticks(range(len(choices)), [shorten(choice, width) for choice in choices])
        axes.set_xlim(-0.5, len(choices) - 0.5)
        return labels.map(choices.index)

    numbers = settings.astype(float)
    if log and (numbers > 0).all():
        axes.set_xscale("log")
        spread = numbers.max() / numbers.min()
        subs = [1] if spread > 30 else [1, 3] if spread > 10 else [1, 2, 5]
        axes.xaxis.set_major_locator(LogLocator(subs=subs, numticks=3))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter("{x:g}")
    elif (numbers % 1 == 0).all():
        count_along_x(axes)
    return numbers
