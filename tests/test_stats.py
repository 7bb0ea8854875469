import numpy as np
import pytest
from scipy import stats as reference

from rltrack import stats

A = [3.0, 9.0, 4.0, 7.0, 100.0, 5.0, -20.0, 8.0]
B = [1.0, 4.0, 2.0, 6.0, 3.0]


def test_iqm_is_the_mean_of_the_middle_half():
    assert stats.iqm(A) == 6
    assert stats.iqm([1, 2, 9]) == 4


def test_t_intervals_are_students_and_welchs():
    assert stats.mean_interval([1, 3]) == pytest.approx((2 - 12.706, 2 + 12.706), abs=1e-3)
    # A constant sample adds no degree of freedom, as it would with a pooled variance.
    assert stats.difference_interval([1, 3], [0] * 9) == pytest.approx(stats.mean_interval([1, 3]))


def test_yuen_interval_matches_scipy():
    # Against a constant sample, Yuen's test of two samples is that of one.
    yuen = reference.ttest_ind(A, np.arange(8) * 1e-12, equal_var=False, trim=0.25)
    assert stats.yuen_interval(A) == pytest.approx(yuen.confidence_interval())


def test_iqm_interval_heeds_a_second_peak_that_trimming_hides():
    low, high = stats.iqm_interval([0, 0, *[500] * 8])
    assert low < 400
    assert high == 500
    assert stats.iqm_interval([1, 2, 9]) == pytest.approx(stats.mean_interval([1, 2, 9]))


def improvement_interval(a, b):
    return stats.average_improvement([a], [b]).interval


def test_one_seed_gives_no_interval():
    assert stats.mean_interval([1]) is None
    assert stats.iqm_interval([1]) is None
    assert stats.difference_interval([1], B) is None
    assert improvement_interval(A, [1]) is None
    assert stats.stratified_bootstrap([[1], [2, 3]]) == (2, None)


def test_equal_scores_give_a_point():
    assert stats.mean_interval([5, 5]) == stats.iqm_interval([5, 5]) == (5, 5)
    assert stats.difference_interval([5, 5], [3, 3]) == (2, 2)


@pytest.mark.parametrize("values", [[], [1, np.nan], [[1, 2]]])
def test_unusable_scores_are_refused(values):
    with pytest.raises(ValueError, match="finite numbers"):
        stats.mean_interval(values)


def test_improvement_is_the_share_of_pairs_won():
    assert stats.probability_of_improvement(A, B) == 30 / 40
    low, high = improvement_interval(A, B)
    assert improvement_interval(B, A) == pytest.approx((1 - high, 1 - low))


def test_a_clean_sweep_proves_more_with_more_seeds():
    lows = [improvement_interval([1] * n, [0] * n)[0] for n in (2, 5, 20)]
    assert lows[0] < 0.5 < lows[1] < lows[2] < 1
    assert improvement_interval([0, 0], [1, 1]) == pytest.approx((0, 1 - lows[0]))


def test_improvement_is_averaged_over_envs():
    value, (low, high) = stats.average_improvement([[2, 3], [0, 0, 0]], [[0, 1], [0, 0]])
    assert low < value == 0.75 < high


def test_bootstrap_resamples_within_envs_only():
    assert stats.stratified_bootstrap([[0, 0], [10] * 4], stats.mean_of_envs) == (5, (5, 5))


def test_bootstrap_repeats_whatever_the_order_of_seeds():
    assert stats.stratified_bootstrap([A, B]) == stats.stratified_bootstrap([A[::-1], B])


def test_bootstrap_of_a_normal_mean_is_as_wide_as_the_t_interval():
    scores = reference.norm.ppf(np.linspace(0.05, 0.95, 10))
    interval = stats.stratified_bootstrap([scores], stats.mean_of_envs).interval
    assert interval == pytest.approx(stats.mean_interval(scores), rel=0.07)


def test_profile_weighs_envs_alike():
    profile = stats.performance_profile([[0, 1], [2, 2, 2, 3]], [-1, 0, 2, 3])
    assert list(profile.share) == [1, 0.75, 0.125, 0]


@pytest.mark.parametrize(("threshold", "above"), [(0, 5), (3, 2), (6, 0)])
def test_profile_band_is_wilsons(threshold, above):
    profile = stats.performance_profile([B], [threshold])
    wilson = reference.binomtest(above, len(B)).proportion_ci(method="wilson")
    assert (*profile.low, *profile.high) == pytest.approx(wilson)
