"""Which parameters made a difference to a study's trials, and whether the trials can tell.

Every trial counts, by its place among the others. A parameter is judged by what it adds to a
regression on those that matter. Judged alone, one that does nothing would seem to matter, since a
sampler settles on some value of it while the trials improve.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

# Limits on p-values, each shared out among the parameters.
_FALSE_ALARMS = 0.05
_WORTH_FITTING = 0.3  # lenient, since two that matter are each other's noise until one is fitted
_TRIALS_PER_DEGREE, _DEGREES = 8, (2, 4)
_NOISE = 1e-6  # of the whole variance, so that a perfect fit does not make rounding significant


class Importance(NamedTuple):
    share: float
    """Of the variance in the trials' places, less what chance would give."""
    is_clear: bool
    """Whether it is more than chance."""


def places(values: Sequence[float | None], curves: Sequence[Sequence[float]]) -> np.ndarray:
    """For each trial, how many it beats less how many beat it. Higher scores are better.

    Two complete trials meet on their values, and any others at the last evaluation that both
    reached. A trial that failed has neither a value nor a curve, and loses to all that did not.
    """
    value, lengths = np.array(values, float), np.array([len(curve) for curve in curves])
    is_complete, longest = ~np.isnan(value), max([*lengths, 1])
    table = np.array([np.pad(own or [np.nan], (0, longest), "edge")[:longest] for own in curves])
    reached = np.where(is_complete, longest, lengths)
    shared = np.minimum.outer(reached, reached)
    when_they_met = np.take_along_axis(table, np.maximum(shared - 1, 0), axis=1)
    lead = np.where(shared > 0, when_they_met - when_they_met.T, reached[:, None] - reached)
    lead = np.where(np.outer(is_complete, is_complete), value[:, None] - value, lead)
    return np.asarray(np.nansum(np.sign(lead), axis=1))


def importances(params: pd.DataFrame, outcomes: np.ndarray) -> dict[str, Importance]:
    """Of each column that varies, the most important first."""
    terms = {key: _terms(params[key]) for key in params if params[key].nunique() > 1}
    total = float(np.var(outcomes) * len(outcomes)) if terms else 0

    def fit(keys: Sequence[str]) -> tuple[float, int]:
        design = np.column_stack([np.ones(len(outcomes)), *(terms[key] for key in keys)])
        weights, _, rank, _ = np.linalg.lstsq(design, outcomes, rcond=1e-9)
        return float(np.sum((outcomes - design @ weights) ** 2)), len(outcomes) - int(rank)

    def test(key: str, beside: Sequence[str]) -> tuple[float, float]:
        """The F-test's p-value, and the share."""
        others = [one for one in beside if one != key]
        (before, freedom_before), (after, freedom) = fit(others), fit([*others, key])
        if not (total and freedom and (used := freedom_before - freedom)):
            return 1, 0
        gain, noise = before - after, max(after / freedom, _NOISE * total)
        chance = float(stats.f.sf(gain / used / noise, used, freedom))
        return chance, max(gain - used * noise, 0) / total

    level, chosen = _FALSE_ALARMS / max(len(terms), 1), list[str]()
    most = len(outcomes) // _TRIALS_PER_DEGREE + 1
    while len(chosen) < most and (
        chances := {key: test(key, chosen)[0] for key in terms if key not in chosen}
    ):
        if chances[likeliest := min(chances, key=chances.__getitem__)] >= _WORTH_FITTING / len(
            terms
        ):
            break
        chosen.append(likeliest)
    tests = {key: test(key, chosen) for key in terms}
    found = {key: Importance(share, chance < level) for key, (chance, share) in tests.items()}
    return dict(sorted(found.items(), key=lambda one: (not one[1].is_clear, -one[1].share)))


def _terms(settings: pd.Series) -> np.ndarray:
    """A column for each choice; or a polynomial in a number's rank, which suits any scale.

    A trial to which the parameter does not apply has the others' mean.
    """
    used = settings.dropna()
    if pd.api.types.infer_dtype(used) in ("integer", "floating", "mixed-integer-float"):
        degree = int(np.clip(len(used) // _TRIALS_PER_DEGREE, *_DEGREES))
        ranks = 2 * stats.rankdata(used.astype(float)) / len(used) - 1
        columns = np.vander(ranks, degree + 1)[:, :-1]
    else:
        columns = pd.get_dummies(used.astype(str)).to_numpy(float)
    terms = np.zeros((len(settings), columns.shape[1]))
    terms[settings.notna()] = columns - columns.mean(axis=0)
    return terms
