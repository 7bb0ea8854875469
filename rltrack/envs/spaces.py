"""Translating between an env's own spaces and the arrays that components see."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from rltrack.errors import InputError
from rltrack.plugin.images import channels_first, channels_first_shape
from rltrack.plugin.task import ActionKind, ImageParts

_FLAT_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_SMALLEST_IMAGE_SIDE = 8


class Observations:
    """An image stays bytes, channels first. All else is flattened to float32, as Gymnasium does."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        parts = list(_parts(space))
        self.space = space
        self._is_box = isinstance(space, spaces.Box)
        self.is_image = is_image(space)
        self.shape: tuple[int, ...] = (int(spaces.flatdim(space)),)
        self.image_parts: ImageParts = ()
        if self.is_image:
            self.shape = channels_first_shape(space.shape or ())
        else:
            starts = np.cumsum([0, *map(spaces.flatdim, parts)]).tolist()
            self.image_parts = tuple(
                (start, part.shape or ())
                for start, part in zip(starts, parts, strict=False)
                if is_image(part)
            )

    def blank(self, count: int) -> np.ndarray:
        return np.zeros((count, *self.shape), np.uint8 if self.is_image else np.float32)

    def encode(self, obs: Any) -> np.ndarray:
        if self.is_image:
            return channels_first(np.asarray(obs, np.uint8)[None])[0].copy()
        flat = obs if self._is_box else spaces.flatten(self.space, obs)
        return np.array(flat, np.float32).ravel()  # a copy: envs may reuse their arrays


class Actions:
    """Actions arrive as an index from 0, or as a flat vector in [-1, 1]."""

    kind: ActionKind

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space
        if isinstance(space, spaces.Discrete):
            self.kind, self.size = "discrete", int(space.n)
            # The type that `space.sample` gives: envs validate it twice as fast as an int.
            self._start, self._integer = int(space.start), np.dtype(space.dtype).type
        elif isinstance(space, spaces.Box) and np.issubdtype(str(space.dtype), np.floating):
            with np.errstate(over="ignore"):  # the largest float is often used for "no bound"
                span = space.high - space.low
            if not np.isfinite(span).all():
                raise InputError(f"The action space {space} is unbounded. Give it finite bounds.")
            self.kind, self.size = "continuous", int(space.low.size)
            self._low, self._high = space.low, space.high
            self._half_range = span / 2
        else:
            raise InputError(
                f"The action space {space} is not supported, only Discrete and a Box of floats. "
                "Convert it with a wrapper in env.wrappers."
            )

    def decode(self, action: Any) -> Any:
        if self.kind == "discrete":
            return self._integer(self._start + int(action))
        scaled = self._low + (action.reshape(self._low.shape) + 1) * self._half_range
        return np.asarray(np.minimum(scaled, self._high))  # rounding may overshoot


def is_image(space: spaces.Space[Any]) -> bool:
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) > 1):
        return False
    _, *sides = channels_first_shape(space.shape)
    return bool(space.high.min() == 255) and min(sides) >= _SMALLEST_IMAGE_SIDE


def _parts(space: spaces.Space[Any]) -> Iterator[spaces.Space[Any]]:
    """The simple spaces in `space`, in the order in which they are flattened."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _parts(part)
    elif isinstance(space, _FLAT_SPACES):
        yield space
    else:
        raise InputError(
            f"The observation space {type(space).__name__} is not supported, only Box, Discrete, "
            "MultiDiscrete, MultiBinary, and a Tuple or Dict of those."
        )
