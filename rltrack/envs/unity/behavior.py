"""A Unity behavior's sensors and actuators, in Gymnasium's terms."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from gymnasium import spaces

from rltrack.envs.spaces import is_image
from rltrack.errors import InputError


class Behavior:
    """Cameras give bytes. Discrete branches become one choice among their combinations."""

    def __init__(
        self,
        name: str,
        n_agents: int,
        shapes: Sequence[tuple[int, ...]],
        n_continuous: int,
        branches: tuple[int, ...],
        has_masks: bool = False,
    ) -> None:
        if n_continuous and branches:
            raise InputError(
                f"The behavior {name} has both continuous and discrete actions. Only one kind at "
                "a time is supported."
            )
        self.name = name
        self.n_agents = n_agents
        self.has_masks = has_masks
        self._branches = branches
        self._sensors = [_sensor_space(shape) for shape in shapes]
        self.observation_space: spaces.Space[Any] = (
            self._sensors[0] if len(shapes) == 1 else spaces.Tuple(self._sensors)
        )
        self.action_space: spaces.Space[Any] = (
            spaces.Discrete(prod(branches)) if branches else spaces.Box(-1, 1, (n_continuous,))
        )

    def observation(self, readings: Sequence[bytes]) -> Any:
        parts = [_read(*pair) for pair in zip(self._sensors, readings, strict=True)]
        return parts[0] if len(parts) == 1 else tuple(parts)

    def picture(self, readings: Sequence[bytes]) -> np.ndarray | None:
        """What the first camera sees, if there is one."""
        pairs = zip(self._sensors, readings, strict=True)
        return next((_read(*pair) for pair in pairs if is_image(pair[0])), None)

    def mask(self, by_branch: Sequence[Sequence[bool]] | None) -> np.ndarray | None:
        """Which combinations are legal."""
        return reduce(np.multiply.outer, by_branch, np.ones(())).ravel() if by_branch else None

    def command(self, action: np.ndarray) -> list[Any]:
        if self._branches:
            return [int(choice) for choice in np.unravel_index(int(action), self._branches)]
        return action.tolist()


def _sensor_space(shape: tuple[int, ...]) -> spaces.Box:
    camera = spaces.Box(0, 255, shape, np.uint8)
    return camera if len(shape) == 3 and is_image(camera) else spaces.Box(-np.inf, np.inf, shape)


def _read(sensor: spaces.Box, reading: bytes) -> np.ndarray:
    values = np.frombuffer(reading, np.float32).reshape(sensor.shape)
    return (
        (values.clip(0, 1) * 255).round().astype(np.uint8) if sensor.dtype == np.uint8 else values
    )
