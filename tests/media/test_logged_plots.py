"""What the plots say of runs whose returns are known."""

import pytest

import rltrack
from rltrack.media import figures
from rltrack.storage.record import RunRecord
from rltrack.tracking.artifacts import log_plots
from rltrack.tracking.writer import RunWriter
from support import train
from support.records import store_run


class Quits(rltrack.Callback):
    """Seed 0 scores 10 and stops halfway. The other scores 0."""

    interval = 10

    def on_interval(self, run):
        run.log({"train/level": 10 * (run.seed == 0)})
        if run.seed == 0 and run.step >= 50:
            run.stop("it is good enough.")


def logged_axes(writer):
    drawn = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(figures, "save_figure", lambda one, path: drawn.update({path.stem: one}))
        log_plots(writer, [writer.reader()], 100, 475)
    return drawn["rolling_reward"].axes[0]


@pytest.mark.parametrize(("returns", "is_shaded"), [([1, 2], False), ([1, 2, 3], True)])
def test_returns_that_are_only_wins_and_losses_get_no_band(returns, is_shaded):
    axes = logged_axes(RunWriter(store_run("run", [1.0], returns=returns * 40) / "seed-0"))
    assert ("Shaded" in axes.get_legend().get_title().get_text()) == is_shaded


def test_a_run_that_has_learned_shows_it_with_its_window_and_evaluations():
    writer = RunWriter(store_run("quick", [500.0], returns=[20] * 40 + [500] * 20) / "seed-0")
    writer.metrics(600, {"eval/return_mean": 490})
    axes = logged_axes(writer)
    assert [line.get_ydata()[-1] for line in axes.lines] == [500, 490, 475]
    assert "the last 5 episodes" in axes.get_legend().get_title().get_text()
    assert rltrack.plot("quick").figure.axes[0].get_ylabel() == "Return (mean of 5 episodes)"


def test_means_do_not_fall_when_a_good_seed_stops(no_plots):
    quits = f"{__file__}:Quits"
    result = train("dqn", "CartPole-v1", seeds="0-1", steps=100, callbacks=[quits], engine="eager")
    assert list(result.runs.steps) == [50, 100]
    means = RunRecord.read(result.folder).metric("train/level")
    assert (means.index[-1], set(means)) == (100, {5})
    assert set(result.plot(metric="train/level").data["value"]) == {5}


@pytest.mark.parametrize(("seeds", "band"), [(1, []), (2, [0, 1])])
def test_the_band_of_a_yes_or_no_metric_stays_a_share(seeds, band):
    for number, seed in enumerate(RunRecord.read(store_run("run", [0.0] * seeds)).seeds()):
        writer = RunWriter(seed.folder)
        for step in range(6):
            writer.metrics(step, {"train/won": (step + number) % 2})
    data = rltrack.plot("run", metric="train/won", window=3).data
    assert list(data[["low", "high"]].dropna().to_numpy().ravel()[-2:]) == band
