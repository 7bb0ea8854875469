"""Normalizing observations and rewards for learning. Logged returns stay raw."""

from collections.abc import Callable, Container, Sequence
from itertools import pairwise
from math import prod
from operator import itemgetter
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from rltrack.config.schema import EnvConfig
from rltrack.core.saving import saves
from rltrack.core.task import Arrays, ImageParts, Task
from rltrack.envs.spaces import as_float32, unscaled_columns
from rltrack.storage.migrations import has_prior
from rltrack.system.compiler import NativeFunction, optional_library

Normalize: TypeAlias = Callable[[Arrays], Arrays]

NORMALIZED = "obs", "next_obs", "reward"
CLIP = 10.0
"""Standardized values are kept within this many deviations."""
_LARGEST_MEAN = CLIP / 2
_NO_REWARD_YET = np.array(1e-25)  # by which the first reward, in any units, is as large as can be
_FIRST_RETURNS = 100  # which are all alike even in long episodes
_OBSERVED = itemgetter("obs", "reward", "stream", "terminated", "truncated")


@saves("count", "mean", "variance")
class RunningMoments:
    """The mean and deviation of all rows seen, merged batch by batch (Chan et al., 1979)."""

    def __init__(self, shape: tuple[int, ...], unscaled: Sequence[int] = ()) -> None:
        """The columns in `unscaled` keep a mean of 0 and a deviation of 1."""
        self.counts = np.zeros(1)
        """`count`, where C can add to it."""
        self.mean = np.zeros(shape)
        self.variance = np.zeros(shape)
        self.is_scaled = np.ones(shape)
        self.is_scaled.put(np.array(unscaled, int), 0)

    @property
    def count(self) -> float:
        return self.counts.item()

    @count.setter
    def count(self, count: float) -> None:
        self.counts[0] = count

    @property
    def std(self) -> np.ndarray:
        """What has not varied yet is measured by its size."""
        if has_prior(self.count):
            return np.sqrt(self.variance + 1e-8)
        std = np.sqrt(self.variance)
        if np.count_nonzero(std) == std.size:
            return std
        return np.where(std, std, np.where(self.mean, abs(self.mean), 1))

    def add(self, rows: np.ndarray) -> None:
        if not self.count:  # so that a constant's variance is exactly 0
            self.mean[...] = rows[0]
        self.count += len(rows)
        before = rows - self.mean
        # Unlike `sum`, `cumsum` adds in the order of normalization.c.
        self.mean += before.cumsum(0)[-1] / self.count
        spread = abs((before * (rows - self.mean)).cumsum(0)[-1])  # rounding could turn its sign
        self.variance += (spread - len(rows) * self.variance) / self.count
        if not (self.is_scaled.all() or has_prior(self.count)):
            self.mean[self.is_scaled == 0], self.variance[self.is_scaled == 0] = 0, 1


def as_counted(obs: np.ndarray, count: float) -> np.ndarray:
    """In the precision of the statistics that have this count."""
    return obs.astype(np.float32, copy=False) if has_prior(count) else obs


def standardize(obs: Any, mean: Any, std: Any, images: ImageParts = (), xp: ModuleType = np) -> Any:
    """Arrays, or tensors if `xp` is torch. The pixels of a Dict's or a Tuple's images stay."""
    if not images:
        return as_float32((obs - mean) / std).clip(-CLIP, CLIP)
    edges = [0, *(at for start, shape in images for at in (start, start + prod(shape))), len(mean)]
    pieces = [
        as_float32(obs[:, a:b]) if index % 2 else standardize(obs[:, a:b], mean[a:b], std[a:b])
        for index, (a, b) in enumerate(pairwise(edges))
        if a < b
    ]
    return xp.concatenate(pieces, axis=1)


