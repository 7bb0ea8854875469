"""Estimates and 95% intervals from the scores of a few seeds.

Each interval's method was chosen by its simulated coverage: see docs/how-it-works/statistics.md.
An interval is None when a sample has fewer than two values. Bootstraps have a fixed seed.
"""

import warnings
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads scipy.stats on first use: a run of one seed never does
from numpy.typing import ArrayLike

Interval = tuple[float, float]
Statistic = Callable[[Sequence[np.ndarray]], np.ndarray]
"""Reduces the scores of several envs, each with its seeds along the last axis."""

_CONFIDENCE = 0.95
_UPPER = 0.975
_Z = NormalDist().inv_cdf(_UPPER)
_TRIM = 0.25
_RESAMPLES = 4_000


class Estimate(NamedTuple):
    value: float
    interval: Interval | None


class Profile(NamedTuple):
    """The share of runs that score above each threshold, with its pointwise band."""

    thresholds: np.ndarray
    share: np.ndarray
    low: np.ndarray
    high: np.ndarray


def iqm(values: ArrayLike) -> float:
    """The interquartile mean: that of the middle half. Below four values, the plain mean."""
    return float(scipy.stats.trim_mean(_sample(values), _TRIM))


def mean_interval(values: ArrayLike) -> Interval | None:
    """Student's t interval."""
    sample = _sample(values)
    if len(sample) < 2:
        return None
    return _interval_of(lambda: scipy.stats.ttest_1samp(sample, 0), sample.mean())


def held_out_interval(values: ArrayLike, earlier: Sequence[float] = ()) -> Interval | None:
    """For the mean of a config that was chosen on `earlier` seeds, and tested on `values`.

    Student's t falls short where a few seeds fail, since a sample that lacks them looks both
    better and tighter. So this spans it and its Cornish-Fisher correction for skew, each from the
    spread and skew of the test's seeds and of all seeds. Only the test's say where it lies.
    """
    sample = _sample(values)
    if len(sample) < 2:
        return None
    n, mean = len(sample), sample.mean()
    bounds = [mean]
    t = np.array(scipy.stats.t.interval(_CONFIDENCE, n - 1))
    for seeds in (sample, _sample([*sample, *earlier])):
        if np.ptp(seeds):
            shifted = seeds - seeds[0]  # or scores that barely differ would lose their precision
            skew = scipy.stats.skew(shifted, bias=False) / (6 * np.sqrt(n))
            error = shifted.std(ddof=1) / np.sqrt(n)
            corrected = mean - error * (t - skew * (2 * t**2 + 1))
            # With two or three seeds the correction would run far beyond any score.
            bounds += [*(mean - error * t), *corrected.clip(seeds.min(), seeds.max())]
    return float(min(bounds)), float(max(bounds))


def iqm_interval(values: ArrayLike) -> Interval | None:
    """The span of two intervals: Yuen's fails on two peaks, and a bootstrap on three seeds."""
    yuen, bootstrap = yuen_interval(values), stratified_bootstrap([values]).interval
    if yuen is None or bootstrap is None:
        return None
    return min(yuen[0], bootstrap[0]), max(yuen[1], bootstrap[1])


def yuen_interval(values: ArrayLike) -> Interval | None:
    """Yuen's t interval for the IQM, from the winsorized variance."""
    sample = _sample(values)
    if len(sample) < 2:
        return None
    kept = len(scipy.stats.trimboth(sample, _TRIM))
    winsorized = scipy.stats.mstats.winsorize(sample, _TRIM)
    error = np.sqrt(len(sample) * winsorized.var() / (kept * (kept - 1)))
    low, high = iqm(sample) + error * np.array(scipy.stats.t.interval(_CONFIDENCE, kept - 1))
    return float(low), float(high)


def difference_interval(a: ArrayLike, b: ArrayLike) -> Interval | None:
    """Welch's t interval for mean(a) - mean(b)."""
    a, b = _sample(a), _sample(b)
    if min(len(a), len(b)) < 2:
        return None
    return _interval_of(lambda: scipy.stats.ttest_ind(a, b, equal_var=False), a.mean() - b.mean())


def probability_of_improvement(a: ArrayLike, b: ArrayLike) -> float:
    """The chance that a seed of `a` scores above a seed of `b`. A tie counts half."""
    a, b = _sample(a), _sample(b)
    return float(scipy.stats.mannwhitneyu(a, b, method="asymptotic").statistic) / (len(a) * len(b))


