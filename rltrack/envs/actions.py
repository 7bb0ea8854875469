"""The codec between an env's action space and the actions that components choose.

It serves training, which has arrays, and exported policies, which have tensors: `xp` is numpy or
torch.
"""

from functools import cached_property
from math import prod
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import spaces

from rltrack.core.task import ActionKind
from rltrack.errors import InputError


class Actions:
    """Actions arrive as an index from 0, or as a flat vector in [-1, 1].

    A MultiDiscrete or MultiBinary space has `branches`. Its actions arrive as an index for each
    branch, or as one index among all `size` combinations, in which the last branch turns fastest.
    """

    kind: ActionKind = "discrete"
    branches: tuple[int, ...] = ()

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space
        if isinstance(space, spaces.Discrete):
            self.size = int(space.n)
            # The type that `space.sample` gives: envs validate it twice as fast as an int.
            self._start, self._integer = int(space.start), np.dtype(space.dtype).type
        elif isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
            is_binary = isinstance(space, spaces.MultiBinary)
            counts = np.full(space.shape, 2) if is_binary else space.nvec  # type: ignore[union-attr]
            self.branches = tuple(counts.ravel().tolist())
            self.size = prod(self.branches)
            self._starts = np.zeros(space.shape, np.int64) + getattr(space, "start", 0)
        elif isinstance(space, spaces.Box) and np.issubdtype(str(space.dtype), np.floating):
            with np.errstate(over="ignore"):  # the largest float is often used for "no bound"
                span = space.high - space.low
            if not np.isfinite(span).all():
                raise InputError(f"The action space {space} is unbounded. Give it finite bounds.")
            self.kind, self.size = "continuous", int(space.low.size)
            self._scale = space.low, np.asarray(span / 2), space.high
        else:
            raise InputError(
                f"The action space {space} is not supported, only Discrete, MultiDiscrete, "
                "MultiBinary and a Box of floats. Convert it with a wrapper in env.wrappers."
            )
        self.mask_size = sum(self.branches) or self.size
        """A mask has an entry for each choice of each branch."""

    def decode_batch(self, actions: Any, xp: ModuleType = np) -> Any:
        if self.branches:
            choices = actions if actions.ndim == 2 else xp.asarray(self._combinations)[actions]
            return choices.reshape(-1, *self._starts.shape) + xp.asarray(self._starts)
        if self.kind == "discrete":
            return actions + self._start
        low, half_range, high = self._scale if xp is np else map(xp.tensor, self._scale)
        scaled = low + (actions.reshape(-1, *low.shape) + 1) * half_range
        return xp.minimum(scaled, high)  # rounding may overshoot

    def decode(self, action: Any) -> Any:
        """One action, as the env takes it."""
        if self.branches:
            return self.decode_batch(np.asarray(action)[None])[0].astype(self.space.dtype)
        if self.kind == "discrete":
            return self._integer(int(action) + self._start)
        return self.decode_batch(action)[0, ...]

    def by_branch(self, masks: np.ndarray) -> list[np.ndarray]:
        return np.split(masks, np.cumsum(self.branches[:-1], dtype=int), axis=-1)

    def combine(self, masks: Any, xp: ModuleType = np) -> Any:
        """From masks by branch, those of the combinations."""
        if not self.branches:
            return masks
        places = self._combinations + np.cumsum([0, *self.branches[:-1]])
        return masks[:, xp.asarray(places)].all(-1)

    def first_legal(self, masks: np.ndarray) -> np.ndarray:
        firsts = np.stack([own.argmax(-1) for own in self.by_branch(masks)], -1)
        return firsts if self.branches else firsts[:, 0]

    @cached_property
    def _combinations(self) -> np.ndarray:
        return np.stack(np.unravel_index(np.arange(self.size), self.branches), -1)
