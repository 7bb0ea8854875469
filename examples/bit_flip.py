"""Flip bits until they match a goal. Random play almost never does, so it needs hindsight."""

import gymnasium
import numpy as np
from gymnasium import spaces


class BitFlip(gymnasium.Env):
    def __init__(self, n_bits=15):
        self.n_bits = n_bits
        self.action_space = spaces.Discrete(n_bits)
        names = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({name: spaces.MultiBinary(n_bits) for name in names})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.n_bits), dtype=np.int8)
        self.flips = 0
        return self.observe(), {}

    def step(self, action):
        self.bits[action] ^= 1
        self.flips += 1
        reward = float(self.compute_reward(self.bits, self.goal, {}))
        has_won = reward == 0
        return self.observe(), reward, has_won, self.flips == self.n_bits, {"is_success": has_won}

    def compute_reward(self, achieved, desired, info):
        return self.compute_terminated(achieved, desired, info) - 1.0

    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all(axis=-1)

    def observe(self):
        bits = self.bits.copy()
        return {"observation": bits, "achieved_goal": bits, "desired_goal": self.goal.copy()}
