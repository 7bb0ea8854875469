"""What components are told about the problem they face."""

from dataclasses import KW_ONLY, dataclass
from math import prod
from typing import Any, Literal, TypeAlias

import numpy as np

Arrays: TypeAlias = dict[str, np.ndarray[Any, Any]]
"""Named columns, with a row per stream or per transition."""

ActionKind: TypeAlias = Literal["discrete", "continuous"]

ImageParts: TypeAlias = tuple[tuple[int, tuple[int, ...]], ...]
"""Where each image begins in a flattened observation, and its shape in the env."""


@dataclass(frozen=True)
class Task:
    """An env as components see it, whatever its own spaces are.

    An observation is a float32 vector, or a uint8 image of the shape (channels, height, width).
    A discrete action is an int64 in [0, action_size); a continuous one is a float32 vector of
    that size in [-1, 1]. A stream is one acting entity, such as one copy of the env.
    """

    obs_shape: tuple[int, ...]
    action_kind: ActionKind
    action_size: int
    _: KW_ONLY
    n_streams: int = 1
    horizon: int = 1
    """The number of steps that schedules stretch over."""
    stacked_frames: int = 1
    """How many consecutive frames make up an image's channels."""
    image_parts: ImageParts = ()
    """The images of a Dict or Tuple, which lie in the vector as numbers from 0 to 255."""

    @property
    def obs_size(self) -> int:
        return prod(self.obs_shape)

    @property
    def obs_is_image(self) -> bool:
        return len(self.obs_shape) == 3

    @property
    def sees_images(self) -> bool:
        return self.obs_is_image or bool(self.image_parts)

    @property
    def discrete(self) -> bool:
        return self.action_kind == "discrete"

    def random_actions(self, rng: np.random.Generator) -> np.ndarray:
        """A uniformly random action for each stream."""
        if self.discrete:
            return rng.integers(self.action_size, size=self.n_streams)
        return rng.uniform(-1, 1, (self.n_streams, self.action_size)).astype(np.float32)
