"""Translating between an env's own spaces and the arrays that components see."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rltrack.errors import InputError
from rltrack.plugin.task import ActionKind

_FLAT_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Observations:
    """Observations become float32 vectors, with discrete parts one-hot."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        _check_observations(space)
        self._space = space
        self._is_box = isinstance(space, spaces.Box)
        self.shape: tuple[int, ...] = (int(spaces.flatdim(space)),)

    def encode(self, obs: Any) -> np.ndarray:
        flat = obs if self._is_box else spaces.flatten(self._space, obs)
        return np.array(flat, np.float32).ravel()  # a copy: envs may reuse their arrays


class Actions:
    """Actions arrive as an index from 0, or as a flat vector in [-1, 1]."""

    kind: ActionKind

    def __init__(self, space: spaces.Space[Any]) -> None:
        self._space = space
        if isinstance(space, spaces.Discrete):
            self.kind, self.size = "discrete", int(space.n)
            self._start = int(space.start)
        elif isinstance(space, spaces.Box) and np.issubdtype(str(space.dtype), np.floating):
            if not space.is_bounded():
                raise InputError(f"The action space {space} is unbounded. Give it finite bounds.")
            self.kind, self.size = "continuous", int(space.low.size)
            self._low, self._high = space.low, space.high
            self._half_range = (space.high - space.low) / 2
        else:
            raise InputError(
                f"The action space {space} is not supported, only Discrete and a Box of floats. "
                "Convert it with a wrapper in env.wrappers."
            )

    def decode(self, action: Any) -> Any:
        if self.kind == "discrete":
            return self._start + int(action)
        scaled = self._low + (action.reshape(self._low.shape) + 1) * self._half_range
        return np.asarray(np.minimum(scaled, self._high))  # rounding may overshoot


def _check_observations(space: spaces.Space[Any]) -> None:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            _check_observations(part)
    elif not isinstance(space, _FLAT_SPACES):
        raise InputError(
            f"The observation space {type(space).__name__} is not supported, only Box, Discrete, "
            "MultiDiscrete, MultiBinary, and a Tuple or Dict of those."
        )
