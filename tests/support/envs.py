"""Tiny envs whose true values are known, and envs that misbehave on cue."""

import errno
import os
import time
from pathlib import Path

import numpy as np
import torch

from rltrack.seeding import Purpose, episode_seeds
from rltrack.testing import envs


class Tiny(envs.Tiny):
    def __init__(self, render_mode=None, **kwargs):
        super().__init__(**kwargs)

    def render(self):
        return np.full((16, 16, 3), 20 * self.tick % 256, np.uint8)


class Recall(Tiny, envs.Recall):
    pass


class Steady(Tiny):
    """Pays 1 and ends. Its value is 1 if it terminates, and 1 / (1 - γ) if it is truncated."""

    def __init__(self, terminates, **kwargs):
        super().__init__(**kwargs)
        self.terminates = terminates

    def respond(self, action):
        return 1.0, self.terminates, not self.terminates


class TwoPeaks(Tiny):
    """One step, with two best actions: (0.5, 0.5) and (-0.5, -0.5)."""

    def __init__(self):
        super().__init__(continuous=True, size=2)

    @staticmethod
    def reward(action):
        distance = (action - 0.5).norm(dim=-1).minimum((action + 0.5).norm(dim=-1))
        return (-((distance / 0.3) ** 2)).exp()

    def respond(self, action):
        return self.reward(torch.from_numpy(action)).item(), True, False


class Dial(Tiny):
    """Pays `level` for each of five steps, whatever is done, or goes wrong as `fault` says."""

    def __init__(self, level=1.0, fault=None, once=None, pause=0, **kwargs):
        super().__init__(**kwargs)
        self.level, self.fault, self.once, self.pause = level, fault, once, pause
        self.lifetime = 0

    def respond(self, action):
        time.sleep(self.pause)
        self.lifetime += 1
        if self.fault and self.lifetime == 30 and not (self.once and Path(self.once).exists()):
            if self.once:
                Path(self.once).touch()
            if self.fault == "crash":
                os.kill(os.getpid(), 9)
            if self.fault == "full":
                raise OSError(errno.ENOSPC, "No space left on device")
            if self.fault == "raise":
                raise RuntimeError("the motor is on fire")
            return np.nan, True, False
        return self.level, self.tick == 5, False


class Braked(Dial):
    """After its first steps it crawls, for as long as there is a file called `brake`."""

    def respond(self, action):
        if self.lifetime > 25 and Path("brake").exists():
            time.sleep(1)
        return super().respond(action)


class Costly(Dial):
    """Pays `price` times `level`, at a `cost` of `level`: but of 0 in the test of `lucky_seed`."""

    def __init__(self, level=1.0, price=1, lucky_seed=None):
        super().__init__(level)
        self.price = price
        self.lucky = [] if lucky_seed is None else episode_seeds(lucky_seed, Purpose.TEST, 1)

    def reset(self, *, seed=None, options=None):
        self.cost = 0 if seed in self.lucky else self.level
        return super().reset(seed=seed)

    def step(self, action):
        obs, reward, *ends, _ = super().step(action)
        return obs, self.price * reward, *ends, {"cost": self.cost}


class NoisyDial(Dial):
    def respond(self, action):
        reward, *ends = super().respond(action)
        return reward + 0.1 * self.np_random.exponential(), *ends


class Unrepeatable(Dial):
    def begin(self):
        return np.random.default_rng().uniform(-1, 1)


class FailsToDraw(Dial):
    def render(self):
        return 1 / 0
