"""An env's units make no difference to what is learned."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import rltrack
from rltrack.envs.normalization import RunningMoments
from support import plan_of, train
from support.engines import Seed


class Meter(gymnasium.Env):
    """Pays for saying on which side of `zero` its needle is."""

    action_space = spaces.Discrete(2)

    def __init__(self, zero=0.0, unit=1.0, dtype="float32", pay=1.0):
        self.zero, self.unit, self.dtype, self.pay = zero, unit, dtype, pay
        needle = spaces.Box(-np.inf, np.inf, (1,), dtype)
        self.observation_space = spaces.Dict(dial=spaces.Discrete(3), needle=needle)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look(), {}

    def step(self, action):
        reward = self.pay * (action == self.side)
        return self.look(), reward, True, False, {}

    def look(self):
        self.side = int(self.np_random.integers(2))
        needle = np.array([self.zero + self.unit * (2 * self.side - 1)], self.dtype)
        return {"dial": int(self.np_random.integers(3)), "needle": needle}


class Onlooker(rltrack.Callback):
    def transitions(self, rows):
        assert rows["obs"].dtype == rows["next_obs"].dtype == np.float32

    batch = transitions


def batch_of(**kwargs):
    plan = plan_of("dqn", Meter, preset="auto", callbacks=[Onlooker], **{"env.kwargs": kwargs})
    member = Seed(plan, 0)
    for _ in range(30):
        member.act({"action": np.zeros(1, int)})
    return member.sample()


@pytest.mark.parametrize(
    "units",
    [
        {"zero": 1e6},
        {"zero": 48.137, "unit": 1e-4},
        {"unit": 1e-12},
        {"zero": 1.7e9, "unit": 1e-3, "dtype": "float64"},
        {"zero": 1.7e12, "dtype": "int64"},
        {"pay": 1e-9},
        {"pay": 1e9},
    ],
    ids=str,
)
def test_the_agent_gets_the_same_numbers_in_any_units(units):
    usual, batch = batch_of(), batch_of(**units)
    for name in ("obs", "next_obs", "reward"):
        np.testing.assert_allclose(batch[name], usual[name], 1e-3, strict=True)
    assert set(batch["obs"][:, :3].ravel()) == {0, 1}
    assert 0.5 < abs(batch["obs"][:, 3]).mean() < 1.5


@pytest.mark.slow
def test_a_policy_reads_float64_where_it_must(no_plots):
    units = {"zero": 1.7e9, "unit": 1e-3, "dtype": "float64", "pay": 1e-9}
    config = {"env.kwargs": units, "agent.n_steps": 64, "agent.lr": 3e-3}
    run = train("ppo", Meter, name="run", preset="auto", steps=256, **config)
    assert run.runs.final_return[0] == pytest.approx(1e-9, abs=0, rel=1e-6)
    needles = 1.7e9 + np.array([[-1e-3], [1e-3]])
    policy = rltrack.load("run")
    assert policy({"dial": [0, 0], "needle": needles}).tolist() == [0, 1]
    policy.export("policy.pt2")
    exported = torch.export.load("policy.pt2").module()
    assert exported(torch.tensor([0, 0]), torch.from_numpy(needles)).tolist() == [0, 1]
    policy.export("policy.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession("policy.onnx")
    dial, needle = (one.name for one in session.get_inputs())
    assert session.run(None, {dial: np.zeros(2, int), needle: needles})[0].tolist() == [0, 1]


def test_otherwise_it_takes_float32(no_plots):
    train("ppo", Meter, name="run", preset="auto", steps=20, **{"env.kwargs.dtype": "float64"})
    assert rltrack.load("run").module.inputs[1].dtype is np.float32


def test_what_has_not_varied_is_measured_by_its_size():
    moments = RunningMoments((3,))
    for _ in range(3):
        moments.add(np.array([[0, 0.1, -1e6]] * 7))
    assert moments.std.tolist() == [1, 0.1, 1e6]


def test_statistics_with_a_prior_go_on_as_they_were():
    moments = RunningMoments((2,), unscaled=[0])
    moments.count, moments.variance[:] = 1e-4, 1
    moments.add(np.array([[1, 1e-6]] * 100))
    np.testing.assert_allclose(moments.mean, [1, 1e-6], 1e-5)
    np.testing.assert_allclose(moments.std, np.sqrt([2.01e-6, 1.01e-6]), 1e-5)


def test_numbers_beside_an_image_are_standardized_and_its_pixels_are_not(no_plots):
    class Filmed(Meter):
        def __init__(self):
            super().__init__(zero=1e6)
            self.observation_space["photo"] = spaces.Box(0, 255, (8, 8), np.uint8)

        def look(self):
            return super().look() | {"photo": np.full((8, 8), 200, np.uint8)}

    member = Seed(plan_of("dqn", Filmed, preset="auto"), 0)
    for _ in range(30):
        member.act({"action": np.zeros(1, int)})
    parts = member.task.split(member.sample()["obs"])
    assert (parts["photo"] == 200).all()
    assert 0.5 < abs(parts["needle"]).mean() < 1.5

    config = {"agent.n_steps": 64, "agent.lr": 3e-3, "preset": "auto"}
    assert train("ppo", Filmed, name="run", steps=320, **config).runs.final_return[0] == 1
    env, policy = Filmed(), rltrack.load("run")
    assert all(policy(env.reset(seed=seed)[0]) == env.side for seed in range(8))


def test_the_memory_estimate_counts_observations_that_are_stored_as_float64():
    def buffer_bytes(is_normalized):
        config = {"env.normalize_obs": is_normalized, "buffer.capacity": 1000}
        return plan_of("dqn", f"{__file__}:Precise", **config).needs[0].size

    assert buffer_bytes(True) - buffer_bytes(False) == 1000 * 2 * 3 * 4


class Precise(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (3,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(3), {}

    def step(self, action):
        return np.zeros(3), 0.0, True, False, {}
