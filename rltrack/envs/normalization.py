"""Normalizing observations and rewards for learning. Logged returns stay raw."""

from collections.abc import Callable, Sequence
from ctypes import c_double
from itertools import pairwise
from math import prod
from types import ModuleType
from typing import Any

import numpy as np

from rltrack.config.schema import EnvConfig
from rltrack.core.saving import saves
from rltrack.core.task import Arrays, ImageParts, Task
from rltrack.envs.spaces import as_float32, unscaled_columns
from rltrack.storage.migrations import has_prior
from rltrack.system.compiler import optional_library, pointer

CLIP = 10.0
"""Standardized values are kept within this many deviations."""
_LARGEST_MEAN = CLIP / 2
_NO_REWARD_YET = np.array(1e-25)  # by which the first reward, in any units, is as large as can be
_FIRST_RETURNS = 100  # which are all alike even in long episodes
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_OUTCOME_TYPES = np.dtype(np.int64), _FLOAT32, np.dtype(bool), np.dtype(bool)


@saves("count", "mean", "variance")
class RunningMoments:
    """The mean and deviation of all rows seen, merged batch by batch (Chan et al., 1979)."""

    def __init__(self, shape: tuple[int, ...], unscaled: Sequence[int] = ()) -> None:
        """The columns in `unscaled` keep a mean of 0 and a deviation of 1."""
        self.count: float = 0
        self.mean = np.zeros(shape)
        self.variance = np.zeros(shape)
        self.is_scaled = np.ones(shape)
        self.is_scaled.put(np.array(unscaled, int), 0)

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
        self._library: Any = None
        if self.moments() and not task.sees_images:
            self._library = optional_library("rltrack.envs", "normalization.c")
            self._table = self._describe()

    def observations(self, obs: np.ndarray) -> np.ndarray:
        if (moments := self.obs_moments) is None:
            return obs
        if self._is_for_c(obs):
            out, rows = np.empty(obs.shape, _FLOAT32), (obs.tobytes(), obs.itemsize == 8, len(obs))
            count = c_double(moments.count)
            if not self._library.standardize_obs(self._table, count, *rows, pointer(out)):
                return out
        obs = as_counted(obs, moments.count)
        return standardize(obs, moments.mean, moments.std, self._task.image_parts)

    def shape_rewards(self, rewards: np.ndarray) -> np.ndarray:
        """Apply the clipping and scaling that do not depend on statistics."""
        if self._config.clip_reward:
            rewards = rewards.clip(*self._config.reward_bounds)
        return rewards if self._config.reward_scale == 1 else rewards * self._config.reward_scale

    def observe(self, transitions: Arrays) -> None:
        """Add to the statistics."""
        if self.obs_moments is not None:
            self._observe_obs(self.obs_moments, transitions["obs"])
        if self.return_moments is not None:
            self._observe_returns(self.return_moments, transitions)

    def observe_as_goals(self, obs: np.ndarray) -> None:
        """Add rows as hindsight replays them. By a fixed goal's deviation, all would be clipped."""
        if self.obs_moments is not None:
            parts = self._task.split(relabelled := as_counted(obs, self.obs_moments.count).copy())
            parts["desired_goal"][:] = parts["achieved_goal"]
            self._observe_obs(self.obs_moments, relabelled)

    def normalize(self, transitions: Arrays) -> Arrays:
        """A copy of the transitions, standardized by the statistics so far."""
        normalized = dict(transitions)
        if self.obs_moments is not None:
            normalized["obs"] = self.observations(transitions["obs"])
            normalized["next_obs"] = self.observations(transitions["next_obs"])
        if self.return_moments is not None:
            normalized["reward"] = self._rewards(transitions["reward"])
        return normalized

    def bind(self, raw: Arrays, out: Arrays) -> Callable[[], None]:
        """A function that normalizes what `raw` holds by then into `out`. All are contiguous."""
        obs, returns = self.obs_moments, self.return_moments
        names = [obs and "obs", obs and "next_obs", returns and "reward"]
        first, second, rewards = raw["obs"], raw["next_obs"], raw["reward"]
        is_for_c = (
            self._is_for_c(first)
            and (second.dtype, second.shape) == (first.dtype, first.shape)
            and (rewards.dtype, rewards.shape) == (_FLOAT32, first.shape[:1])
        )
        addresses = [one[name].ctypes.data if name else 0 for one in (raw, out) for name in names]
        columns = np.array([*addresses, first.itemsize == 8, len(first)], np.int64).tobytes()

        def normalize() -> None:
            counts = c_double(obs.count if obs else 0), c_double(returns.count if returns else 0)
            if not is_for_c or self._library.normalize(self._table, *counts, columns):
                normalized = self.normalize(raw)
                for name in filter(None, names):
                    out[name][...] = normalized[name]

        return normalize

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

    def _rewards(self, rewards: np.ndarray) -> np.ndarray:
        assert self.return_moments
        if self._library and rewards.dtype == _FLOAT32 and rewards.size:
            out, count = np.empty(rewards.shape, _FLOAT32), c_double(self.return_moments.count)
            given = rewards.tobytes(), rewards.size, pointer(out)
            if not self._library.scale_rewards(self._table, count, *given):
                return out
        return standardize(rewards, np.zeros(()), self.reward_unit)

    def _observe_obs(self, moments: RunningMoments, obs: np.ndarray) -> None:
        if self._is_for_c(obs):
            rows = obs.tobytes(), obs.itemsize == 8, len(obs)
            if not self._library.observe_obs(self._table, c_double(moments.count), *rows):
                moments.count += rows[2]
                return
        moments.add(as_counted(obs, moments.count))

    def _observe_returns(self, moments: RunningMoments, transitions: Arrays) -> None:
        streams, rewards = transitions["stream"], transitions["reward"]
        terminated, truncated = transitions["terminated"], transitions["truncated"]
        types = streams.dtype, rewards.dtype, terminated.dtype, truncated.dtype
        if self._library and types == _OUTCOME_TYPES:
            numbers, n_rows = (c_double(moments.count), c_double(self._gamma)), len(streams)
            rows = streams.tobytes(), rewards.tobytes(), terminated.tobytes(), truncated.tobytes()
            if not self._library.observe_returns(self._table, *numbers, *rows, n_rows):
                moments.count += n_rows
                return
        returns = self._gamma * self._discounted[streams] + rewards
        moments.add(returns)
        self._discounted[streams] = np.where(terminated | truncated, 0, returns)

    def _is_for_c(self, obs: np.ndarray) -> bool:
        is_rows = self._library and obs.shape[1:] == self._task.obs_shape and obs.size
        return is_rows and obs.dtype in (_FLOAT32, _FLOAT64)

    def _describe(self) -> bytes:
        """As the Normalizer of normalization.c. A checkpoint is restored into the same arrays."""
        parts: list[int | np.ndarray] = []
        for one in (self.obs_moments, self.return_moments):
            own = one or RunningMoments(())
            parts += [own.mean.size, own.mean, own.variance, own.is_scaled, own.mean.copy()]
        self._parts = [*parts, len(self._discounted), self._discounted, self._discounted.copy()]
        table = [one if isinstance(one, int) else one.ctypes.data for one in self._parts]
        return np.array(table, np.int64).tobytes()
