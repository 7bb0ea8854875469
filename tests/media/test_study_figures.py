import numpy as np
import pandas as pd
import pytest

from rltrack.media.curves import metric_curve
from rltrack.media.figures import save_figure
from rltrack.media.study_figures import (
    draw_history,
    draw_importances,
    draw_parameters,
    draw_trial_curves,
)

TRIALS = pd.DataFrame(
    {
        "number": range(5),
        "state": ["COMPLETE", "PRUNED", "COMPLETE", "FAIL", "COMPLETE"],
        "value": [2, 9, 1, np.nan, 3],
        "agent.lr": [1e-4, 1e-3, 1e-2, 1e-3, 1e-5],
        "agent.hidden": ["[256, 256]", r"$\no$", "[64]", "[64]", np.nan],
        "agent.double": [True, False, True, np.nan, True],
        "buffer.alpha": np.nan,
    }
)


def texts(labels):
    return [label.get_text() for label in labels]


@pytest.mark.parametrize(("maximize", "best"), [(True, [2, 2, 2, 2, 3]), (False, [2, 2, 1, 1, 1])])
def test_only_complete_trials_can_be_best(maximize, best):
    [axes] = draw_history(TRIALS, "final", maximize).axes
    assert list(axes.lines[-1].get_ydata()) == best
    assert texts(axes.get_legend().get_texts()) == ["Complete", "Pruned", "Failed", "Best so far"]


def test_each_used_parameter_gets_an_axis_of_its_kind(tmp_path):
    figure = draw_parameters(TRIALS, "final", {"agent.lr"})
    save_figure(figure, tmp_path / "a.png")
    hidden, lr, double = figure.axes
    assert lr.get_xscale() == "log"
    assert {"0.001", "0.01"} & set(texts(lr.get_xticklabels()))
    assert texts(hidden.get_xticklabels()) == ["[64]", r"$\no$", "[256, 256]"]
    assert hidden.lines[0].get_xydata().tolist() == [[2, 2], [0, 1]]
    assert texts(double.get_xticklabels()) == ["True", "False"]


def test_a_discount_factor_is_spaced_by_its_distance_from_one():
    trials = TRIALS[["number", "state", "value"]].assign(gamma=[0.85, 0.9, 0.99, 0.999, 0.9995])
    [axes] = draw_parameters(trials, "final", (), {"gamma"}).axes
    assert texts(axes.get_xticklabels()) == ["0.9", "0.99", "0.999"]
    assert axes.xaxis.get_transform().transform(axes.get_xticks()) == pytest.approx([1, 2, 3])


@pytest.mark.parametrize("trials", [TRIALS.iloc[:0], TRIALS.iloc[3:4]], ids=["none", "failed"])
def test_study_without_values_still_draws(tmp_path, trials):
    save_figure(draw_history(trials, "final", True), tmp_path / "history.svg")
    save_figure(draw_parameters(trials, "final", {"agent.lr"}), tmp_path / "parameters.svg")
    for path in tmp_path.iterdir():
        assert ("Failed" if len(trials) else "<!-- No ") in path.read_text()


def test_most_important_parameter_is_on_top():
    [axes] = draw_importances({"a.x": 0.3, "a.y": 0.6, "a.z": 0.1}).axes
    assert texts(axes.get_yticklabels()) == ["a.z", "a.x", "a.y"]
    assert [bar.get_width() for bar in axes.patches] == [0.1, 0.3, 0.6]


@pytest.mark.parametrize(
    ("highlight", "legend"), [("7", ["7", "Other trials (199)"]), (None, ["Trials (200)"])]
)
def test_many_trials_share_one_legend_entry(highlight, legend):
    curves = [metric_curve(str(n), [pd.Series([0, n])]) for n in range(200)]
    [axes] = draw_trial_curves(curves, highlight, None).axes
    assert len(axes.lines) == 200
    assert texts(axes.get_legend().get_texts()) == legend
