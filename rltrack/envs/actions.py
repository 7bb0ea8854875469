"""Converting between an env's actions and those that components choose, and action masks.

It serves training, which has arrays, and exported policies, which have tensors: `xp` is numpy or
torch.
"""

from functools import cached_property
from math import prod
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import spaces

from rltrack.core.task import ActionKind, Task
from rltrack.envs.errors import BadOutputError
from rltrack.envs.spaces import Observations
from rltrack.errors import InputError, suggest

_ONE = np.ones((), np.float32)


class Actions:
    """Converts an index from 0, or a flat vector in [-1, 1], to an action of the env.

    A MultiDiscrete or MultiBinary space has `branches`. Its actions arrive as an index for each
    branch, or as one index among all `size` combinations, in which the last branch turns fastest.
    """

    kind: ActionKind = "discrete"
    branches: tuple[int, ...] = ()

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space
        if isinstance(space, spaces.Discrete):
            self.size = int(space.n)
            # The type that `space.sample` gives, on which an env may call `item`.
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
            is_ready = type(action) is self._integer and not self._start
            return action if is_ready else self._integer(int(action) + self._start)
        low, half_range, high = self._scale
        if action.shape == low.shape != ():  # as `decode_batch`, in half the time
            return np.minimum(low + (action + _ONE) * half_range, high)
        return self.decode_batch(action)[0, ...]

    def by_branch(self, masks: np.ndarray) -> list[np.ndarray]:
        return np.split(masks, np.cumsum(self.branches[:-1], dtype=int), axis=-1)

    def combine(self, masks: Any, xp: ModuleType = np) -> Any:
        """Turn a mask for each branch into one mask over all their combinations."""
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


KEY = "action_mask"
METHOD = "action_masks"


class MaskReader:
    """Finds the mask as `env.action_mask` says: in the observation, a method, or else `info`."""

    def __init__(self, setting: bool | str, observations: Observations, actions: Actions) -> None:
        self._actions = actions
        self.is_on = setting is not False and actions.kind == "discrete"
        if setting not in (False, "auto") and not self.is_on:
            raise InputError("Only discrete actions can be masked. Leave out env.action_mask.")
        is_named = setting not in (False, True, "auto")
        name = str(setting) if is_named else KEY
        self._leaves = observations.leaves_of(name) if self.is_on else []
        if is_named and not self._leaves:
            known = suggest(name, dict(observations.part_shapes))
            raise InputError(f"env.action_mask: the observation has no part {name!r}. {known}")
        self.part = name if self._leaves else None
        self.has_found = setting is True or bool(self._leaves)
        """Whether the env is known to have masks."""

    def from_observation(self, obs: Any) -> list[Any]:
        return [leaf.pick(obs) for leaf in self._leaves]

    def read(self, given: Any, *, may_be_empty: bool = False) -> np.ndarray | bool:
        """One flat mask, from an array or one for each branch. True if every action is legal."""
        if given is None:
            return True
        self.has_found, actions = True, self._actions
        try:
            pieces = given if isinstance(given, list | tuple) else [given]
            mask = np.concatenate([np.asarray(one, float).ravel() for one in pieces])
        except (TypeError, ValueError):
            mask = np.zeros(0)
        if mask.size != actions.mask_size or not (mask * mask == mask).all():
            raise BadOutputError(
                f"its action mask should be {actions.mask_size} booleans, one for each choice in "
                f"{actions.space}, not {given!r:.80}. If it is no mask, set env.action_mask=false."
            )
        for branch, own in enumerate(actions.by_branch(mask) if actions.branches else [mask]):
            if not own.any():
                if may_be_empty:
                    return True
                where = f" in branch {branch}" if actions.branches else ""
                raise BadOutputError(
                    f"its action mask allows no action{where}, though the episode goes on."
                )
        return mask


def masks_for_task(masks: Any, actions: Actions, task: Task, xp: Any = np) -> Any:
    """Convert an env's masks to the task's actions, which may be combinations of branches."""
    return masks if task.action_branches else actions.combine(masks, xp)


def make_legal(
    actions: np.ndarray, masks: np.ndarray, task: Task, rng: np.random.Generator
) -> np.ndarray:
    """Redraw each illegal choice among the legal ones. A uniform draw stays uniform."""
    choices, start = actions.reshape(len(actions), -1).copy(), 0
    for branch, size in enumerate(task.action_branches or (task.action_size,)):
        for stream, choice in enumerate(choices[:, branch].tolist()):
            if not masks[stream, start + choice]:
                legal = np.flatnonzero(masks[stream, start : start + size])
                choices[stream, branch] = legal[rng.integers(len(legal))]
        start += size
    return choices.reshape(actions.shape)
