"""An extended run goes on learning, and a run reads its own files from any folder."""

from pathlib import Path

import pytest
import torch

import rltrack
from support import quick_flags, train, weights_of

pytestmark = pytest.mark.usefixtures("no_plots")

SMALL = {"name": "a", "steps": 40, "engine": "eager", "agent.hidden": 4, "agent.batch_size": 4}
DECAYING = SMALL | {"agent.learning_starts": 10, "agent.lr_decay": True, "buffer": "prioritized"}


class Schedules(rltrack.Callback):
    """Logs a schedule of the agent's, and one that its own constructor has worked out."""

    def __init__(self, config, task, rng):
        super().__init__(config, task, rng)
        self.slope, self.left = 1 / task.horizon, task.horizon

    def on_interval(self, run):
        self.left -= 1
        run.log({"clock": run.agent.clock.progress, "own": run.step * self.slope})


def resume(**changes):
    return rltrack.resume("a", **changes)


def fork(**changes):
    return rltrack.train(fork="a", **changes)


def at(run, key, step):
    return run.metrics().set_index(["key", "step"]).value[key, step]


@pytest.mark.parametrize("extend", [resume, fork])
@pytest.mark.parametrize("horizon", [None, 40])
def test_every_schedule_is_stretched_over_the_new_total(extend, horizon):
    first = train("dqn", "CartPole-v1", callbacks=[Schedules], horizon=horizon, **DECAYING)
    before = weights_of(first.folder)["q.layers.0.weight"]
    run = extend(steps=100)
    assert not weights_of(run.folder)["q.layers.0.weight"].equal(before)
    assert [at(run, key, 50) for key in ("clock", "own")] == pytest.approx([0.5, 0.5])
    assert at(run, "clock", 20) == 0.5
    assert run.as_json()["params"]["horizon"] is None


def test_a_fork_stretches_as_it_changes_an_option_and_equals_a_resume():
    train("ppo", "CartPole-v1", **SMALL, **{"agent.n_steps": 8, "agent.lr_decay": True})
    forked = fork(steps=80, eval={"episodes": 2})
    torch.testing.assert_close(
        weights_of(forked.folder), weights_of(resume(steps=80).folder), rtol=0, atol=0
    )


def test_a_horizon_that_is_long_enough_or_given_with_the_fork_stays():
    train("dqn", "CartPole-v1", callbacks=[Schedules], horizon=200, **DECAYING)
    assert at(fork(steps=60, horizon=50), "clock", 45) == pytest.approx(0.9)
    assert at(resume(steps=60), "clock", 50) == 0.25


SHOP = """
import gymnasium, numpy, pathlib

class Shop(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, factor=1):
        self.price = factor * float(pathlib.Path("price.txt").read_text())

    def reset(self, *, seed=None, options=None):
        return numpy.zeros(1, "float32"), {}

    def step(self, action):
        return numpy.zeros(1, "float32"), self.price, True, False, {}
"""


@pytest.fixture
def leave(monkeypatch):
    """Makes a shop with a price of 10. Calling it goes to a folder where the price is 1,000."""
    Path("shop.py").write_text(SHOP)
    Path("price.txt").write_text("10")
    Path("elsewhere").mkdir()
    Path("elsewhere/price.txt").write_text("1000")
    return lambda: monkeypatch.chdir("elsewhere")


def test_a_rerun_and_a_fork_read_the_runs_own_files(leave, cli):
    train("dqn", "./shop.py:Shop", **SMALL)
    leave()
    here = Path.cwd()
    Path("mine.py").write_text("import rltrack\nclass Mine(rltrack.Callback): pass")
    cli("train", "--like=a", "--callback=./mine.py:Mine", "--name=b")
    scores = [rltrack.get("b"), fork(steps=50), rltrack.resume("b", steps=50)]
    assert [run.score for run in scores] == [10, 10, 10]
    assert Path.cwd() == here


def test_a_working_folder_that_is_gone_is_named(leave, monkeypatch, tmp_path, caplog):
    leave()
    train("dqn", "../shop.py:Shop", **SMALL)
    monkeypatch.chdir(tmp_path)
    Path("elsewhere").rename("moved")
    rltrack.evaluate("a")
    assert "elsewhere, which is gone" in caplog.text


@pytest.mark.slow
def test_a_studys_winner_and_ablation_read_its_own_files(leave, cli, workers_skip_plots):
    confirm = {"tune.confirm.n_seeds": 1, "tune.confirm.n_test_seeds": 2}
    flags = ["--trials=1", "--workers=1", "--seeds=0", "--space=env.kwargs.factor=choice(2)"]
    cli("tune", "dqn", "./shop.py:Shop", *flags, *quick_flags(**SMALL, **confirm))
    leave()
    assert cli("train", "--from-study=a", "--json").data["score"] == 20
    ablation = rltrack.ablate("a", workers=2)
    assert (ablation["value"], ablation["effects"][0]["value"]) == (20, 10)
