"""Converting an env's observations to the arrays that components get.

It serves training, which has arrays, and exported policies, which have tensors: `xp` is numpy or
torch.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from math import isfinite, prod
from operator import getitem
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import spaces

from rltrack.core.task import ImageParts, PartShapes, channels_first, channels_first_shape
from rltrack.envs.errors import BadOutputError
from rltrack.errors import InputError

_SMALLEST_IMAGE_SIDE = 8
_FEW_NUMBERS = 64  # which Python sums faster than NumPy checks them
_FLOAT32 = np.dtype(np.float32)
_FLOATS = (np.float32, np.float64)
_WHOLE_IN_FLOAT32 = 2**24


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

    def read(self, obs: Any) -> np.ndarray:
        """This part of one observation. Raises BadOutputError unless it fits the space.

        Bounds are not checked: many sound envs leave them now and then.
        """
        try:
            given = self.pick(obs) if self.keys else obs
        except (LookupError, TypeError):
            raise BadOutputError(f"{self.name} is missing from {obs!r:.80}.") from None
        try:
            values = np.asarray(given, self.dtype if self.dtype in _FLOATS else None)
        except (TypeError, ValueError):
            values = np.asarray(None)
        if given is None or values.dtype.kind not in "biuf":
            raise self._misfit(f"is {given!r:.80}")
        if values.shape != self.shape:
            values = self._reshaped(values)
        if self.dtype is np.uint8:
            return values if values.dtype == np.uint8 else self._as_pixels(values)
        is_plain = values.ndim == 1 and len(values) <= _FEW_NUMBERS
        if not (isfinite(sum(values.tolist())) if is_plain else np.isfinite(values).all()):
            place = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0].tolist()
            raise BadOutputError(f"{self.name}{place} is {np.atleast_1d(values)[*place]}.")
        return values

    def encode(self, obs: Any) -> np.ndarray:
        values = self.read(obs).ravel()
        if not self._choices:
            return values if self.dtype is np.float64 else values.astype(np.float32, copy=False)
        one_hot, start = np.zeros(self.encoded_shape, np.float32), 0
        for value, choices in zip(values.tolist(), self._choices, strict=True):
            if value not in choices:
                raise self._misfit(f"holds {value}")
            one_hot[start + int(value) - choices.start] = 1
            start += len(choices)
        return one_hot

    def decode(self, rows: np.ndarray) -> np.ndarray:
        """Encoded rows, as the env gave them."""
        if self._choices:
            ends = np.cumsum([len(choices) for choices in self._choices])
            pairs = zip(np.split(rows, ends[:-1], axis=1), self._choices, strict=True)
            rows = np.stack([one_hot.argmax(1) + choices.start for one_hot, choices in pairs], 1)
        elif np.dtype(self.space.dtype).kind != "f":
            rows = rows.astype(np.int64)
        return rows.reshape(len(rows), *self.shape)

    def flatten(self, batch: Any, xp: ModuleType) -> Any:
        rows = batch.reshape(batch.shape[0], prod(self.shape))
        if self._choices:
            one_hot = [
                rows[:, column, None] == xp.arange(choices.start, choices.stop)
                for column, choices in enumerate(self._choices)
            ]
            rows = xp.concatenate(one_hot, axis=1)
        return _as_float64(rows) if self.dtype is np.float64 else as_float32(rows)

    def _reshaped(self, values: np.ndarray) -> np.ndarray:
        """Only where it is clear which number is which: (2, 3) does not pass for (3, 2)."""
        ours, theirs = ([n for n in shape if n != 1] for shape in (self.shape, values.shape))
        is_clear = ours == theirs or min(len(ours), len(theirs)) == 1
        if values.size != prod(self.shape) or not is_clear:
            raise self._misfit(f"has the shape {values.shape}")
        return values.reshape(self.shape)

    def _as_pixels(self, values: np.ndarray) -> np.ndarray:
        if values.dtype.kind == "f" or not 0 <= values.min() <= values.max() <= 255:
            raise self._misfit(f"holds {values.dtype} from {values.min():g} to {values.max():g}")
        return values.astype(np.uint8)

    def _misfit(self, problem: str) -> BadOutputError:
        return BadOutputError(
            f"{self.name} {problem}, which does not fit its observation_space, {self.space!s:.100}."
        )


class Observations:
    """An image stays bytes, channels first. All else is flattened to float32, as Gymnasium does."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.left_out: list[str] = []
        """The keys of a Dict that hold text, such as MiniGrid's mission."""
        if isinstance(space, spaces.Dict) and not all(map(_is_text, space.values())):
            self.left_out = [key for key, part in space.items() if _is_text(part)]
            space = spaces.Dict([one for one in space.items() if one[0] not in self.left_out])
        self.space = space
        self.leaves = list(_leaves(space))
        self.is_image = is_image(space)
        self.shape: tuple[int, ...] = (
            channels_first_shape(space.shape or ())
            if self.is_image
            else (int(spaces.flatdim(space)),)
        )
        is_vector = isinstance(space, spaces.Box) and len(space.shape) == 1
        self._is_short_vector = is_vector and self.shape[0] <= _FEW_NUMBERS
        self.dtype: np.dtype[Any] = np.dtype(np.uint8) if self.is_image else _FLOAT32

    def keep_precision(self) -> None:
        """Encode as float64 what float32 would round, for standardizing: 1e9 ± 1 is lost in it."""
        for leaf in self.leaves:
            if _is_finer_than_float32(leaf.space) and not self.image_parts:  # kept as bytes
                leaf.dtype, self.dtype = np.float64, np.dtype(np.float64)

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

    def places_outside_images(self) -> np.ndarray:
        """The indices of an encoded observation's numbers that are not pixels."""
        sizes = [prod(leaf.encoded_shape) for leaf in self.leaves]
        return np.flatnonzero(np.repeat([not is_image(leaf.space) for leaf in self.leaves], sizes))

    def decode(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Each part by its name, from rows that have only those numbers."""
        leaves = [leaf for leaf in self.leaves if not is_image(leaf.space)]
        ends = np.cumsum([prod(leaf.encoded_shape) for leaf in leaves], dtype=int)
        parts = zip(leaves, np.split(rows, ends, axis=1), strict=False)
        return {leaf.name: leaf.decode(own) for leaf, own in parts}

    def leaves_of(self, part: str) -> list[Leaf]:
        return [leaf for leaf in self.leaves if f"{leaf.name}.".startswith(f"obs.{part}.")]

    def blank(self, count: int) -> np.ndarray:
        return np.zeros((count, *self.shape), self.dtype)

    def is_sound_batch(self, batch: Any, count: int) -> bool:
        """Check a plain Box's batch quickly. If that fails, `encode` checks each row."""
        leaf = self.leaves[0]
        if not (isinstance(self.space, spaces.Box) and isinstance(batch, np.ndarray)):
            return False
        if batch.shape != (count, *leaf.shape) or batch.dtype != self.space.dtype:
            return False
        return self.is_image or bool(np.isfinite(batch).all())

    def encode_batch(self, batches: Sequence[Any], xp: ModuleType = np) -> Any:
        """`batches` has one for each of `leaves`."""
        if self.is_image:
            return channels_first(batches[0])
        flat = [leaf.flatten(batch, xp) for leaf, batch in zip(self.leaves, batches, strict=True)]
        if self.dtype == np.float64:  # ONNX joins only parts of one type
            flat = list(map(_as_float64, flat))
        return xp.concatenate(flat, axis=1)

    def encode(self, obs: Any) -> np.ndarray:
        """One observation, as the env gives it. The result may be a view of the env's array."""
        if self._is_short_vector and type(obs) is np.ndarray:  # the usual case, at half the cost
            is_ready = obs.dtype is self.dtype and obs.shape == self.shape
            if is_ready and isfinite(sum(obs.tolist())):
                return obs
        if self.is_image:
            return channels_first(self.leaves[0].read(obs)[None])[0]
        if len(self.leaves) == 1:
            return self.leaves[0].encode(obs)
        return np.concatenate([leaf.encode(obs) for leaf in self.leaves], dtype=self.dtype)


def as_float32(values: Any) -> Any:
    """An array or a tensor."""
    return values.astype(np.float32) if isinstance(values, np.ndarray) else values.float()


def _as_float64(values: Any) -> Any:
    return values.astype(np.float64) if isinstance(values, np.ndarray) else values.double()


def is_image(space: spaces.Space[Any]) -> bool:
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) > 1):
        return False
    _, *sides = channels_first_shape(space.shape)
    return bool(space.high.min() == 255) and min(sides) >= _SMALLEST_IMAGE_SIDE


