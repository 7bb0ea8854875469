"""Sources as panels of curves: a panel for each env."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from rltrack.analysis.solving import WINDOW
from rltrack.analysis.sources import Source
from rltrack.errors import InputError, suggest
from rltrack.media.curves import (
    X_LABELS,
    Axis,
    Band,
    Curve,
    curves_frame,
    metric_curve,
    returns_along,
)
from rltrack.media.figures import Panel
from rltrack.media.text import cell, count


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
    if metric and x != "steps":
        raise InputError("Metrics are logged by step. Leave out --x, or --metric.")
    window = (1 if metric else WINDOW) if window is None else window
    notes, known = list(notes), set[str]()
    curves: dict[str, list[Curve]] = {}
    for source in sources:
        if metric:
            logged = [seed.metrics() for seed in source.seeds]
            known.update(*logged)
            series = [metrics.get(metric, pd.Series()) for metrics in logged]
        else:
            series = [returns_along(seed.episodes, x) for seed in source.seeds]
        own_band = band or ("ci" if sum(len(one) > 0 for one in series) > 1 else "minmax")
        curve = metric_curve(source.label, series, window=window, band=own_band, limit=limit)
        empty = [seed.name for seed, one in zip(source.seeds, series, strict=True) if one.empty]
        if len(curve.x):
            curves.setdefault(source.env, []).append(curve)
        elif not empty or [one.label for one in sources].count(source.label) == 1:
            empty = [source.label]
        notes += [cell(f"Left out {n}: it has no {metric or 'episodes'} to show.") for n in empty]
        if band == "ci" and len(curve.x) and curve.seeds is None:
            notes.append(f"{source.label} has no band: an interval needs two seeds or more.")
    if not curves:
        hint = suggest(metric, known) if metric and metric not in known else ""
        raise InputError(" ".join(["There is nothing to plot.", *notes[-3:], hint]))

    is_return = metric is None or metric.endswith(("_return", "return_mean"))
    thresholds = {s.env: s.threshold for s in sources if s.threshold is not None and is_return}
    y_label = cell(metric or "Return")
    if window > 1:
        y_label += f" (mean of {count(window, 'point' if metric else 'episode')})"

    def heading(env: str) -> str:
        return cell(f"{title}: {env}" if len(curves) > 1 else title) if title else env

    return [
        Panel(heading(env), own, X_LABELS[x], y_label, thresholds.get(env))
        for env, own in curves.items()
    ], notes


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
