"""Learning curves as numbers: smoothed along each seed, then averaged over seeds.

With several seeds, the band is their spread. Each seed counts from its first point to its last,
with its latest value, and never beyond. With one seed, `std` and `minmax` are the spread within
the window, and `ci` gives no band: one seed says nothing about how seeds differ.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from rltrack.errors import InputError, suggest

Axis = Literal["steps", "episodes", "time"]
Band = Literal["ci", "std", "minmax", "none"]

MAX_POINTS = 5_000
"""A longer curve keeps this many of its points, after smoothing over all of them."""

X_LABELS: dict[Axis, str] = {
    "steps": "Environment steps",
    "episodes": "Episodes",
    "time": "Time (s)",
}

_BAND_NAMES = {"ci": "95% CI", "std": "±1 s.d.", "minmax": "Min to max"}


@dataclass(frozen=True, eq=False)
class Curve:
    """A line and its band. `low` and `high` are NaN wherever there is no band."""

    label: str
    x: np.ndarray
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    band_label: str = ""
    seeds: np.ndarray | None = None
    """How many seeds stand behind each point, if there are several."""


def rolling_curve(
    label: str,
    seeds: Sequence[pd.DataFrame],
    *,
    window: int = 100,
    x: Axis = "steps",
    band: Band = "ci",
    limit: float | None = None,
) -> Curve:
    """The mean return of the last `window` episodes, from each seed's columns r, l, t and step."""
    returns = [returns_along(episodes, x) for episodes in seeds]
    return metric_curve(label, returns, window=window, band=band, limit=limit)


def returns_along(episodes: pd.DataFrame, x: Axis) -> pd.Series:
    """Each episode's return, indexed by where it ended."""
    _check_choice("x axis", x, get_args(Axis))
    if episodes.empty:
        return pd.Series()
    return pd.Series(episodes["r"].to_numpy(), index=_positions(episodes, x))


def metric_curve(
    label: str,
    seeds: Sequence[pd.Series],
    *,
    window: int = 1,
    band: Band = "ci",
    limit: float | None = None,
) -> Curve:
    """The mean of a metric's last `window` finite values, from each seed's Series indexed by x."""
    _check_choice("band", band, get_args(Band))
    if window < 1:
        raise InputError(f"The window must be at least 1, not {window}.")
    usable = [series for seed in seeds if len(series := _finite_points(seed))]
    if not usable:
        return Curve(label, *np.empty((4, 0)))
    if len(usable) == 1:
        return _within_seed(label, usable[0], window, band, limit)
    return _over_seeds(label, usable, window, band, limit)


def curves_frame(curves: Sequence[Curve]) -> pd.DataFrame:
    """A row for every point of every curve."""
    frames = [
        pd.DataFrame({"source": c.label, "x": c.x, "value": c.value, "low": c.low, "high": c.high})
        for c in curves
        if len(c.x)
    ]
    if not frames:
        return pd.DataFrame(columns=["source", "x", "value", "low", "high"])
    return pd.concat(frames, ignore_index=True)


def _check_choice(what: str, given: str, known: Sequence[str]) -> None:
    if given not in known:
        raise InputError(f"Unknown {what} {given!r}. {suggest(given, known)}")


def _positions(episodes: pd.DataFrame, x: Axis) -> np.ndarray:
    if x == "episodes":
        return np.arange(1, len(episodes) + 1)
    if x == "time":
        return episodes["t"].to_numpy()
    return (episodes["step"] if "step" in episodes else episodes["l"].cumsum()).to_numpy()


def _finite_points(series: pd.Series) -> pd.Series:
    values = series.astype(float)
    return values[np.isfinite(values) & values.index.notna()].sort_index(kind="stable")


def _shown(x: np.ndarray, limit: float | None) -> np.ndarray:
    """Which points of a sorted axis to keep. The first and the last always stay."""
    count = len(x) if limit is None else int(np.searchsorted(x, limit, side="right"))
    return np.linspace(0, count - 1, min(count, MAX_POINTS)).round().astype(int)


def _within_seed(
    label: str, series: pd.Series, window: int, band: Band, limit: float | None
) -> Curve:
    shown = _shown(series.index.to_numpy(), limit)
    windows = series.rolling(window, min_periods=1)
    x, mean = series.index.to_numpy()[shown], windows.mean().to_numpy()[shown]
    if window == 1 or band in ("ci", "none"):
        return Curve(label, x, mean, *np.full((2, len(x)), np.nan))
    if band == "minmax":
        low, high = windows.min().to_numpy()[shown], windows.max().to_numpy()[shown]
    else:
        std = windows.std().to_numpy()[shown]
        low, high = mean - std, mean + std
    return Curve(label, x, mean, low, high, f"{_BAND_NAMES[band]} in the window")


def _over_seeds(
    label: str, seeds: Sequence[pd.Series], window: int, band: Band, limit: float | None
) -> Curve:
    x = np.unique(np.concatenate([seed.index for seed in seeds]))
    x = x[_shown(x, limit)]
    table = np.ma.stack([_latest(seed.rolling(window, min_periods=1).mean(), x) for seed in seeds])
    mean, count = table.mean(axis=0).data, table.count(axis=0)
    if band == "none":
        low, high = np.full((2, len(x)), np.nan)
        return Curve(label, x, mean, low, high, seeds=count)
    if band == "minmax":
        edges = np.ma.stack([table.min(axis=0), table.max(axis=0)])
    else:
        spread = table.std(axis=0, ddof=1)
        if band == "ci":
            spread = spread * stdtrit(count - 1, 0.975) / np.sqrt(count)
        edges = np.ma.stack([mean - spread, mean + spread])
    low, high = np.where(count > 1, edges.data, np.nan)
    return Curve(label, x, mean, low, high, f"{_BAND_NAMES[band]} over seeds", count)


def _latest(series: pd.Series, x: np.ndarray) -> np.ma.MaskedArray:
    """The series' latest value at each x, masked before its start and after its end."""
    latest = series.index.searchsorted(x, side="right") - 1
    return np.ma.array(series.to_numpy()[latest], mask=(latest < 0) | (x > series.index[-1]))
