"""Noise that is added to continuous actions."""

from abc import abstractmethod
from math import sqrt
from typing import Literal

import numpy as np

from rltrack import Arrays, Task, option, saves
from rltrack_builtin.noise.decay import DecayingNoise


class AdditiveNoise(DecayingNoise):
    actions = ("continuous",)

    class Config(DecayingNoise.Config):
        sigma: float = option(0.2, "Scale of the noise", ge=0, search="uniform(0.05, 0.5)")
        epsilon_mode: Literal["scale", "probability"] = option(
            "scale", "Whether ε scales the noise or is the probability of adding it"
        )

    config: Config

    @abstractmethod
    def draw(self, shape: tuple[int, ...]) -> np.ndarray:
        """The next noise of each stream."""

    def apply(self, action: np.ndarray, step: int) -> Arrays:
        epsilon, noise = self.epsilon(step), self.draw(action.shape)
        if self.config.epsilon_mode == "scale":
            return {"action": action + (noise if epsilon == 1 else epsilon * noise)}
        return {"action": action + (self.rng.random((len(action), 1)) < epsilon) * noise}


@saves()
class Normal(AdditiveNoise):
    """Adds independent Gaussian noise."""

    def draw(self, shape: tuple[int, ...]) -> np.ndarray:
        return self.config.sigma * self.rng.standard_normal(shape)


@saves("x")
class OrnsteinUhlenbeck(AdditiveNoise):
    """Adds noise that drifts back to zero, and starts there each episode."""

    class Config(AdditiveNoise.Config):
        theta: float = option(0.15, "Pull toward zero", ge=0)
        dt: float = option(1.0, "Time step", gt=0)

    config: Config

    def __init__(self, config: Config, task: Task, rng: np.random.Generator) -> None:
        super().__init__(config, task, rng)
        self.x = np.zeros((task.n_streams, task.action_size))

    def draw(self, shape: tuple[int, ...]) -> np.ndarray:
        theta, sigma, dt = self.config.theta, self.config.sigma, self.config.dt
        self.x += -theta * self.x * dt + sigma * sqrt(dt) * self.rng.standard_normal(shape)
        return self.x

    def reset(self, stream: int) -> None:
        self.x[stream] = 0
