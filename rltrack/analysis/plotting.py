"""Sources as panels of curves: a panel for each env."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from rltrack.analysis.scores import has_cut_points
from rltrack.analysis.sources import Seed, Source
from rltrack.analysis.wall_time import seconds_of_points
from rltrack.errors import InputError, suggest
from rltrack.media.curves import (
    X_LABELS,
    Axis,
    Band,
    Curve,
    as_share,
    check_axis,
    curves_frame,
    fit_window,
    is_binary,
    metric_curve,
    returns_along,
    usual_band,
)
from rltrack.media.figures import Panel
from rltrack.storage.record import demos_returns, was_stopped
from rltrack.text import CUT_MARK, CUT_NOTE, cell, count


def make_panels(
    sources: Sequence[Source],
    notes: Sequence[str] = (),
    *,
    metric: str | None = None,
    window: int | None = None,
    x: Axis = "steps",
    band: Band | None = None,
    limit: float | None = None,
    title: str | None = None,
) -> tuple[list[Panel], list[str]]:
    """The panels, and `notes` with a line more about each thing that is left out of them."""
    check_axis(x)
    envs = dict.fromkeys(source.env for source in sources)
    windows = dict.fromkeys(envs, 1 if window is None else window)
    if window is None and not metric:
        windows = {env: _fitted_window(sources, env, x, limit) for env in envs}
    notes, known = list(notes), set[str]()
    curves: dict[str, list[Curve]] = {}
    for source in sources:
        if metric:
            logged = [seed.metrics() for seed in source.seeds]
            known.update(*logged)
            series = [
                _metric_along(seed, metric, metrics.get(metric, pd.Series()), x)
                for seed, metrics in zip(source.seeds, logged, strict=True)
            ]
            smoothing = windows[source.env]
        else:
            series, smoothing = _returns_along(source, x, windows[source.env])
        curve = metric_curve(
            source.label,
            series,
            window=smoothing,
            band=band or usual_band(series, "ci"),
            limit=limit,
            stopped=[was_stopped(seed.run) for seed in source.seeds],
        )
        if metric and (metric.endswith("_success") or is_binary(series)):
            curve = as_share(curve)
        empty = {s.name: s for s, one in zip(source.seeds, series, strict=True) if one.empty}
        if len(curve.x):
            curves.setdefault(source.env, []).append(curve)
        elif not empty or [one.label for one in sources].count(source.label) == 1:
            empty = {source.label: source.seeds[0]}
        notes += [cell(f"Left out {n}: {_lack(seed, metric, x)}") for n, seed in empty.items()]
        if band == "ci" and len(curve.x) and curve.seeds is None:
            notes.append(f"{source.label} has no band: an interval needs two seeds or more.")
    if not curves:
        hint = suggest(metric, known) if metric and metric not in known else ""
        raise InputError(" ".join(["There is nothing to plot.", *notes[-3:], hint]))

    for source in filter(lambda source: source.is_baseline and source.env in curves, sources):
        curves[source.env] = _with_level_line(curves[source.env], source.label)

    cut = {(one.env, one.label) for one in sources if metric and has_cut_points(one, metric)}
    notes += [CUT_NOTE] if cut else []

    is_return = metric is None or metric.endswith(("_return", "return_mean"))
    thresholds = {s.env: s.threshold for s in sources if s.threshold is not None and is_return}

    def y_label(env: str) -> str:
        mean = f" (mean of {count(windows[env], 'point' if metric else 'episode')})"
        return cell(metric or "Return") + (mean if windows[env] > 1 and not means(env) else "")

    def means(env: str) -> list[str]:
        seeds = [seed for one in sources if one.env == env and not metric for seed in one.seeds]
        tags = (seed.summary.returns_tag for seed in seeds if seed.summary.has_mean_returns)
        return list(dict.fromkeys(map(cell, tags)))

    def note(env: str) -> str:
        if logged := means(env):
            has_episodes = any(len(s.episodes) for o in sources if o.env == env for s in o.seeds)
            others = f"; others: mean of {count(windows[env], 'episode')}" if has_episodes else ""
            return f"As logged: {', '.join(logged)}{others}"
        marked = [one.label for one in curves[env] if (env, one.label) in cut]
        whose = "" if len(marked) == len(curves[env]) else f" of {', '.join(marked)}"
        return f"{CUT_MARK} Includes cut episodes{whose}" if marked else ""

    def heading(env: str) -> str:
        return cell(f"{title}: {env}" if len(curves) > 1 else title) if title else env

    def panel(env: str) -> Panel:
        runs = [seed.run for one in sources if one.env == env for seed in one.seeds if seed.run]
        demos = demos_returns(runs) if is_return else ()
        labels = X_LABELS[x], y_label(env)
        return Panel(heading(env), curves[env], *labels, thresholds.get(env), note(env), demos)

    return list(map(panel, curves)), notes


def _returns_along(source: Source, x: Axis, window: int) -> tuple[list[pd.Series], int]:
    """Each seed's returns, and the window to smooth them by. Means are not smoothed again."""
    seeds = source.seeds
    series = [returns_along(one.episodes if x == "episodes" else one.returns, x) for one in seeds]
    if not any(seed.summary.has_mean_returns for seed in seeds):
        return series, window
    return [
        own if seed.summary.has_mean_returns or own.empty else own.rolling(max(window, 1), 1).mean()
        for seed, own in zip(seeds, series, strict=True)
    ], min(window, 1)


def _lack(seed: Seed, metric: str | None, x: Axis) -> str:
    if x != "steps" and (metric in seed.metrics() if metric else len(seed.returns)):
        return f"its log does not count {'seconds' if x == 'time' else x}."
    return (not metric and seed.why_no_returns()) or f"it has no {metric or 'episodes'} to show."


def _metric_along(seed: Seed, key: str, by_step: pd.Series, x: Axis) -> pd.Series:
    if x == "steps" or by_step.empty:
        return by_step
    if x == "episodes":
        ends = seed.episodes["step"].searchsorted(by_step.index, side="right")
        return by_step.set_axis(ends) if len(seed.episodes) else pd.Series()
    if seed.run:
        timed = by_step.set_axis(seconds_of_points(seed.run, seed.returns, {key: by_step})[key])
    else:
        timed = pd.Series(seed.series[key].value, seed.series[key].seconds)
    return timed if timed.index.max() > 0 else pd.Series()  # some logs have no clock


def _with_level_line(curves: list[Curve], label: str) -> list[Curve]:
    """A baseline's curve is only noise around its mean, which is drawn across the panel."""
    ends, no_band = np.array([0, max(curve.x[-1] for curve in curves)]), np.full(2, np.nan)
    return [
        Curve(label, ends, np.full(2, one.value.mean()), no_band, no_band)
        if one.label == label
        else one
        for one in curves
    ]


def _fitted_window(sources: Sequence[Source], env: str, x: Axis, limit: float | None) -> int:
    """One for all the curves of a panel, so that they can be compared."""
    seeds = [seed.episodes for source in sources if source.env == env for seed in source.seeds]
    if limit is not None:
        seeds = [episodes[returns_along(episodes, x).index <= limit] for episodes in seeds]
    return fit_window(seeds)


def panels_frame(panels: Sequence[Panel]) -> pd.DataFrame:
    """The plotted numbers. A label that is in several panels gets each one's title."""
    uses = Counter(curve.label for panel in panels for curve in panel.curves)
    return curves_frame(
        [
            replace(curve, label=f"{curve.label} ({panel.title})")
            if uses[curve.label] > 1
            else curve
            for panel in panels
            for curve in panel.curves
        ]
    )
