"""The adapter of a Gymnasium env, which is one stream."""

from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import FrameStackObservation, TimeLimit

from rltrack.config.schema import EnvConfig
from rltrack.envs import atari
from rltrack.envs.actions import Actions
from rltrack.envs.adapters.python import PythonAdapter, Remake, old_api
from rltrack.envs.failures import EnvError
from rltrack.envs.spaces import Observations


class GymnasiumAdapter(PythonAdapter):
    def __init__(self, config: EnvConfig, env: gymnasium.Env[Any, Any], remake: Remake) -> None:
        super().__init__(
            config, env, remake, Observations(env.observation_space), Actions(env.action_space)
        )
        if (spec := env.unwrapped.spec) and spec.reward_threshold is not None:
            self.threshold = spec.reward_threshold
        # A spec's limit may be stale, or enforced by nothing, so the wrappers are asked.
        limits = [atari.time_limit(env)]
        for layer in self._layers():
            if isinstance(layer, TimeLimit):
                limits.append(layer._max_episode_steps)
            elif isinstance(layer, FrameStackObservation):
                self.stacked_frames = layer.stack_size
        self.time_limit = min(filter(None, limits), default=None)

    def check(self) -> None:
        try:
            super().check()
        except EnvError as error:
            if "(expected 5, got 4)" in str(error):
                raise old_api("its step returns four values") from error
            raise

    def _reset(self, seed: int) -> None:
        obs, info = self._reset_env(seed)
        self.obs[0], self.is_over = self.observations.encode(obs), False
        if self.masks.is_on:
            self._look_for_mask(0, obs, info)

    def _step(self, actions: np.ndarray) -> Sequence[int]:
        obs, reward, terminated, truncated, info = self._env.step(self.actions.decode(actions[0]))
        self.columns["obs"][0] = encoded = self.observations.encode(obs)
        if (self.masks.has_found or info) and self.masks.is_on:
            if terminated:  # the env need not be able to say
                self.columns["action_mask"][0] = True
            else:
                self._look_for_mask(0, obs, info, has_ended=truncated)
        if isinstance(reward, np.ndarray):
            reward = reward.item()
        self._write_outcome(0, encoded, float(reward), bool(terminated), bool(truncated))
        self.is_over = bool(terminated or truncated)
        self.info = info = info if isinstance(info, dict) else {}
        if info:
            self._tallies[0].add(info)
        return (0,)

    def _layers(self) -> Iterator[Any]:
        layer = self._env
        while isinstance(layer, gymnasium.Wrapper):
            yield layer
            layer = layer.env
        yield layer
