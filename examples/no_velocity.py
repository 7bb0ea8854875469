"""CartPole with its velocities hidden, so that a policy must remember where things were."""

import gymnasium
from gymnasium.spaces import Box


class NoVelocity(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = Box(
            env.observation_space.low[::2], env.observation_space.high[::2]
        )

    def observation(self, obs):
        return obs[::2]