def unscaled_columns(space: spaces.Space[Any]) -> list[int]:
    """Those of an encoded observation that are one-hot or pixels, or can only be 0 or 1."""
    columns, start = list[int](), 0
    for leaf in Observations(space).leaves:
        part, stop = leaf.space, start + prod(leaf.encoded_shape)
        if (
            not isinstance(part, spaces.Box)
            or is_image(part)
            or (part.dtype.kind != "f" and (part.low >= 0).all() and (part.high <= 1).all())
        ):
            columns += range(start, stop)
        start = stop
    return columns


def _is_finer_than_float32(space: spaces.Space[Any]) -> bool:
    if not isinstance(space, spaces.Box) or np.can_cast(space.dtype, np.float32):
        return False
    bounds = np.array([space.low, space.high], float)
    return space.dtype.kind == "f" or bool((abs(bounds) > _WHOLE_IN_FLOAT32).any())


def _is_text(space: spaces.Space[Any]) -> bool:
    return space.dtype is not None and space.dtype.kind == "U"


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


def space_to_data(space: spaces.Space[Any]) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": [[k, space_to_data(one)] for k, one in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [space_to_data(part) for part in space]}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": list(space.shape)}
    assert isinstance(space, spaces.Box)
    bounds = {"low": _compact(space.low), "high": _compact(space.high)}
    return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}


def space_from_data(data: dict[str, Any]) -> spaces.Space[Any]:
    match data["type"]:
        case "Dict":  # from pairs, since Gymnasium would sort a mapping's keys
            return spaces.Dict([(key, space_from_data(part)) for key, part in data["parts"]])
        case "Tuple":
            return spaces.Tuple(map(space_from_data, data["parts"]))
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
    low, high = (np.full(data["shape"], data[bound], data["dtype"]) for bound in ("low", "high"))
    return spaces.Box(low, high, dtype=data["dtype"])


def _compact(bounds: np.ndarray) -> Any:
    """An image's bounds are one number, not one for each pixel."""
    return bounds.flat[0].item() if (bounds == bounds.flat[0]).all() else bounds.tolist()
