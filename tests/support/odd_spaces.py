"""An env for each kind of space that a policy must translate, and agents that cannot export."""

import gymnasium
import numpy as np
from gymnasium import spaces

from rltrack_builtin.agents.dqn import DQN


def _image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


OBSERVATIONS = {
    "box": lambda: spaces.Box(50, 90, (2, 3), np.float64),
    "discrete": lambda: spaces.Discrete(5, start=-2),
    "image": lambda: _image(12, 10, 3),
    "stack": lambda: _image(2, 36, 36),
    "nested": lambda: spaces.Dict(
        [
            ("z", spaces.MultiDiscrete([2, 3], start=[1, 0])),
            ("camera", _image(8, 8, 3)),
            ("pair", spaces.Tuple([spaces.MultiBinary(2), spaces.Box(-np.inf, np.inf, ())])),
        ]
    ),
}


class Odd(gymnasium.Env):
    def __init__(self, obs="box", continuous=True):
        self.observation_space = OBSERVATIONS[obs]()
        bounds = np.float32([[0, -5]]), np.float32([[10, -1]])
        self.action_space = spaces.Box(*bounds) if continuous else spaces.Discrete(4, start=3)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.tick = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.tick += 1
        return self.observation_space.sample(), float(np.sum(action)), False, self.tick == 4, {}


class ActsAtRandom(DQN):
    def act(self, obs):
        return (self.q(obs) + self.random.normal(self.task.action_size)).argmax(-1)


class BranchesInAct(DQN):
    def act(self, obs):
        return super().act(obs if obs.sum() > 0 else -obs)
