"""The interval of a study's winner."""

import numpy as np
import pytest
from scipy.stats import binomtest

from rltrack.stats import held_out_interval, mean_interval


def test_it_reaches_further_on_the_side_of_the_long_tail():
    scores = [500, 490, 500, 480, 500, 495, 500, 120]
    (low, high), (t_low, t_high) = held_out_interval(scores), mean_interval(scores)
    assert low < t_low - 50
    assert high == pytest.approx(t_high)
    assert held_out_interval(np.negative(scores)) == pytest.approx((-high, -low))


@pytest.mark.parametrize("failed", [1, 2, 3])
def test_a_few_failed_seeds_do_not_take_it_below_every_score(failed):
    low, _ = held_out_interval([140] * failed + [500] * (8 - failed), [500, 500])
    exact = binomtest(8 - failed, 8).proportion_ci().low
    assert 140 < low < 140 + 360 * exact


def test_skew_does_not_take_two_seeds_far_beyond_their_scores():
    assert held_out_interval([4, 6], [4, 4, 4, 4, 7]) == pytest.approx(mean_interval([4, 6]))


def test_it_is_students_on_symmetric_scores():
    assert held_out_interval([1, 3]) == pytest.approx(mean_interval([1, 3]))
    assert held_out_interval([1, 2, 3]) == pytest.approx(mean_interval([1, 2, 3]))
    assert held_out_interval([5, 5], [5]) == (5, 5)
    assert held_out_interval([5], [1, 9]) is None


def test_earlier_seeds_widen_it_but_never_narrow_or_move_it():
    low, high = held_out_interval([500] * 5, [500, 500, 100])
    assert low < 300
    assert high > 500
    assert held_out_interval([1, 2, 3], [2] * 8) == pytest.approx(mean_interval([1, 2, 3]))


def test_it_holds_the_mean_of_skewed_scores():
    samples = -np.random.default_rng(0).lognormal(size=(400, 18))
    low, high = np.transpose([held_out_interval(one[:10], one[10:]) for one in samples])
    assert np.mean((low < -np.exp(0.5)) & (-np.exp(0.5) < high)) > 0.9
