"""The least that a Gymnasium env needs: rltrack train sac ./examples/point.py:Point --steps 5k"""

import gymnasium
import numpy as np
from gymnasium import spaces


class Point(gymnasium.Env):
    """Steer a point to the origin."""

    def __init__(self, speed=0.1):
        self.speed = speed
        self.observation_space = spaces.Box(-1, 1, (2,))
        self.action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)  # runs repeat and resume if all chance comes from np_random
        self.position = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        self.steps = 0
        return self.position, {}

    def step(self, action):
        self.position = (self.position + self.speed * action).clip(-1, 1)
        self.steps += 1
        distance = float(np.linalg.norm(self.position))
        return self.position, -distance, distance < 0.05, self.steps >= 50, {}
