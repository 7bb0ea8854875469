"""Learning curves as numbers: smoothed along each seed, then averaged over seeds.

A mean is over the same seeds at every point, or it would jump whenever one came or left. So it
begins once all have a value, and a seed that has ended keeps its last. With several seeds, the band
is their spread. With one, `std` and `minmax` are the spread within the window, and `ci` gives no
band: one seed says nothing about other seeds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
import pandas as pd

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

_WINDOWS = (100, 50, 20, 10, 5, 2)
_WIDEST_SHARE = 1 / 8
_FRINGE = 1 / 20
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
    """If there are several, how many had not been cut short by each point."""
    holds_seeds: bool = False
    """Whether a seed that has stopped counts with its last value."""


def fit_window(seeds: Sequence[pd.DataFrame], most: int = _WINDOWS[0]) -> int:
    """The most episodes, as a round number, that nowhere span over an eighth of the run's steps.

    A wider window lags so far behind that a run which has solved its env seems not to have.
    """
    ends = [np.r_[0, one["l"].cumsum()] for one in seeds if len(one)]
    widest = _WIDEST_SHARE * max((steps[-1] for steps in ends), default=0)

    def fits(window: int) -> bool:
        spans = [steps[window:] - steps[:-window] for steps in ends if len(steps) > window]
        return bool(spans) and all(span.max() <= widest for span in spans)

    return next(filter(fits, [most, *(one for one in _WINDOWS if one < most)]), 1)


def rolling_curve(
    label: str,
    seeds: Sequence[pd.DataFrame],
    *,
    window: int = 100,
    x: Axis = "steps",
    band: Band = "ci",
    limit: float | None = None,
    stopped: Sequence[bool] = (),
) -> Curve:
    """The mean return of the last `window` episodes, from each seed's columns r, l, t and step."""
    returns = [returns_along(episodes, x) for episodes in seeds]
    return metric_curve(label, returns, window=window, band=band, limit=limit, stopped=stopped)


def returns_along(episodes: pd.DataFrame, x: Axis) -> pd.Series:
    """Each episode's return, indexed by where it ended."""
    check_axis(x)
    if episodes.empty or (x == "time" and not episodes["t"].any()):  # some logs have no clock
        return pd.Series()
    return pd.Series(episodes["r"].to_numpy(), index=_positions(episodes, x))


def metric_curve(
    label: str,
    seeds: Sequence[pd.Series],
    *,
    window: int = 1,
    band: Band = "ci",
    limit: float | None = None,
    stopped: Sequence[bool] = (),
) -> Curve:
    """The mean of a metric's last `window` finite values, from each seed's Series indexed by x.

    `stopped` says of each seed whether it was stopped on purpose.
    """
    _check_choice("band", band, get_args(Band))
    if window < 1:
        raise InputError(f"The window must be at least 1, not {window}.")
    every = zip(map(_finite_points, seeds), stopped or [False] * len(seeds), strict=True)
    usable = [(series, is_held) for series, is_held in every if len(series)]
    if not usable:
        return Curve(label, *np.empty((4, 0)))
    if len(usable) == 1:
        return _within_seed(label, usable[0][0], window, band, limit)
    return _over_seeds(label, usable, window, band, limit)


def usual_band(seeds: Sequence[pd.Series], over_seeds: Band) -> Band:
    """One seed's wins and losses get none, since nearly every window would span both."""
    if sum(len(one) > 0 for one in seeds) > 1:
        return over_seeds
    return "none" if any(one.nunique() == 2 for one in seeds) else "minmax"


def is_binary(seeds: Sequence[pd.Series]) -> bool:
    return {value for seed in seeds for value in seed.dropna().unique()[:3]} == {0, 1}


def as_share(curve: Curve) -> Curve:
    """With a band that stays between 0 and 1."""
    return replace(curve, low=curve.low.clip(0, 1), high=curve.high.clip(0, 1))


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


def check_axis(x: Axis) -> None:
    _check_choice("x axis", x, get_args(Axis))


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
    label: str,
    seeds: Sequence[tuple[pd.Series, bool]],
    window: int,
    band: Band,
    limit: float | None,
) -> Curve:
    x = np.unique(np.concatenate([seed.index for seed, _ in seeds]))
    ends = [np.inf if is_stopped else _end_of(seed, x) for seed, is_stopped in seeds]
    x = x[x >= max(seed.index[0] for seed, _ in seeds)]
    x = x[_shown(x, limit)]
    table = np.stack([_latest(seed.rolling(window, 1).mean(), x) for seed, _ in seeds])
    holds = any(is_stopped and (x > seed.index[-1]).any() for seed, is_stopped in seeds)
    mean, count = table.mean(axis=0), np.greater_equal.outer(ends, x).sum(axis=0)
    if band == "none":
        low, high = np.full((2, len(x)), np.nan)
        return Curve(label, x, mean, low, high, seeds=count, holds_seeds=holds)
    if band == "minmax":
        low, high = table.min(axis=0), table.max(axis=0)
    else:
        spread = table.std(axis=0, ddof=1)
        if band == "ci":
            from scipy.special import stdtrit  # a run's own plots need no SciPy

            spread *= stdtrit(len(seeds) - 1, 0.975) / np.sqrt(len(seeds))
        low, high = mean - spread, mean + spread
    return Curve(label, x, mean, low, high, f"{_BAND_NAMES[band]} over seeds", count, holds)


def _end_of(seed: pd.Series, x: np.ndarray) -> float:
    """Seeds that ran equally far end their last episodes a little apart, which cuts none short."""
    slack = max(np.diff(seed.index).max(initial=0), _FRINGE * (x[-1] - x[0]))
    return x[-1] if x[-1] - seed.index[-1] < slack else seed.index[-1]


def _latest(series: pd.Series, x: np.ndarray) -> np.ndarray:
    return series.to_numpy()[series.index.searchsorted(x, side="right") - 1]
