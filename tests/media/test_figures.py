import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest

from rltrack.errors import InputError
from rltrack.media.curves import metric_curve
from rltrack.media.figures import Panel, draw_panels, draw_training, save_figure

RISING = pd.Series([1.0, 2.0, 4.0], index=[1000, 2000, 3000])


def legend_of(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def one_panel(*seeds, label="dqn", title="CartPole", **options):
    return draw_panels([Panel(title, [metric_curve(label, seeds)], **options)])


@pytest.mark.parametrize(
    ("suffix", "magic"),
    [(".png", b"\x89PNG"), (".JPG", b"\xff\xd8"), (".svg", b"<?xml"), (".pdf", b"%PDF")],
)
def test_suffix_chooses_the_format(tmp_path, suffix, magic):
    path = tmp_path / "plots" / f"a{suffix}"
    save_figure(one_panel(RISING), path)
    assert path.read_bytes().startswith(magic)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "message"), [("a.txt", r"\.png"), ("dir.png", "a folder"), ("file/a.png", "write in")]
)
def test_bad_paths_are_named(tmp_path, name, message):
    (tmp_path / "dir.png").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=message):
        save_figure(one_panel(RISING), tmp_path / name)


def test_users_text_stays_text_and_their_settings_stay_theirs(tmp_path):
    text = r"_a $\nonsense$"
    before = mpl.rcParams.copy()
    figure = one_panel(RISING, label=text, title=text, y_label=text)
    save_figure(figure, tmp_path / "a.svg")
    assert (tmp_path / "a.svg").read_text().count(text) == 3
    assert mpl.rcParams.copy() == before
    assert figure.canvas.manager is None


def test_threshold_is_dashed_and_the_band_is_named():
    [axes] = one_panel(RISING, RISING + 1, threshold=475).axes
    assert legend_of(axes) == ["dqn", "95% CI over seeds", "Solved (475)"]
    assert (axes.lines[-1].get_linestyle(), axes.lines[-1].get_ydata()[0]) == ("--", 475)
    assert axes.get_ylim()[1] > 475


def test_stretch_with_fewer_seeds_is_marked_and_its_band_does_not_set_the_scale():
    [axes] = one_panel(RISING, RISING * [1, 1, 10], RISING.iloc[:2]).axes
    assert "Some seeds missing" in legend_of(axes)
    np.testing.assert_equal(axes.lines[-1].get_ydata(), [1, 2, np.nan])
    assert 22 < axes.get_ylim()[1] < 30


def test_label_keeps_its_color_across_panels():
    a, b = metric_curve("a", [RISING]), metric_curve("b", [RISING])
    first, second = draw_panels([Panel("1", [a, b]), Panel("2", [b])]).axes
    assert first.lines[0].get_color() != first.lines[1].get_color() == second.lines[0].get_color()


def test_curve_without_data_is_named():
    curves = [metric_curve("a", [RISING]), metric_curve("b", [])]
    assert legend_of(draw_panels([Panel("", curves)]).axes[0]) == ["a", "b (no data)"]


def test_training_has_a_panel_for_returns_each_loss_and_each_value():
    keys = ["value/q", "loss/critic", "train/rolling_return", "eval/return_mean", "noise/epsilon"]
    metrics = dict.fromkeys(keys, RISING)
    figure = draw_training("td3", [metrics, metrics | {"loss/actor": -RISING}], None)
    titles = [axes.get_title() for axes in figure.axes]
    assert titles == ["Returns", "loss/actor", "loss/critic", "value/q"]
    assert legend_of(figure.axes[0])[:2] == ["Training", "Evaluation"]
    np.testing.assert_equal(figure.axes[1].lines[0].get_data(), [RISING.index, -RISING])


def test_training_without_metrics_says_so():
    [axes] = draw_training("dqn", [{}], 475).axes
    assert axes.texts[0].get_text() == "No data"
