"""Figures of a study and of its ablation.

`trials` has the columns number and state (Optuna's, or INFEASIBLE), and one for each parameter.
What the trials scored comes beside it, as measures: each has a value for the trials it applies to.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from rltrack.media.curves import Curve
from rltrack.media.figures import Panel, compact, finish_curve_axes
from rltrack.media.layout import (
    INK,
    MUTED,
    WIDTH,
    Legend,
    Sheet,
    add_figure_legend,
    add_legend,
    count_along_x,
    in_pairs,
    label_axes,
    one_each,
    palette,
    say_empty,
    shorten,
    styled,
)
from rltrack.storage.summary import Effect
from rltrack.text import cell, count

[_BLUE, _GOLD], _RED = palette(2), "#cc0033"
_TRIAL_COLUMNS = ("number", "state")
_POINTS_PER_TRIAL = 500
_SMALL_PANEL_LETTERS = 22
_MOST_SPREAD_OUT = 8
_MARKS: dict[str, dict[str, Any]] = {
    "Pruned": {"marker": "v", "color": MUTED, "markersize": 4.5, "alpha": 0.8},
    "Complete": {"marker": "o", "color": _BLUE, "markersize": 4.5, "alpha": 0.8},
    "Infeasible": {"marker": "o", "color": _RED, "markersize": 4.5, "fillstyle": "none"},
    "Winner": {"marker": "*", "color": _GOLD, "markersize": 10},
}
_KINDS = {"PRUNED": "Pruned", "COMPLETE": "Complete", "INFEASIBLE": "Infeasible", "FAIL": "Failed"}


class Measure(NamedTuple):
    title: str
    label: str
    values: pd.Series
    is_steps: bool = False
    beside: Sequence[float] = ()
    """Values that its axis must hold too."""


def progress_measures(
    trials: pd.DataFrame, curves: Mapping[int, Curve], source: str = "Evaluation"
) -> list[Measure]:
    """How far trials got, and their evaluation at the last step that all reached.

    `curves` has the evaluations by trial number. There are no such measures if none was pruned.
    """
    judged = trials["number"].where(trials["state"].isin(["COMPLETE", "PRUNED"]))
    ends = judged.map({number: curve.x[-1] for number, curve in curves.items()})
    if not (pruned := ends[(trials["state"] == "PRUNED") & (ends > 0)]).size:
        return []
    step = pruned.min()
    latest = {n: one.value[one.x <= step][-1] for n, one in curves.items() if one.x[0] <= step}
    # A complete trial that stopped itself sooner keeps its last score.
    scores = judged.map(latest).where((ends >= step) | (trials["state"] == "COMPLETE"))
    at = compact(step)
    return [
        Measure("How far each trial got", "Steps trained", ends, is_steps=True),
        Measure(f"{source} at step {at}, which all reached", f"Return at {at}", scores),
    ]


@styled()
def draw_history(
    trials: pd.DataFrame,
    objective: Measure,
    progress: Sequence[Measure] = (),
    *,
    maximize: bool,
    winner: int | None = None,
) -> Figure:
    """A panel for each measure, with the trials in order. The objective's has the best so far."""
    measures = [*progress, objective]
    sheet = Sheet([1] * len(measures), "Search history" if progress else "")
    legend: Legend = {}
    for axes, measure in zip(sheet.panels, measures, strict=True):
        title = measure.title if progress else "Search history"
        label_axes(axes, title, "Trial" if measure is objective else "", measure.label)
        if trials.empty:
            say_empty(axes, "No trials")
            return sheet.finish()
        legend |= _scatter_trials(axes, trials, trials["number"], measure, winner)
        count_along_x(axes)
    best = objective.values.astype(float).mask(trials["state"] == "INFEASIBLE")
    if best.notna().any():
        best = (best.cummax() if maximize else best.cummin()).ffill()
        [line] = axes.step(trials["number"], best, where="post", color=_BLUE, alpha=0.5, zorder=1)
        legend[line] = "Best so far"
    add_legend(axes, one_each(legend))
    return sheet.finish()


@styled()
def draw_parameters(
    trials: pd.DataFrame,
    measures: Sequence[Measure],
    log_scaled: Collection[str] = (),
    near_one: Collection[str] = (),
    winner: int | None = None,
) -> Figure:
    """One measure, or two side by side, against each parameter on the scale of its search."""
    names = [name for name in trials if name not in _TRIAL_COLUMNS and trials[name].notna().any()]
    wide = [name for name in names if _needs_room(name, trials[name].dropna())]
    names = [*wide, *(name for name in names if name not in wide)]
    n_wide, n_panels = len(wide) * len(measures), len(names) * len(measures)
    is_alone = len(measures) == 1
    heading = f"{measures[0].title}, by parameter" if is_alone else "All trials, by parameter"
    sheet = Sheet([1] * n_wide + in_pairs(n_panels - n_wide) or [1], heading)
    if not names:
        say_empty(sheet.panels[0], "No parameters")
        return sheet.finish()
    legend: Legend = {}
    for axes, (name, measure) in zip(sheet.panels, product(names, measures), strict=True):
        users = trials[trials[name].notna()]
        x = _lay_out_parameter(axes, users[name], log=name in log_scaled)
        if name in near_one and x.max() < 1:
            _scale_by_distance_from_one(axes, x)
        legend |= _scatter_trials(axes, users, x, measure, winner)
        label_axes(axes, "", name, "" if is_alone else measure.label)
    add_legend(sheet.panels[-1], one_each(legend))
    return sheet.finish()


