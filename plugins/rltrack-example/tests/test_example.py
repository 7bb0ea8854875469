import json

import gymnasium
import numpy as np
import pytest
import torch
from scipy.signal import welch

import rltrack
from rltrack.testing import check
from rltrack_example.pink import Pink
from rltrack_example.qrdqn import QRDQN
from rltrack_example.recent import Recent


@pytest.mark.parametrize("name", ["qrdqn", "recent", "pink", "jsonl", "curriculum"])
def test_it_passes_the_checks(name):
    check(name)


def test_qrdqn_learns_the_quantiles_of_a_random_reward():
    torch.manual_seed(0)
    config = QRDQN.Config(n_quantiles=4, kappa=0.01, lr=3e-3, hidden=[16])
    agent = QRDQN(config, rltrack.Task((1,), "discrete", 2))
    obs, ones = torch.ones(256, 1), torch.ones(256)
    same = {"obs": obs, "next_obs": obs, "action": ones.long(), "discount": 0 * ones}
    for _ in range(400):
        agent.update(rltrack.Batch(reward=torch.rand(256), weight=ones, **same))
    learned = agent.quantiles(obs)[0, :, 1].tolist()
    assert learned == pytest.approx([1 / 8, 3 / 8, 5 / 8, 7 / 8], abs=0.04)


def test_recent_replays_half_as_often_after_each_half_life():
    config, task = Recent.Config(capacity=100, half_life=0.25), rltrack.Task((1,), "discrete", 2)
    buffer = Recent(config, rltrack.OffPolicyConfig(), task, np.random.default_rng(0))
    zero, no = np.zeros(1, int), np.zeros(1, bool)
    for number in range(130):  # round the ring
        obs = np.float32([[number]])
        step = {"obs": obs, "next_obs": obs, "action": zero, "reward": np.float32([0])}
        buffer.add(step | {"stream": zero, "terminated": no, "truncated": no})
    ages = 129 - np.concatenate([buffer.sample()["obs"] for _ in range(1000)])
    shares = np.histogram(ages, [0, 25, 50, 75, 100])[0] / len(ages)
    assert shares == pytest.approx(np.array([8, 4, 2, 1]) / 15, abs=0.01)


def pink_actions(kind, chosen):
    task = rltrack.Task((1,), kind, 4, n_streams=len(chosen))
    noise = Pink(Pink.Config(scale=0.2), task, np.random.default_rng(0))
    return np.array([noise.apply(chosen, step)["action"] for step in range(4096)])


def test_the_power_of_pink_noise_falls_as_one_over_f():
    actions = pink_actions("continuous", np.zeros((8, 4), np.float32))
    frequency, power = welch(actions, axis=0, nperseg=1024)
    band = (frequency > 0.005) & (frequency < 0.2)
    slope, _ = np.polyfit(np.log(frequency[band]), np.log(power[band].mean((1, 2))), 1)
    assert slope == pytest.approx(-1, abs=0.15)
    assert actions.std() == pytest.approx(0.2, rel=0.05)


def test_pink_noise_explores_discrete_actions_in_runs():
    differs = pink_actions("discrete", np.zeros(32, np.int64)) != 0
    assert differs.mean() == pytest.approx(0.2 * 3 / 4, abs=0.02)
    assert differs[1:][differs[:-1]].mean() > 3 * differs.mean()


def test_jsonl_holds_a_runs_metrics(tmp_path):
    loggers = [{"name": "jsonl", "folder": str(tmp_path / "logs")}]
    quick = {"steps": 200, "video.episodes": 0, "home": tmp_path / "home"}
    result = rltrack.train("qrdqn", "CartPole-v1", loggers=loggers, **quick)
    [path] = (tmp_path / "logs").iterdir()
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    logged = [(row["key"], row["step"], row["value"]) for row in rows if row["event"] == "metric"]
    metrics = result.metrics()
    assert sorted(logged) == sorted(zip(metrics.key, metrics.step, metrics.value, strict=True))
    assert (rows[0]["params"]["agent.name"], rows[-1]["status"]) == ("qrdqn", "FINISHED")


class Levels(gymnasium.Env):
    """An episode is one step, which pays one more than the level."""

    observation_space = action_space = gymnasium.spaces.Discrete(2)
    level = -1

    def set_level(self, level):
        self.level = level

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.level + 1.0, True, False, {}


def test_the_curriculum_climbs_to_the_last_level_over_a_resume(tmp_path):
    callbacks = [{"name": "curriculum", "levels": 3, "window": 4}]
    quick = {"loggers": [], "video.episodes": 0, "home": tmp_path, "name": "first"}
    rltrack.train("dqn", f"{__file__}:Levels", steps=6, callbacks=callbacks, **quick)
    metrics = rltrack.resume("first", steps=14, home=tmp_path).metrics()
    returns = metrics[metrics.key == "train/episode_return"].value.tolist()
    assert returns == [1] * 4 + [2] * 4 + [3] * 6
