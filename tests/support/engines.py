"""Each built-in agent in the bare loop, on either engine."""

from unittest.mock import Mock

import gymnasium
import numpy as np
import pytest
import torch

from rltrack.engines.compiled import CompiledEngine
from rltrack.engines.engine import EagerEngine
from rltrack.tracking.writer import RunWriter
from rltrack.training import loop
from rltrack.training.member import Member
from rltrack_builtin.agents.dqn import DQN
from support import plan_of

DISCRETE, CONTINUOUS = "CartPole-v1", "support.engines:Glide"
OFF_POLICY = {"hidden": [16, 16], "batch_size": 8, "learning_starts": 8}
ON_POLICY = {"hidden": [16], "n_steps": 4}
REMEMBERS = {"memory": "lstm", "memory_width": 8, "batch_size": 4, "clip_range_decay": True}
CASES = {
    "dqn": ("dqn", DISCRETE, OFF_POLICY | {"double": True, "dueling": True}, "prioritized"),
    "ddpg": ("ddpg", CONTINUOUS, OFF_POLICY | {"optimizer": "rmsprop"}, "uniform"),
    "td3": ("td3", CONTINUOUS, OFF_POLICY | {"lr_decay": True}, "prioritized"),
    "sac": ("sac", CONTINUOUS, OFF_POLICY, "uniform"),
    "gac": ("gac", CONTINUOUS, OFF_POLICY | {"target_policy": "boltzmann"}, "uniform"),
    "tqc": ("tqc", CONTINUOUS, OFF_POLICY | {"n_quantiles": 4, "use_sde": True}, "uniform"),
    "crossq": ("crossq", CONTINUOUS, OFF_POLICY | {"norm_warmup": 3}, "uniform"),
    "pqn": ("pqn", DISCRETE, ON_POLICY | {"batch_size": 4}, "rollout"),
    "memory": ("ppo", CONTINUOUS, ON_POLICY | REMEMBERS | {"use_sde": True}, "rollout"),
    "a2c": ("a2c", DISCRETE, ON_POLICY, "rollout"),
    "ppo": ("ppo", CONTINUOUS, ON_POLICY | {"batch_size": 2, "n_epochs": 1}, "rollout"),
}


class Glide(gymnasium.Env):
    """Two continuous actions, without the Box2D that a machine with a GPU may lack."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.normal(size=4).astype(np.float32)
        return self.state.copy(), {}

    def step(self, action):
        self.state += np.concatenate([self.state[2:], action]) / 10
        return self.state.copy(), -float(np.abs(self.state).sum()), False, False, {}


class Screen(gymnasium.Env):
    """Noise of the size of an Atari game's frames."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 30
        return self.step(0)[0], {}

    def step(self, action):
        self.left -= 1
        frames = self.np_random.integers(256, size=(4, 84, 84), dtype=np.uint8)
        return frames, float(action == 1), not self.left, False, {}


class HoldsPlainTensors(DQN):
    def __init__(self, config, task):
        super().__init__(config, task)
        self.scale = torch.full((task.obs_size,), 0.5)
        self.shifts = {"obs": [torch.ones(task.obs_size)]}

    def act(self, obs):
        return super().act(obs * self.scale + self.shifts["obs"][0])

    def update(self, batch):
        batch.obs = batch.obs * self.scale + self.shifts["obs"][0]
        return super().update(batch)


class UploadsInItsUpdate(DQN):
    def update(self, batch):
        batch.obs = batch.obs * torch.ones(self.task.obs_size).to(batch.obs.device)
        return super().update(batch)


class Seed(Member):
    """A member for the bare loop, which writes no record."""

    def __init__(self, plan, seed=0):
        super().__init__(plan, seed, Mock(spec=RunWriter), total_steps=10**9)

    @property
    def weights(self):
        return torch.cat([p.detach().cpu().flatten() for p in self.agent.parameters()])


def start(case, compiled, seeds=(0, 1), agent=None, buffer=None, device="cpu", **options):
    name, env, defaults, usual_buffer = CASES[case]
    dotted = {f"agent.{key}": value for key, value in (defaults | options).items()}
    plan = plan_of(
        agent or name, env, buffer=buffer or usual_buffer, device=device, steps=100, **dotted
    )
    runs = [Seed(plan, seed) for seed in seeds]
    learners, notices = [run.learner for run in runs], []
    engine = CompiledEngine(learners, notices.append) if compiled else EagerEngine(learners)
    engine.notices = notices
    return runs, engine


def advance(runs, engine, steps):
    for _ in range(steps):
        loop.advance(runs, engine)


def assert_engines_agree(case, seeds=(0, 1), device="cpu", **options):
    """The reference is always the eager engine on the CPU. Returns the notices."""
    eager, reference = start(case, False, seeds, **options)
    compiled, engine = start(case, True, seeds, device=device, **options)
    first = [run.weights for run in eager]
    advance(eager, reference, 16)
    advance(compiled, engine, 16)
    assert engine.name == "compiled", engine.notices
    for wanted, got, before in zip(eager, compiled, first, strict=True):
        assert wanted.n_updates >= 4
        assert (got.weights - wanted.weights).norm() < 0.01 * (wanted.weights - before).norm()
        metrics = wanted.learner.take_metrics()
        assert got.learner.take_metrics() == pytest.approx(metrics, rel=2e-3, abs=1e-4)
    return engine.notices
