import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from rltrack.errors import InputError
from rltrack.media.curves import MAX_POINTS, curves_frame, fit_window, metric_curve, rolling_curve

NAN = np.nan


def episodes(returns, length=10, **columns):
    seconds = 0.5 * np.arange(1, len(returns) + 1)
    return pd.DataFrame({"r": returns, "l": length, "t": seconds, **columns})


@pytest.mark.parametrize(
    ("x", "expected"), [("steps", [10, 20, 30]), ("episodes", [1, 2, 3]), ("time", [0.5, 1, 1.5])]
)
def test_only_the_return_is_smoothed_and_early_windows_are_partial(x, expected):
    curve = rolling_curve("a", [episodes([1, 3, 8])], window=2, x=x)
    assert_allclose(curve.x, expected)
    assert_allclose(curve.value, [1, 2, 5.5])


def test_step_column_beats_the_sum_of_lengths():
    assert list(rolling_curve("a", [episodes([1, 2], step=[40, 44])]).x) == [40, 44]


@pytest.mark.parametrize(
    ("band", "low", "high"),
    [
        ("minmax", [1, 1, 3], [1, 3, 7]),
        ("std", [NAN, 2 - 2**0.5, 5 - 8**0.5], [NAN, 2 + 2**0.5, 5 + 8**0.5]),
        ("ci", [NAN] * 3, [NAN] * 3),
        ("none", [NAN] * 3, [NAN] * 3),
    ],
)
def test_one_seed_has_only_the_bands_of_its_window(band, low, high):
    curve = rolling_curve("a", [episodes([1, 3, 7])], window=2, band=band)
    assert_allclose([curve.low, curve.high], [low, high])


@pytest.mark.parametrize(
    ("band", "expected"),
    [
        ("ci", stats.ttest_1samp([1, 2, 6], 0).confidence_interval()),
        ("std", (3 - 7**0.5, 3 + 7**0.5)),
        ("minmax", (1, 6)),
        ("none", (NAN, NAN)),
    ],
)
def test_bands_over_seeds(band, expected):
    curve = rolling_curve("a", [episodes([r]) for r in (1, 2, 6)], band=band)
    assert_allclose([*curve.value, *curve.low, *curve.high], [3, *expected])


def test_a_mean_is_over_the_same_seeds_throughout():
    seeds = [episodes([0, 2, 4, 6, 8, 10]), episodes([100, 200], length=15), episodes([])]
    curve = rolling_curve("a", seeds, window=1, band="minmax")
    assert_allclose(curve.x, [15, 20, 30, 40, 50, 60])
    assert_allclose(curve.seeds, [2, 2, 2, 1, 1, 1])
    assert_allclose(curve.value, [50, 51, 102, 103, 104, 105])
    assert_allclose(curve.high, [100, 100, 200, 200, 200, 200])


def test_limit_cuts_the_curve_without_changing_it():
    seeds = [episodes([0, 2, 4, 6]), episodes([100, 200], length=15)]
    assert_allclose(rolling_curve("a", seeds, window=1, limit=20).value, [50, 51])


@pytest.mark.parametrize("count", [0, 1, 2])
def test_nothing_to_show_is_an_empty_curve(count):
    assert len(rolling_curve("a", [episodes([1])] * count, limit=5).x) == 0


@pytest.mark.parametrize("count", [1, 2])
def test_a_million_episodes_are_thinned_to_true_points(count):
    curve = rolling_curve("a", [episodes(np.arange(1e6))] * count, x="episodes", window=101)
    assert (len(curve.x), curve.x[0], curve.x[-1]) == (MAX_POINTS, 1, 1e6)
    assert_allclose(curve.value[1:], curve.x[1:] - 51)


def test_metrics_are_sorted_and_lose_what_is_not_finite():
    curve = metric_curve("a", [pd.Series([3, NAN, 1, np.inf], index=[30, 20, 10, 40])])
    assert_allclose([curve.x, curve.value], [[10, 30], [1, 3]])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"window": 0}, "at least 1"), ({"x": "step"}, "'steps'"), ({"band": "sd"}, "'std'")],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        rolling_curve("a", [episodes([1])], **options)


def test_frame_has_a_row_for_each_point():
    curves = [rolling_curve("a", [episodes([1, 3])], band="minmax"), rolling_curve("b", [])]
    assert curves_frame(curves).to_numpy().tolist() == [["a", 10, 1, 1, 1], ["a", 20, 2, 1, 3]]
    assert list(curves_frame([])) == ["source", "x", "value", "low", "high"]


@pytest.mark.parametrize(
    ("lengths", "most", "window"),
    [
        ([20] * 200 + [500] * 42, 100, 5),
        ([1000] * 1000, 100, 100),
        ([1000] * 1000, 30, 30),
        ([10] * 3, 100, 1),
        ([], 100, 1),
    ],
)
def test_the_window_fits_the_longest_episodes(lengths, most, window):
    assert fit_window([episodes(lengths, length=lengths)], most) == window


def test_a_seed_that_was_stopped_keeps_its_last_value():
    seeds = [episodes([0, 2, 4, 6]), episodes([100, 200])]
    curve = rolling_curve("a", seeds, window=1, band="minmax", stopped=[False, True])
    assert_allclose(curve.value, [50, 101, 102, 103])
    assert_allclose(curve.high, [100, 200, 200, 200])
    assert curve.holds_seeds


@pytest.mark.parametrize("x", ["steps", "episodes", "time"])
def test_a_mean_does_not_plunge_where_only_the_worst_seed_is_left(x):
    good, bad = episodes([500] * 9, length=500), episodes([20] * 249, length=20)
    curve = rolling_curve("a", [good, good, bad], window=5, x=x)
    assert_allclose(curve.value, 340)
    assert curve.seeds[-1] == (3 if x == "steps" else 1)
