"""The test of a study's winner, as each output tells it."""

import pytest

import rltrack
from rltrack import stats
from rltrack.analysis.study_report import study_markdown
from rltrack.storage.record import RunRecord
from support.studies import LEVEL, tune

pytestmark = pytest.mark.usefixtures("no_plots")


def confirmed(**config):
    """Trial 0 wins with 15 against the untuned config's 5, and is tested on seeds 3 to 5."""
    confirm = {"top": 1, "n_seeds": 2, "n_test_seeds": 3}
    settings = {"seeds": 0, "name": "s", "tune.trials": 1, "tune.confirm": confirm}
    return tune({LEVEL: "uniform(3, 4)"}, **settings, **{"tune.tries": {LEVEL: 3}}, **config)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reward", "winner", "untuned", "told"),
    [
        (3, [15, None, 15], [5, 5, 5], "failed on 1 of 3 fresh seeds"),
        (1, [15, 15, 15], [5, None, 5], "The untuned config failed on 1 of 3 fresh seeds."),
    ],
)
def test_a_test_seed_that_diverges_is_counted_beside_the_others(cli, reward, winner, untuned, told):
    callback = {"name": "support.callbacks:DivergesOnSeedFour", "reward": reward}
    study = confirmed(callbacks=[callback], **{"agent.learning_starts": 20})
    assert (study.winner["test_scores"], study.winner["preset_scores"]) == (winner, untuned)
    assert study.score == (None if None in winner else 15)
    assert study.winner["preset_value"] == (None if None in untuned else 5)
    assert study.winner["difference"] is None
    console, page = cli("runs", "s").output, (study.folder / "report.html").read_text()
    for text in (console, page, study_markdown(RunRecord.read(study.folder))):
        assert told in text
        assert "untuned config" in text
    assert ("15, failed, 15" if None in winner else "5, failed, 5") in console


@pytest.mark.slow
def test_compare_gives_a_winner_the_interval_that_its_study_gave():
    study = confirmed(env="support.envs:NoisyDial")
    [group] = rltrack.compare("s").groups.to_dict("records")
    assert list(group["interval"]) == study.winner["test_interval"]
    assert group["interval"] != stats.mean_interval(group["scores"])