@styled()
def draw_constraints(
    trials: pd.DataFrame,
    objective: Measure,
    metrics: pd.DataFrame,
    bounds: Sequence[tuple[str, float, bool]],
    winner: int | None = None,
) -> Figure:
    """The objective against each metric. A bound is a metric, a value, and whether it is a most."""
    names = list(dict.fromkeys(name for name, *_ in bounds))
    sheet = Sheet([1] * len(names), "The objective against each constraint")
    complete, legend = trials[objective.values.notna()], Legend()
    for axes, name in zip(sheet.panels, names, strict=True):
        own = [(bound, is_most) for metric, bound, is_most in bounds if metric == name]
        axes.update_datalim([(bound, 0) for bound, _ in own], updatey=False)
        legend |= _scatter_trials(axes, complete, metrics[name][complete.index], objective, winner)
        left, right = axes.set_xlim(axes.get_xlim())
        for bound, is_most in own:
            beyond = axes.axvspan(bound, right if is_most else left, color=_RED, alpha=0.07, lw=0)
            legend[beyond] = "Beyond the bound"
        label_axes(axes, "", name, objective.label)
    add_legend(sheet.panels[-1], one_each(legend), ["On the seeds of the search"])
    return sheet.finish()


@styled()
def draw_importances(importances: Mapping[str, tuple[float, bool]], n_trials: int) -> Figure:
    """From each parameter's share, and whether that is more than chance. The first is on top."""
    height = 1.35 + 0.3 * max(len(importances), 2)
    figure = Figure(figsize=(WIDTH, height), dpi=250, layout="constrained")
    figure.suptitle("Parameter importance")
    axes, trials = figure.add_subplot(), count(n_trials, "trial")
    if not any(is_clear for _, is_clear in importances.values()):
        axes.set_axis_off()
        message = f"{trials} cannot tell which parameters matter."
        axes.text(0.5, 0.5, message, ha="center", va="center", color=INK)
        return figure
    rows = range(len(importances))
    shares = [share if is_clear else 0 for share, is_clear in importances.values()]
    labels = [
        f"{share:.2f}" if is_clear else f"{trials} cannot tell it from chance"
        for share, is_clear in importances.values()
    ]
    axes.bar_label(axes.barh(rows, shares, 0.65, color=_BLUE), labels, padding=3, fontsize=9)
    axes.set_yticks(rows, [shorten(name, 24) for name in importances])
    axes.set(xlim=(0, 1.15), xticks=[0, 0.25, 0.5, 0.75, 1], ylim=(len(rows) - 0.5, -0.5))
    figure.supxlabel(f"Share of the ranking of {trials} that it alone explains", fontsize=9)
    axes.yaxis.grid(False)
    return figure


@styled()
def draw_test(
    tested: Mapping[str, tuple[Sequence[float | None], Sequence[float] | None]], objective: str
) -> Figure:
    """A row for each config: its seeds' scores, over their mean with its interval.

    A seed that has failed is None. It is counted in the row's name, and the row has no mean.
    """
    figure = Figure(figsize=(WIDTH, 1.3 + 0.55 * len(tested)), dpi=250, layout="constrained")
    axes = figure.add_subplot(title="The test", xlabel=shorten(objective, 45))
    legend: Legend = {}
    names = []
    for row, (name, (given, interval)) in enumerate(tested.items()):
        scores = np.array(given, dtype=float)
        failed = np.isnan(scores).sum()
        names.append(f"{name}\n{failed} of {len(scores)} failed" if failed else name)
        heights = row - np.linspace(0.3, 0, len(scores))  # or equal scores would hide each other
        [dots] = axes.plot(scores, heights, "o", color=_BLUE, markersize=4, alpha=0.7)
        [mean] = axes.plot(np.mean(scores), row + 0.2, "D", color=INK, markersize=5)
        legend |= {dots: "A seed", mean: "Mean"}
        if interval:
            legend[axes.plot(interval, [row + 0.2] * 2, color=INK)[0]] = "95% interval"
    axes.set_yticks(range(len(tested)), names)
    axes.set_ylim(len(tested) - 0.5, -0.5)
    axes.yaxis.grid(False)
    axes.locator_params("x", nbins=5)
    add_figure_legend(figure, one_each(legend))
    return figure


