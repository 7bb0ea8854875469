"""A Gymnasium env as a World."""

from typing import Any

import gymnasium
import numpy as np

from rltrack.envs.spaces import Actions, Observations
from rltrack.envs.world import Outcome, World


class GymWorld(World):
    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self._env = env
        self.observations = Observations(env.observation_space)
        self.actions = Actions(env.action_space)
        self.fps = env.metadata.get("render_fps") or self.fps
        if spec := env.spec:
            self.time_limit, self.threshold = spec.max_episode_steps, spec.reward_threshold

    def reset(self, seed: int) -> None:
        obs, _ = self._env.reset(seed=seed)
        self.obs, self.is_over = self.observations.encode(obs)[None], False

    def step(self, actions: np.ndarray) -> list[Outcome]:
        obs, reward, terminated, truncated, _ = self._env.step(self.actions.decode(actions[0]))
        obs = self.observations.encode(obs)
        self.obs, self.is_over = obs[None], bool(terminated or truncated)
        if isinstance(reward, np.ndarray):
            reward = reward.item()
        return [Outcome(0, obs, float(reward), bool(terminated), bool(truncated))]

    def render(self) -> np.ndarray:
        frame = self._env.render()
        if not isinstance(frame, np.ndarray):
            raise TypeError("render() gave no RGB array")
        return frame

    def close(self) -> None:
        self._env.close()
