"""Controllers for the tests' envs, and an env that shows whose transitions a batch holds."""

import gymnasium
import numpy as np
from gymnasium import spaces

import rltrack


class Lever(gymnasium.Env):
    """Shows the step's number, and pays `level` times the action at each of five steps."""

    observation_space = spaces.Box(0, 5, (1,))

    def __init__(self, continuous=False, level=1.0):
        self.action_space = spaces.Box(0, 10, (1,)) if continuous else spaces.Discrete(3, start=1)
        self.level = level

    def reset(self, *, seed=None, options=None):
        self.tick = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert action in self.action_space
        self.tick += 1
        return (
            np.float32([self.tick]),
            self.level * float(np.sum(action)),
            self.tick == 5,
            False,
            {},
        )


def by_turns(obs):
    """On Lever its return is 9."""
    return 1 + int(obs[0]) % 3


def lean(obs):
    return int(obs[2] > 0)


def brake(obs):
    return np.clip(-obs[2:], -2, 2)


def lowest_open(obs, action_mask):
    """For Gates with many actions."""
    return np.array([5 + action_mask[:3].argmax(), action_mask[3:].argmax() - 1])


class Batches(rltrack.Callback):
    seen = []  # noqa: RUF012

    def batch(self, batch):
        self.seen.append(dict(batch))
        return batch
