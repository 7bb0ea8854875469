from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from rltrack.media.curves import metric_curve
from rltrack.media.figures import save_figure
from rltrack.media.study_figures import (
    Measure,
    draw_history,
    draw_importances,
    draw_parameters,
    draw_trial_curves,
    progress_measures,
)

TRIALS = pd.DataFrame(
    {
        "number": range(5),
        "state": ["COMPLETE", "PRUNED", "COMPLETE", "FAIL", "COMPLETE"],
        "agent.lr": [1e-4, 1e-3, 1e-2, 1e-3, 1e-5],
        "agent.hidden": ["[256, 256]", r"$\no$", "[64]", "[64]", np.nan],
        "agent.double": [True, False, True, np.nan, True],
        "buffer.alpha": np.nan,
    }
)
FINAL = Measure("final", "final", pd.Series([2, np.nan, 1, np.nan, 3]))


def marks(axes):
    return {line.get_marker(): line.get_xydata().tolist() for line in axes.lines}


def texts(labels):
    return [label.get_text() for label in labels]


@pytest.mark.parametrize(("maximize", "best"), [(True, [2, 2, 2, 2, 3]), (False, [2, 2, 1, 1, 1])])
def test_only_complete_trials_can_be_best(maximize, best):
    [axes] = draw_history(TRIALS, FINAL, maximize=maximize).axes
    assert list(axes.lines[-1].get_ydata()) == best
    assert texts(axes.get_legend().get_texts()) == ["Complete", "Failed", "Best so far"]


def test_pruned_trials_show_how_far_they_got_and_their_score_at_a_shared_step():
    scores = {0: [0, 5, 6, 7], 1: [0, 1], 2: [0, 4, 4, 4], 3: [0], 4: [0, 3, 8, 9]}
    curves = {
        n: metric_curve("", [pd.Series(own, index=1000 * np.arange(len(own)))])
        for n, own in scores.items()
    }
    progress = progress_measures(TRIALS, curves)
    reach, shared, final = draw_history(TRIALS, FINAL, progress, maximize=True, winner=4).axes
    assert (marks(reach)["v"], marks(reach)["*"]) == ([[1, 1000]], [[4, 3000]])
    assert (marks(shared)["v"], marks(shared)["o"]) == ([[1, 1]], [[0, 5], [2, 4]])
    assert shared.get_ylabel() == "Return at 1k"
    assert "v" not in marks(final)
    assert reach.get_xlim() == final.get_xlim()

    left, right = draw_parameters(TRIALS[["number", "state", "agent.lr"]], progress).axes
    assert (marks(left)["v"], marks(right)["v"]) == ([[1e-3, 1000]], [[1e-3, 1]])
    assert not progress_measures(TRIALS.replace("PRUNED", "COMPLETE"), curves)


def test_each_used_parameter_gets_an_axis_of_its_kind(tmp_path):
    figure = draw_parameters(TRIALS, [FINAL], {"agent.lr"})
    save_figure(figure, tmp_path / "a.png")
    hidden, lr, double = figure.axes
    assert lr.get_xscale() == "log"
    assert {"0.001", "0.01"} & set(texts(lr.get_xticklabels()))
    assert texts(hidden.get_xticklabels()) == ["[64]", r"$\no$", "[256, 256]"]
    assert hidden.lines[0].get_xydata().round().tolist() == [[2, 2], [0, 1]]
    assert texts(double.get_xticklabels()) == ["True", "False"]


def test_a_discount_factor_is_spaced_by_its_distance_from_one():
    trials = TRIALS[["number", "state"]].assign(gamma=[0.85, 0.9, 0.99, 0.999, 0.9995])
    [axes] = draw_parameters(trials, [FINAL], (), {"gamma"}).axes
    assert texts(axes.get_xticklabels()) == ["0.9", "0.99", "0.999"]
    assert axes.xaxis.get_transform().transform(axes.get_xticks()) == pytest.approx([1, 2, 3])


@pytest.mark.parametrize("trials", [TRIALS.iloc[:0], TRIALS.iloc[3:4]], ids=["none", "failed"])
def test_study_without_values_still_draws(tmp_path, trials):
    none = FINAL._replace(values=FINAL.values[trials.index])
    save_figure(draw_history(trials, none, maximize=True), tmp_path / "history.svg")
    save_figure(draw_parameters(trials, [FINAL], {"agent.lr"}), tmp_path / "parameters.svg")
    for path in tmp_path.iterdir():
        assert ("Failed" if len(trials) else "<!-- No ") in path.read_text()


def test_importance_has_a_bar_only_where_the_trials_can_tell():
    [axes] = draw_importances({"a.y": (0.6, True), "a.x": (0.3, False)}, 20).axes
    assert [bar.get_width() for bar in axes.patches] == [0.6, 0]
    assert texts(axes.texts) == ["0.60", "20 trials cannot tell it from chance"]
    [axes] = draw_importances({"a.x": (0.8, False)}, 5).axes
    assert texts(axes.texts) == ["5 trials cannot tell which parameters matter."]


@pytest.mark.parametrize(
    ("highlight", "legend"),
    [("7", ["7, the winner", "Other trials (199)"]), (None, ["Trials (200)"])],
)
def test_many_trials_share_one_legend_entry(highlight, legend):
    curves = [metric_curve(str(n), [pd.Series([0, n])]) for n in range(200)]
    [axes] = draw_trial_curves(curves, highlight, None).axes
    assert len(axes.lines) == 200
    assert texts(axes.get_legend().get_texts()) == legend


def test_small_panels_have_legible_ticks_at_the_values_tried():
    trials = TRIALS[["number", "state"]].assign(
        lr=[3e-4, 1e-3, 5e-3, 1e-2, 2e-2], n_steps=[8, 8, 16, 32, 32]
    )
    figure = draw_parameters(trials, [FINAL, FINAL], {"lr"})
    figure.draw_without_rendering()
    lr, _, n_steps, _ = figure.axes
    assert texts(n_steps.get_xticklabels()) == ["8", "16", "32"]
    boxes = [label.get_window_extent() for label in lr.get_xticklabels()]
    assert all(left.x1 < right.x0 for left, right in pairwise(boxes))
