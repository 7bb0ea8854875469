"""A Gymnasium env that is seen only as pixels: rltrack train examples/catch.yaml"""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

SIZE = 10
BALL, PADDLE = (255, 200, 0), (0, 160, 255)


class Catch(gymnasium.Env):
    """Move the paddle under a falling ball. A catch pays 1 and a miss -1."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 8, "reward_threshold": 0.8}

    def __init__(self, render_mode=None):
        self.render_mode = render_mode
        self.observation_space = spaces.Box(0, 255, (SIZE, SIZE, 3), np.uint8)
        self.action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = 0
        self.column, self.paddle = self.np_random.integers(SIZE, size=2)
        return self._screen(), {}

    def step(self, action):
        self.paddle = min(max(self.paddle + action, 0), SIZE - 1)
        self.row += 1
        has_landed = self.row == SIZE - 1
        reward = (1 if self.paddle == self.column else -1) if has_landed else 0
        return self._screen(), reward, has_landed, False, {}

    def render(self):
        return self._screen().repeat(24, axis=0).repeat(24, axis=1)

    def _screen(self):
        screen = np.zeros((SIZE, SIZE, 3), np.uint8)
        screen[-1, self.paddle] = PADDLE
        screen[self.row, self.column] = BALL
        return screen