@saves("obs_moments", "return_moments", "_discounted")
class Normalizer:
    """It works in C where it can, and else in NumPy, with the same results."""

    def __init__(self, config: EnvConfig, task: Task, gamma: float) -> None:
        self._config = config
        self._task = task
        self._gamma = gamma
        self._discounted = np.zeros(task.n_streams)
        unscaled = (
            unscaled_columns(task.observation_space) if task.observation_space is not None else []
        )
        self.obs_moments = (
            RunningMoments(task.obs_shape, unscaled) if config.normalize_obs else None
        )
        self.return_moments = RunningMoments(()) if config.normalize_reward else None
        self._library = None
        if self.moments() and not (self.obs_moments and task.sees_images):
            self._library = optional_library("rltrack.envs", "normalization.c")
        self._native_observe = self._native("observe")
        self._native_normalize = self._native("normalize")

    def observations(self, obs: np.ndarray) -> np.ndarray:
        if (moments := self.obs_moments) is None:
            return obs
        obs = as_counted(obs, moments.count)
        return standardize(obs, moments.mean, moments.std, self._task.image_parts)

    def shape_rewards(self, rewards: np.ndarray) -> np.ndarray:
        """Apply the clipping and scaling that do not depend on statistics."""
        if self._config.clip_reward:
            rewards = rewards.clip(*self._config.reward_bounds)
        return rewards if self._config.reward_scale == 1 else rewards * self._config.reward_scale

    def observe(self, transitions: Arrays) -> None:
        """Add to the statistics."""
        if self._native_observe(*_OBSERVED(transitions)):
            return
        obs, rewards, streams, terminated, truncated = _OBSERVED(transitions)
        if self.obs_moments is not None:
            self.obs_moments.add(as_counted(obs, self.obs_moments.count))
        if self.return_moments is not None:
            returns = self._gamma * self._discounted[streams] + rewards
            self.return_moments.add(returns)
            self._discounted[streams] = np.where(terminated | truncated, 0, returns)

    def observe_as_goals(self, obs: np.ndarray) -> None:
        """Add rows as hindsight replays them. By a fixed goal's deviation, all would be clipped."""
        if self.obs_moments is not None:
            parts = self._task.split(relabelled := as_counted(obs, self.obs_moments.count).copy())
            parts["desired_goal"][:] = parts["achieved_goal"]
            self.obs_moments.add(relabelled)

    def normalize(self, rows: Arrays) -> Arrays:
        """A copy of the rows, standardized by the statistics so far."""
        normalized = dict(rows)
        for name in self.columns_changed(rows):
            if name == "reward":
                normalized[name] = standardize(rows[name], np.zeros(()), self.reward_unit)
            else:
                normalized[name] = self.observations(rows[name])
        return normalized

    def columns_changed(self, names: Container[str]) -> list[str]:
        each = zip(NORMALIZED, [self.obs_moments] * 2 + [self.return_moments], strict=True)
        return [name for name, moments in each if moments and name in names]

    def bind(self, rows: Arrays, into: Arrays) -> Callable[[], None]:
        """A faster `normalize`, of what these arrays hold when it is called, `into` others."""
        given = {name: rows[name] for name in self.columns_changed(rows)}
        places = [into[name] for name in given]
        native = self._native_normalize.bind([*given.values(), *places])

        def normalize() -> None:
            if native():
                for place, column in zip(places, self.normalize(given).values(), strict=True):
                    place[...] = column

        return normalize

    def reusing(self, names: Container[str]) -> Normalize | None:
        """A `normalize` that stays bound while it is given the same arrays in these columns.

        What it gives lasts until its next call. None if it would change nothing.
        """
        changed = self.columns_changed(names)
        given: Arrays = dict.fromkeys(changed, np.zeros(0))
        out: Arrays = {}
        bound = self.bind({}, out)

        def normalize(rows: Arrays) -> Arrays:
            nonlocal given, out, bound
            for name in changed:
                if rows[name] is not given[name]:
                    given = {one: rows[one] for one in changed}
                    out = {one: np.empty(rows[one].shape, np.float32) for one in changed}
                    bound = self.bind(given, out)
            bound()
            return rows | out

        return normalize if changed else None

    @property
    def reward_unit(self) -> np.ndarray:
        """What rewards are divided by."""
        moments = self.return_moments
        if moments is None:
            return np.ones(())
        if not (moments.variance or moments.mean):
            return _NO_REWARD_YET
        # By their deviation alone, a bandit's rewards of 100 and 101 would both be clipped.
        is_offset = (
            moments.count > _FIRST_RETURNS and abs(moments.mean) > _LARGEST_MEAN * moments.std
        )
        return abs(moments.mean) / _LARGEST_MEAN if is_offset else moments.std

    def moments(self) -> dict[str, RunningMoments]:
        """The statistics that are in use."""
        both = {"obs": self.obs_moments, "return": self.return_moments}
        return {name: moments for name, moments in both.items() if moments is not None}

    def _native(self, name: str) -> NativeFunction:
        """Its state is as the Normalizer of normalization.c. A checkpoint is restored in place."""
        state = []
        for moments in (self.obs_moments, self.return_moments):
            one = moments or RunningMoments((0,))
            state += [one.counts, one.mean, one.variance, one.is_scaled, one.mean.copy()]
        state += [np.array(float(self._gamma)), self._discounted, self._discounted.copy()]
        return NativeFunction(self._library, name, state)
