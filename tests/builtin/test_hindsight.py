"""The buffer that relabels goals."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest

from rltrack import Callback, InputError, OffPolicyConfig, Task
from rltrack.core.buffer import EnvAccess
from rltrack.storage.record import RunRecord
from rltrack_builtin.buffers.hindsight import Hindsight
from support import plan_of, train
from support.engines import Seed

BIT_FLIP = f"{Path(__file__).parents[2]}/examples/bit_flip.py:BitFlip"
TASK = Task((2,), "discrete", 2, part_shapes=(("achieved_goal", (1,)), ("desired_goal", (1,))))
METHODS = {
    "compute_reward": lambda achieved, desired, info: (achieved - desired)[:, 0],
    "compute_terminated": lambda achieved, desired, info: (achieved == desired)[:, 0],
}
LENGTHS, ROUNDS = (4, 7), 17


class FarGoal(gymnasium.Env):
    """It walks from 0 to 5. The goal, which alone pays, is always 9."""

    observation_space = gymnasium.spaces.Dict(
        {name: gymnasium.spaces.Box(0, 9, (1,)) for name in ("achieved_goal", "desired_goal")}
    )
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return self.observe(), {}

    def step(self, action):
        self.place += 1
        return self.observe(), 0.0, False, self.place == 5, {}

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired)[:, 0]

    def observe(self):
        return {"achieved_goal": np.float32([self.place]), "desired_goal": np.float32([9])}


def filled(strategy, capacity):
    """Two streams, whose positions count up from 0 and from 100. The true goal is -1."""
    config = Hindsight.Config(strategy=strategy, capacity=capacity)
    rng = np.random.default_rng(0)
    buffer = Hindsight(config, OffPolicyConfig(batch_size=4000, gamma=0.5), TASK, rng)
    buffer.env = EnvAccess(METHODS.get, lambda rewards: 10 * rewards)
    for tick in range(ROUNDS):
        obs = np.array([[tick, -1], [100 + tick, -1]], np.float32)
        rows = {"stream": np.arange(2), "obs": obs, "next_obs": obs + np.float32([1, 0])}
        rows |= {"action": np.zeros(2, int), "reward": np.full(2, 7, np.float32)}
        truncated = (tick + 1) % np.array(LENGTHS) == 0
        buffer.add(rows | {"terminated": np.zeros(2, bool), "truncated": truncated})
    return buffer.sample()


@pytest.mark.parametrize("capacity", [100, 22])
@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
def test_a_goal_comes_from_what_is_left_of_the_same_episode(strategy, capacity):
    batch, oldest = filled(strategy, capacity), max(ROUNDS - capacity // 2, 0)
    for position in np.unique(batch["obs"][:, 0]).astype(int):
        stream, tick = divmod(position, 100)
        start = tick - tick % LENGTHS[stream]
        end = start + LENGTHS[stream]
        first = {"future": tick, "final": end - 1, "episode": max(start, oldest)}[strategy]
        wanted = {100 * stream + at + 1 for at in range(first, end) if end <= ROUNDS}
        assert set(batch["obs"][batch["obs"][:, 0] == position, 1]) == wanted | {-1}


def test_relabelled_rows_get_their_own_reward_and_end():
    batch = filled("future", 100)
    achieved, goal = batch["next_obs"].T
    is_new = goal != -1
    assert is_new.mean() == pytest.approx(0.8 * (16 + 14) / 34, abs=0.02)
    assert (batch["obs"][:, 1] == goal).all()
    assert (batch["reward"] == np.where(is_new, 10 * (achieved - goal), 7)).all()
    assert (batch["discount"] == np.where(achieved == goal, 0, 0.5)).all()


def test_an_env_may_answer_for_one_row_at_a_time(monkeypatch):
    monkeypatch.setitem(METHODS, "compute_terminated", lambda achieved, desired, info: False)
    assert (filled("future", 100)["discount"] == 0.5).all()


def test_new_goals_stay_apart_when_normalized_though_the_true_one_never_moves():
    config = {"buffer": "her", "env.normalize_obs": True, "agent.batch_size": 500}
    member = Seed(plan_of("dqn", FarGoal, **config))
    for _ in range(50):
        member.act({"action": np.zeros(1, int)})
    seen = np.array([1, 2, 3, 4, 5] + [9] * 5)
    goals = np.unique(member.sample()["obs"][:, 1])
    np.testing.assert_allclose(goals, (seen[:6] - seen.mean()) / seen.std(), 1e-3)


@pytest.mark.usefixtures("no_plots")
def test_dqn_learns_to_flip_a_few_bits():
    config = {"env.kwargs.n_bits": 4, "agent.learning_starts": 200, "agent.lr": 3e-3}
    config |= {"agent.gamma": 0.8, "agent.tau": 0.1, "eval.test_episodes": 40}
    result = train("dqn", BIT_FLIP, buffer="her", steps=1500, **config)
    assert result.runs.success_rate[0] > 0.9


@pytest.mark.parametrize(
    ("env", "config", "complaint"),
    [
        ("CartPole-v1", {}, "achieved_goal and desired_goal.*This one has obs"),
        (BIT_FLIP, {"buffer.n_step": 2}, "n_step=1"),
    ],
)
def test_what_it_cannot_relabel_is_refused(env, config, complaint):
    with pytest.raises(InputError, match=complaint):
        plan_of("dqn", env, buffer="her", **config)


@pytest.mark.usefixtures("no_plots")
def test_values_from_hindsight_are_no_trouble_before_the_first_reward(monkeypatch):
    monkeypatch.setattr("rltrack.training.callbacks.health._FIRST_STEPS", 0)
    config = {"env.normalize_reward": True, "agent.learning_starts": 20, "agent.lr": 0.03}
    folder = train("dqn", FarGoal, buffer="her", steps=250, engine="eager", **config).folder
    health = RunRecord.read(folder).summary.health
    assert list(health) == ["no_reward"]
    assert "--buffer her" not in health["no_reward"]


class Bonus(Callback):
    def transitions(self, rows):
        rows["reward"] += 10

    def batch(self, rows):
        self.rewards = set(rows["reward"].tolist())

    def on_end(self, run):
        run.log({"least": min(self.rewards), "most": max(self.rewards)})


def test_a_relabelled_row_keeps_what_a_callback_has_added():
    config = {"buffer": "her", "callbacks": [Bonus], "agent.learning_starts": 20}
    metrics = train("dqn", FarGoal, steps=40, **config).metrics().groupby("key").value.last()
    assert (metrics["least"], metrics["most"]) == (10, 11)