@styled()
def draw_trial_curves(
    curves: Sequence[Curve],
    highlight: str | None,
    threshold: float | None,
    title: str = "Trials",
    y_label: str = "Evaluation return",
    demos: Sequence[float] = (),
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
            legend[line] = f"{curve.label}, the winner"
    alpha = float(np.clip(15 / max(len(others), 1), 0.25, 0.8))
    for curve in others:
        shown = np.linspace(0, len(curve.x) - 1, min(len(curve.x), _POINTS_PER_TRIAL), dtype=int)
        x, value = curve.x[shown], curve.value[shown]
        [line] = axes.plot(x, value, color=MUTED, alpha=alpha, linewidth=0.8, marker=_dot(curve))
    if others:
        legend[line] = f"{'Other trials' if legend else 'Trials'} ({len(others)})"
    panel = Panel(title, curves, y_label=y_label, threshold=threshold, demos=demos)
    add_legend(axes, legend | finish_curve_axes(axes, panel))
    return sheet.finish()


def _dot(curve: Curve) -> str:
    """A marker for a curve that is too short to be a line."""
    return "." if len(curve.x) == 1 else ""


def _scatter_trials(
    axes: Axes, trials: pd.DataFrame, x: pd.Series, measure: Measure, winner: int | None
) -> Legend:
    """A failed trial is a line from top to bottom, since any height would read as a score."""
    values = measure.values[trials.index].astype(float)
    kinds = trials["state"].map(_KINDS).mask(trials["number"] == winner, "Winner")
    legend: Legend = {}
    for kind, look in _MARKS.items():
        if (chosen := (kinds == kind) & values.notna()).any():
            legend[axes.plot(x[chosen], values[chosen], linestyle="", **look)[0]] = kind
    for place in x[kinds == "Failed"]:
        legend[axes.axvline(place, color=_RED, linewidth=0.8, alpha=0.5, zorder=1)] = "Failed"
    # Every measure gets the same x axis, whichever trials it has.
    axes.update_datalim(np.column_stack([x, x]), updatey=False)
    axes.update_datalim([(0, y) for y in measure.beside], updatex=False)
    axes.margins(x=0.05, y=0.1)
    if measure.is_steps:
        axes.set_ylim(0, 1.1 * measure.values.max())
        axes.yaxis.set_major_formatter(compact)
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
        return _spread_out(labels.map(choices.index), 1)

    numbers = settings.astype(float)
    if log and (numbers > 0).all():
        axes.set_xscale("log")
        spread = numbers.max() / numbers.min()
        has_two_powers = np.floor(np.log10(numbers.max())) > np.ceil(np.log10(numbers.min()))
        subs = [1] if has_two_powers else [1, 3] if spread > 5 else [1, 2, 5]
        axes.xaxis.set_major_locator(LogLocator(subs=subs, numticks=3))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter("{x:g}")
    elif (numbers % 1 == 0).all():
        count_along_x(axes)
        if 1 < len(used := np.unique(numbers)) <= _MOST_SPREAD_OUT:
            gap = np.diff(used).min()
            if np.ptp(used) <= 4 * gap:  # spread so wide, they would read as other values
                axes.set_xticks(used)
            return _spread_out(numbers, gap)
    return numbers


def _spread_out(places: pd.Series, gap: float) -> pd.Series:
    """Trials of one value stand side by side, in their order, or they would hide each other."""
    alike = places.groupby(places)
    return places + 0.4 * gap * ((alike.cumcount() + 0.5) / alike.transform("size") - 0.5)


@styled()
def draw_effects(effects: Sequence[Effect], objective: str) -> Figure:
    """A row for each tuned value. It is gray where its interval includes no effect at all."""
    figure = Figure(figsize=(WIDTH, 1.1 + 0.45 * len(effects)), dpi=250, layout="constrained")
    axes = figure.add_subplot(xlabel=f"Effect on {shorten(objective, 30)} (95% interval)")
    figure.suptitle("What each tuned value is worth")
    axes.axvline(0, color=INK, linewidth=0.8)
    for row, one in enumerate(effects):
        if one["failure"]:
            place = axes.get_yaxis_transform()
            axes.text(0.02, row, "Fails without it", transform=place, va="center", color=INK)
            continue
        assert one["interval"]
        assert one["effect"] is not None
        low, high = one["interval"]
        color = MUTED if low <= 0 <= high else palette(1)[0]
        axes.plot([low, high], [row, row], color=color, linewidth=2)
        axes.plot(one["effect"], row, "o", color=color)
    labels = [
        f"{shorten(one['key'], 28)}\n{shorten(cell(one['untuned']), 12)} → "
        f"{shorten(cell(one['tuned']), 12)}"
        for one in effects
    ]
    axes.set_yticks(range(len(effects)), labels)
    axes.set_ylim(len(effects) - 0.5, -0.5)
    axes.yaxis.grid(False)
    return figure
