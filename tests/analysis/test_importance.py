import numpy as np
import pandas as pd
import pytest

from rltrack.analysis.importance import importances, places

RANDOM = np.random.default_rng(0)
X, OTHER, NOISE = RANDOM.uniform(size=(3, 30))


def clear(outcomes, **params):
    found = importances(pd.DataFrame(params), np.asarray(outcomes))
    return [key for key, one in found.items() if one.is_clear]


def test_trials_meet_at_the_last_evaluation_that_both_reached():
    complete, lucky, weak, failed = [5, 6, 7], [1, 2, 3], [3], []
    assert list(places([9, 8, None, None], [complete, lucky, weak, failed])) == [3, -1, 1, -3]
    assert list(places([9, 9, 1], [[], [], []])) == [1, 1, -2]


@pytest.mark.parametrize("effect", [X, -abs(X - 0.5), X > 0.7], ids=["slope", "peak", "cliff"])
def test_the_option_that_matters_is_told_from_one_that_does_nothing(effect):
    assert clear(effect + 0.1 * NOISE, idle=OTHER, real=X) == ["real"]


def test_two_options_that_matter_do_not_hide_each_other():
    a, b = np.tile([0, 1, 2, 3], 3), np.repeat([0, 1, 2], 4)
    assert sorted(clear(a + 1.4 * b + 0.1 * NOISE[:12], a=a, b=b, idle=OTHER[:12])) == ["a", "b"]


def test_an_idle_option_that_a_sampler_has_settled_on_is_not_credited():
    assert clear(X + 0.1 * NOISE, idle=X + 0.3 * OTHER, real=X) == ["real"]


def test_choices_count_and_so_do_options_that_only_some_trials_have():
    buffer = np.where(OTHER > 0.5, "prioritized", "uniform")
    alpha = np.where(OTHER > 0.5, X, np.nan)
    assert clear((OTHER > 0.5) + 0.1 * NOISE, alpha=alpha, buffer=buffer) == ["buffer"]


@pytest.mark.parametrize("outcomes", [NOISE, np.ones(30), [1, 1, 1, 1, 0], [1, 2], [1]])
def test_noise_ties_and_few_trials_tell_nothing(outcomes):
    assert not clear(outcomes, a=X[: len(outcomes)], b=OTHER[: len(outcomes)])
