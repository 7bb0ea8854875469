"""The codec between an env's own spaces and the arrays that components see.

It serves training, which has arrays, and exported policies, which have tensors: `xp` is numpy or
torch.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from math import prod
from operator import getitem
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import spaces

from rltrack.errors import InputError
from rltrack.plugin.images import channels_first, channels_first_shape
from rltrack.plugin.task import ActionKind, ImageParts, PartShapes

_SMALLEST_IMAGE_SIDE = 8


class Leaf:
    """An observation, or one simple part of a Dict or a Tuple. `keys` lead to it."""

    def __init__(self, space: spaces.Space[Any], keys: tuple[Any, ...]) -> None:
        self.space, self.keys = space, keys
        self.name = ".".join(map(str, ["obs", *keys]))
        self.shape: tuple[int, ...] = space.shape or ()
        self.encoded_shape = self.shape
        self.dtype: Any = np.uint8 if is_image(space) else np.float32
        """What an exported policy takes."""
        self._choices: list[range] = []
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
            pairs = zip(np.ravel(space.start).tolist(), np.ravel(counts).tolist(), strict=True)
            self._choices = [range(first, first + count) for first, count in pairs]
            self.encoded_shape, self.dtype = (sum(map(len, self._choices)),), np.int64

    def pick(self, obs: Any) -> Any:
        return reduce(getitem, self.keys, obs)

    def flatten(self, batch: Any, xp: ModuleType) -> Any:
        rows = batch.reshape(batch.shape[0], prod(self.shape))
        if self._choices:
            one_hot = [
                rows[:, column, None] == xp.arange(choices.start, choices.stop)
                for column, choices in enumerate(self._choices)
            ]
            rows = xp.concatenate(one_hot, axis=1)
        return as_float32(rows)


class Observations:
    """An image stays bytes, channels first. All else is flattened to float32, as Gymnasium does."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space
        self.leaves = list(_leaves(space))
        self.is_image = is_image(space)
        self._is_box = isinstance(space, spaces.Box)
        self.shape: tuple[int, ...] = (
            channels_first_shape(space.shape or ())
            if self.is_image
            else (int(spaces.flatdim(space)),)
        )

    @property
    def part_shapes(self) -> PartShapes:
        shapes: dict[str, tuple[int, ...]] = {}
        for leaf in self.leaves:
            name = leaf.name.removeprefix("obs.")
            while name in shapes:  # as the key "a.b" beside a key "b" under "a"
                name += "_"
            shapes[name] = leaf.encoded_shape
        return tuple(shapes.items())

    @property
    def image_parts(self) -> ImageParts:
        starts = np.cumsum([0, *(spaces.flatdim(leaf.space) for leaf in self.leaves)]).tolist()
        placed = zip(starts, self.leaves, strict=False)
        return tuple((at, leaf.shape) for at, leaf in placed if leaf.keys and is_image(leaf.space))

    def blank(self, count: int) -> np.ndarray:
        return np.zeros((count, *self.shape), np.uint8 if self.is_image else np.float32)

    def encode_batch(self, batches: Sequence[Any], xp: ModuleType = np) -> Any:
        """`batches` has one for each of `leaves`."""
        if self.is_image:
            return channels_first(batches[0])
        flat = [leaf.flatten(batch, xp) for leaf, batch in zip(self.leaves, batches, strict=True)]
        return xp.concatenate(flat, axis=1)

    def encode(self, obs: Any) -> np.ndarray:
        """One observation, as the env gives it. The result may be a view of the env's array."""
        if self.is_image:
            encoded = self.encode_batch([np.asarray(obs, np.uint8)[None]])[0]
        else:
            flat = obs if self._is_box else spaces.flatten(self.space, obs)
            encoded = np.asarray(flat, np.float32).ravel()
        if encoded.shape != self.shape:
            raise InputError(
                f"The env gave an observation of {encoded.size} numbers, which does not fit its "
                "observation_space."
            )
        return encoded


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
            self._scale = space.low, np.asarray(span / 2), space.high
        else:
            raise InputError(
                f"The action space {space} is not supported, only Discrete and a Box of floats. "
                "Convert it with a wrapper in env.wrappers."
            )

    def decode_batch(self, actions: Any, xp: ModuleType = np) -> Any:
        if self.kind == "discrete":
            return actions + self._start
        low, half_range, high = self._scale if xp is np else map(xp.tensor, self._scale)
        scaled = low + (actions.reshape(-1, *low.shape) + 1) * half_range
        return xp.minimum(scaled, high)  # rounding may overshoot

    def decode(self, action: Any) -> Any:
        """One action, as the env takes it."""
        if self.kind == "discrete":
            return self._integer(self.decode_batch(int(action)))
        return self.decode_batch(action)[0, ...]


def as_float32(values: Any) -> Any:
    """An array or a tensor."""
    return values.astype(np.float32) if isinstance(values, np.ndarray) else values.float()


def is_image(space: spaces.Space[Any]) -> bool:
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) > 1):
        return False
    _, *sides = channels_first_shape(space.shape)
    return bool(space.high.min() == 255) and min(sides) >= _SMALLEST_IMAGE_SIDE


def _leaves(space: spaces.Space[Any], keys: tuple[Any, ...] = ()) -> Iterator[Leaf]:
    """In the order in which they are flattened."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, (*keys, key))
    elif isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        yield Leaf(space, keys)
    else:
        raise InputError(
            f"The observation space {type(space).__name__} is not supported, only Box, Discrete, "
            "MultiDiscrete, MultiBinary, and a Tuple or Dict of those."
        )