# Over several envs, after Agarwal et al. (2021). `envs` holds each env's normalized scores.


def pooled_iqm(envs: Sequence[np.ndarray]) -> np.ndarray:
    """The IQM of all runs together, so an env with more seeds weighs more."""
    return scipy.stats.trim_mean(np.concatenate(envs, axis=-1), _TRIM, axis=-1)


def mean_of_envs(envs: Sequence[np.ndarray]) -> np.ndarray:
    return np.mean([scores.mean(axis=-1) for scores in envs], axis=0)


def stratified_bootstrap(envs: Sequence[ArrayLike], statistic: Statistic = pooled_iqm) -> Estimate:
    """A statistic over envs, with an interval from resampling the seeds within each env.

    Plain percentiles are too narrow with few seeds. They are moved outward, as in Hesterberg's
    expanded interval, for the bootstrap's small variance and for the t distribution's tails.
    """
    samples = _samples(envs)
    value = float(statistic(samples))
    seeds = min(map(len, samples))
    if seeds < 2:
        return Estimate(value, None)
    freedom = sum(len(sample) - 1 for sample in samples)
    upper = scipy.stats.norm.cdf(np.sqrt(seeds / (seeds - 1)) * scipy.stats.t.ppf(_UPPER, freedom))
    low, high = scipy.stats.bootstrap(
        [np.sort(sample) for sample in samples],
        lambda *resampled, axis: statistic(resampled),
        n_resamples=_RESAMPLES,
        confidence_level=2 * upper - 1,
        method="percentile",
        random_state=np.random.default_rng(0),
    ).confidence_interval
    return Estimate(value, (float(low), float(high)))


def average_improvement(a: Sequence[ArrayLike], b: Sequence[ArrayLike]) -> Estimate:
    """The probability of improvement, averaged over envs, with Newcombe's score interval."""
    pairs = list(zip(_samples(a), _samples(b), strict=True))
    value = float(np.mean([probability_of_improvement(*pair) for pair in pairs]))
    m, n = np.array([[len(x), len(y)] for x, y in pairs]).T
    if min(*m, *n) < 2:
        return Estimate(value, None)

    def variance(p: float) -> float:
        """Hanley and McNeil's, made symmetric in the two samples."""
        dependence = ((m + n) / 2 - 1) * ((1 - p) / (2 - p) + p / (1 + p))
        return float(np.mean(p * (1 - p) * (1 + dependence) / (m * n))) / len(pairs)

    return Estimate(value, _score_interval(value, variance))


def performance_profile(envs: Sequence[ArrayLike], thresholds: ArrayLike) -> Profile:
    """The run-score distribution, in which envs weigh the same, with Wilson's score band."""
    samples, levels = _samples(envs), _sample(thresholds)
    share = np.mean([np.greater.outer(sample, levels).mean(axis=0) for sample in samples], axis=0)
    runs = len(samples) * float(scipy.stats.hmean([len(sample) for sample in samples]))
    low, high = np.transpose([_score_interval(s, lambda p: p * (1 - p) / runs) for s in share])
    return Profile(levels, share, low, high)


def _sample(values: ArrayLike) -> np.ndarray:
    sample = np.asarray(values, dtype=float)
    if sample.ndim != 1 or not len(sample) or not np.isfinite(sample).all():
        raise ValueError(f"Expected a list of one or more finite numbers, got {values!r}.")
    return sample


def _samples(envs: Sequence[ArrayLike]) -> list[np.ndarray]:
    if not len(envs):
        raise ValueError("Expected the scores of one or more envs.")
    return [_sample(scores) for scores in envs]


def _interval_of(t_test: Callable[[], Any], estimate: float) -> Interval:
    """Equal scores, as on a solved env, give a point. SciPy warns of them, and gives NaN."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        low, high = np.nan_to_num(t_test().confidence_interval(_CONFIDENCE), nan=estimate)
    return float(low), float(high)


def _score_interval(observed: float, variance: Callable[[float], float]) -> Interval:
    """The probabilities that `observed` does not refute. It stays wide at 0 and at 1."""

    def excess(p: float) -> float:
        return (p - observed) ** 2 - _Z**2 * variance(p)

    inside = min(max(observed, 1e-9), 1 - 1e-9)
    low = scipy.optimize.brentq(excess, 0, inside) if observed > 0 else 0
    high = scipy.optimize.brentq(excess, inside, 1) if observed < 1 else 1
    return float(low), float(high)
