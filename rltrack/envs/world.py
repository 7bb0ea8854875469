"""The one interface that every kind of env is put behind."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from rltrack.envs.spaces import Actions, Observations


class Outcome(NamedTuple):
    """What followed one stream's action. `next_obs` is the true one, even at an episode's end."""

    stream: int
    next_obs: np.ndarray
    reward: float
    terminated: bool
    truncated: bool


class World(ABC):
    """One copy of an env, with a stream for each entity that acts in it."""

    observations: Observations
    actions: Actions
    n_streams: int = 1
    time_limit: int | None = None
    threshold: float | None = None
    fps: float = 30

    obs: np.ndarray
    """What each stream sees now, a row each. Replaced at each step, never changed in place."""
    is_over: bool
    """Whether every stream's episode has ended."""

    @abstractmethod
    def reset(self, seed: int) -> None: ...

    @abstractmethod
    def step(self, actions: np.ndarray) -> list[Outcome]:
        """Take a row of actions for each stream. Streams that have ended give no outcome."""

    @abstractmethod
    def render(self) -> np.ndarray:
        """An RGB frame, if the world was made for rendering."""

    @abstractmethod
    def close(self) -> None: ...
