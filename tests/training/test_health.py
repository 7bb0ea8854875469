"""A run says why it is not learning."""

import gymnasium
import numpy as np
import pytest

import rltrack
from rltrack.integrations.mlflow.reader import run_id_of
from rltrack.storage.home import Home
from rltrack.storage.record import RunRecord
from support import train

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture(autouse=True)
def _judged_soon(monkeypatch):
    monkeypatch.setattr("rltrack.training.callbacks.health._FIRST_STEPS", 0)


class Bandit(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, shown=1, pays=(0, 1)):
        self.shown, self.pays = np.float32([shown]), pays

    def reset(self, *, seed=None, options=None):
        return self.shown, {}

    def step(self, action):
        return self.shown, self.pays[action], True, False, {}


class Meddling(rltrack.Callback):
    class Config(rltrack.Options):
        part: str = rltrack.option("critic", "Whose last bias is set far off")

    def on_start(self, run):
        [*getattr(run.agent, self.config.part).parameters()][-1].data[0] = 1000


def troubles(env=(), **config):
    config = {"env.kwargs": dict(env), "agent.lr": 0.01, "agent.hidden": [4], "steps": 200} | config
    folder = train("a2c", Bandit, **config).folder
    return RunRecord.read(folder).summary.health


def test_a_run_that_learns_hears_nothing():
    assert troubles() == {}


@pytest.mark.parametrize(
    ("env", "config", "kind", "key"),
    [
        ({"shown": 5000}, {}, "observation_scale", "env.normalize_obs=true"),
        ({"pays": (0, 1e4)}, {}, "reward_scale", "env.reward_scale=1e-04"),
        ({"pays": (0, 0)}, {}, "no_reward", "rnd"),
        ({"pays": (1, 1)}, {"agent.lr": 1e-6}, "no_progress", "more steps"),
        ({}, {"callbacks": [Meddling]}, "values", "agent.gamma"),
        ({}, {"callbacks": [Meddling], "env.normalize_reward": True}, "values", "agent.gamma"),
        (
            {"pays": (0, 1e-5)},
            {"callbacks": [Meddling], "env.normalize_reward": True},
            "values",
            "expects returns of 0.00",  # 1000 deviations of 5e-6
        ),
        (
            {"pays": (1, 2)},
            {"callbacks": [{"name": Meddling, "part": "actor"}]},
            "entropy",
            "ent_coef",
        ),
    ],
)
def test_each_trouble_names_a_key(env, config, kind, key):
    assert key in troubles(env, **config)[kind]


def test_it_is_said_once_for_all_seeds_and_resumes_and_again_in_a_report(capfd, mlflow):
    troubles({"pays": (0, 0)}, seeds="0-1", name="run", loggers=["console", "mlflow"])
    rltrack.resume("run", steps=300)
    assert capfd.readouterr().err.count("no episode has had a return") == 1
    parent = mlflow.get_run(run_id_of(RunRecord.named(Home(), "run")))
    assert "rnd" in parent.data.tags["rltrack.health.no_reward"]
    assert "In seed 0 of run, no episode" in str(rltrack.compare("run").data["warnings"])


def test_a_trouble_that_the_run_outgrows_is_withdrawn():
    class PaysLate(Bandit):
        count = 0

        def step(self, action):
            self.count += 1
            return self.shown, float(self.count > 100), True, False, {}

    folder = train("a2c", PaysLate, steps=200).folder
    assert "no episode has had" in (folder / "run.log").read_text()
    assert RunRecord.read(folder).summary.health == {}


def test_a_lucky_start_does_not_hide_progress():
    class Lucky(Bandit):
        count = 0

        def step(self, action):
            self.count += 1
            return self.shown, 1.0 + (not 20 < self.count <= 200), True, False, {}

    assert RunRecord.read(train("a2c", Lucky, steps=400).folder).summary.health == {}
