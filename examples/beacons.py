"""An env whose observation is a Dict with a set in it, for the encoder in attention.py."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Beacons(gymnasium.Env):
    """Steer to the one beacon that is lit. The beacons are listed in no particular order.

    The return is the distance made good: 0 for standing still, and about 0.77 for arriving.
    """

    def __init__(self, count=8):
        self.count = count
        beacons = spaces.Box(-2, 2, (count, 3))  # the offset from us, and whether it is lit
        self.observation_space = spaces.Dict(beacons=beacons, position=spaces.Box(-1, 1, (2,)))
        self.action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.places = self.np_random.uniform(-1, 1, (self.count, 2))
        self.lit = self.np_random.integers(self.count)
        self.position, self.steps = np.zeros(2), 0
        return self.observe(), {}

    def step(self, action):
        before = self.distance()
        self.position = (self.position + 0.2 * action).clip(-1, 1)
        self.steps += 1
        return self.observe(), before - self.distance(), False, self.steps >= 10, {}

    def distance(self):
        return float(np.linalg.norm(self.places[self.lit] - self.position))

    def observe(self):
        beacons = np.column_stack([self.places - self.position, np.arange(self.count) == self.lit])
        return {"beacons": np.float32(beacons), "position": np.float32(self.position)}
