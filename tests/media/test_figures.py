from itertools import combinations

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest

from rltrack.errors import InputError
from rltrack.media.curves import metric_curve
from rltrack.media.figures import Panel, draw_panels, draw_training, save_figure
from rltrack.media.layout import palette

RISING = pd.Series([1.0, 2.0, 4.0], index=[1000, 2000, 3000])
RETURNS = Panel("", [metric_curve("Training", [RISING, RISING + 1])], threshold=475)


def legend_of(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def notes_of(axes):
    return axes.get_legend().get_title().get_text()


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
    assert legend_of(axes) == ["dqn", "Solved (475)"]
    assert notes_of(axes) == "Shaded: 95% CI over seeds"
    assert (axes.lines[-1].get_linestyle(), axes.lines[-1].get_ydata()[0]) == ("--", 475)
    assert axes.get_ylim()[1] > 475


def test_the_stretch_after_a_seed_was_cut_short_is_marked():
    [axes] = one_panel(RISING, RISING * [1, 1, 3], RISING.iloc[:2]).axes
    assert "some seeds have no later value" in notes_of(axes)
    np.testing.assert_equal([line.get_ydata() for line in axes.lines], [[1, 2, 6], [1, 2, np.nan]])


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
    figure = draw_training("td3", RETURNS, [metrics, metrics | {"loss/actor": -RISING}])
    titles = [axes.get_title() for axes in figure.axes]
    assert titles == ["Returns", "loss/actor", "loss/critic", "value/q"]
    np.testing.assert_equal(figure.axes[1].lines[0].get_data(), [RISING.index, -RISING])


def test_training_without_metrics_says_so():
    [axes] = draw_training("dqn", Panel("", []), [{}]).axes
    assert axes.texts[0].get_text() == "No data"


def test_a_legend_lies_between_its_panel_and_the_next():
    figure = draw_training("td3", RETURNS, [{"loss/actor": RISING}])
    returns, loss = figure.axes
    legend = returns.get_legend().get_window_extent()
    assert loss.title.get_window_extent().y1 < legend.y0
    assert legend.y1 < returns.xaxis.label.get_window_extent().y0
    assert 0 < legend.x0 < legend.x1 < figure.bbox.width


def test_each_band_has_a_swatch_of_its_color_and_says_what_it_is():
    one = metric_curve("a", [RISING], window=2, band="minmax")
    [axes] = draw_panels([Panel("", [one, metric_curve("b", [RISING, RISING + 1])])]).axes
    assert legend_of(axes) == ["a (Min to max in the window)", "b (95% CI over seeds)"]
    swatches = [patch.get_facecolor()[:3] for patch in axes.get_legend().get_patches()]
    assert swatches == [line.get_color() for line in axes.lines]


def test_no_two_of_eight_colors_are_alike():
    assert min(np.linalg.norm(np.subtract(*two)) for two in combinations(palette(8), 2)) > 0.25


@pytest.mark.filterwarnings("error")
def test_letters_that_the_font_lacks_are_no_cause_for_warnings(tmp_path):
    save_figure(one_panel(RISING, label="倒立摆", title="倒立摆 परीक्षण"), tmp_path / "a.png")
    assert (tmp_path / "a.png").stat().st_size


def test_only_the_first_of_many_losses_get_a_panel():
    figure = draw_training("many", RETURNS, [{f"loss/{n}": RISING for n in range(40)}])
    assert len(figure.axes) == 1 + 16
