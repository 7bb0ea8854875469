"""A Gymnasium env whose reward random actions do not find: rltrack train examples/lock.yaml"""

import gymnasium
import numpy as np
from gymnasium import spaces


class Lock(gymnasium.Env):
    """A combination lock with two keys. A wrong key starts it again; opening it pays 1."""

    def __init__(self, length=24):
        self.observation_space = spaces.Discrete(length + 1)
        self.action_space = spaces.Discrete(2)
        self.combination = np.random.default_rng(0).integers(2, size=length)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.n_right = self.n_steps = 0
        return self.n_right, {}

    def step(self, action):
        self.n_right = self.n_right + 1 if action == self.combination[self.n_right] else 0
        self.n_steps += 1
        is_open = self.n_right == len(self.combination)
        is_late = self.n_steps == 2 * len(self.combination)
        return self.n_right, float(is_open), is_open, is_late, {}
