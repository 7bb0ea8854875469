"""The one interface that every kind of env is put behind."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from rltrack.envs.spaces import Actions, Observations
from rltrack.errors import InputError


class CannotRenderError(InputError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"The env cannot render, so there is no video. {reason}")
        self.reason = reason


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
    stacked_frames: int = 1
    time_limit: int | None = None
    """The env ends every episode by itself within so many steps."""
    threshold: float | None = None
    fps: float = 30

    obs: np.ndarray
    """What each stream sees now, a row each. Replaced at each step, never changed in place."""
    is_over: bool
    """Whether every stream's episode has ended."""
    deciding: np.ndarray | None = None
    """Which streams ask for an action, in a world where some may still be busy with their last."""

    def check(self) -> None:
        """Raise if a first step shows that the env breaks its API."""
        return

    @abstractmethod
    def reset(self, seed: int) -> None: ...

    @abstractmethod
    def step(self, actions: np.ndarray) -> list[Outcome]:
        """Take a row of actions for each stream, and give the outcomes in the streams' order.

        Streams that have ended, have not begun or are still busy give none.
        """

    @abstractmethod
    def render(self) -> np.ndarray:
        """An RGB frame, if the world was made for rendering. Raises CannotRenderError."""

    @abstractmethod
    def close(self) -> None: ...
