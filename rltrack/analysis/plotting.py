"""Sources as panels of curves: a panel for each env."""

from collections.abc import Sequence

from rltrack.analysis.sources import Source
from rltrack.errors import InputError, suggest
from rltrack.media.curves import X_LABELS, Axis, Band, Curve, metric_curve, rolling_curve
from rltrack.media.figures import Panel


def make_panels(
    sources: Sequence[Source],
    *,
    metric: str | None = None,
    window: int | None = None,
    x: Axis = "steps",
    band: Band | None = None,
    limit: float | None = None,
) -> tuple[list[Panel], list[str]]:
    """The panels, and a line about each thing that is left out of them."""
    if metric and x != "steps":
        raise InputError("Metrics are logged by step. Leave out --x, or --metric.")
    window = window or (1 if metric else 100)
    notes = [note for source in sources for note in source.notes]
    curves: dict[str, list[Curve]] = {}
    known: set[str] = set()
    for source in sources:
        own_band = band or ("ci" if len(source.seeds) > 1 else "minmax")
        if metric:
            logged = [seed.metrics() for seed in source.seeds]
            known.update(*logged)
            series = [metrics[metric] for metrics in logged if metric in metrics]
            curve = metric_curve(source.label, series, window=window, band=own_band, limit=limit)
        else:
            episodes = [seed.episodes for seed in source.seeds]
            curve = rolling_curve(
                source.label, episodes, window=window, x=x, band=own_band, limit=limit
            )
        if len(curve.x):
            curves.setdefault(source.env, []).append(curve)
        else:
            notes.append(f"Left out {source.label}: it has no {metric or 'episodes'} to show.")
    if not curves:
        hint = suggest(metric, known) if metric and metric not in known else ""
        raise InputError(" ".join(["There is nothing to plot.", *notes[-3:], hint]))

    is_return = metric is None or metric.endswith(("_return", "return_mean"))
    thresholds = {one.env: one.threshold for one in sources if one.threshold is not None}
    y_label = metric or f"Return (mean of {window} episodes)"
    return [
        Panel(env, own, X_LABELS[x], y_label, thresholds.get(env) if is_return else None)
        for env, own in curves.items()
    ], notes
