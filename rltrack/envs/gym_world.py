"""A Gymnasium env as a World."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import FrameStackObservation, TimeLimit

from rltrack.envs import atari
from rltrack.envs.hosted_world import HostedWorld, Remake, old_api
from rltrack.envs.spaces import Actions, Observations
from rltrack.envs.world import Outcome


class GymWorld(HostedWorld):
    def __init__(self, env: gymnasium.Env[Any, Any], remake: Remake = None) -> None:
        super().__init__(env, remake)
        self.observations = Observations(env.observation_space)
        self.actions = Actions(env.action_space)
        if (spec := env.unwrapped.spec) and spec.reward_threshold is not None:
            self.threshold = spec.reward_threshold
        # A spec's limit may be stale, or enforced by nothing, so the wrappers are asked.
        limits = [atari.time_limit(env)]
        for layer in _wrappers(env):
            if isinstance(layer, TimeLimit):
                limits.append(layer._max_episode_steps)
            elif isinstance(layer, FrameStackObservation):
                self.stacked_frames = layer.stack_size
        self.time_limit = min(filter(None, limits), default=None)

    def check(self) -> None:
        try:
            super().check()
        except ValueError as error:
            if "(expected 5, got 4)" in str(error):
                raise old_api("its step returns four values") from error
            raise

    def reset(self, seed: int) -> None:
        self.obs, self.is_over = self.observations.encode(self._reset_env(seed))[None], False

    def step(self, actions: np.ndarray) -> list[Outcome]:
        obs, reward, terminated, truncated, _ = self._env.step(self.actions.decode(actions[0]))
        obs = self.observations.encode(obs)
        self.obs, self.is_over = obs[None], bool(terminated or truncated)
        if isinstance(reward, np.ndarray):
            reward = reward.item()
        return [Outcome(0, obs, float(reward), bool(terminated), bool(truncated))]


def _wrappers(env: gymnasium.Env[Any, Any]) -> Iterator[gymnasium.Env[Any, Any]]:
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
