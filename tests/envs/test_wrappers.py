"""Wrappers do what is meant by them, whatever the env inside."""

from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import FrameStackObservation, TimeLimit

from rltrack.envs.factory import make_adapter
from support import config_of

STACK = {"name": "FrameStackObservation", "stack_size": 3}


class Odometer(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 99, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    offset = 0

    def reset(self, *, seed=None, options=None):
        self.reading = np.zeros(1, np.float32)
        return self.seen(), {}

    def step(self, action):
        self.reading += 1
        return self.seen(), 0.0, False, False, {}

    def seen(self):
        return self.reading


class Dashboard(Odometer):
    observation_space = gymnasium.spaces.Dict(distance=Odometer.observation_space)

    def seen(self):
        return {"distance": self.reading}


class History(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space, self.past = gymnasium.spaces.Box(0, 99, (3,)), []

    def observation(self, obs):
        self.past.append(obs)
        return np.resize(self.past, 3) + self.env.offset


def world_of(env, wrappers=(), **kwargs):
    config = config_of("ppo", env, **{"env.wrappers": list(wrappers), "env.kwargs": kwargs})
    return closing(make_adapter(config.env))


@pytest.mark.parametrize(
    ("env", "wrappers"),
    [
        (Odometer, [STACK]),
        (Dashboard, [STACK]),
        (Odometer, [History]),
        (lambda: FrameStackObservation(TimeLimit(Odometer(), 9), 3), []),
        (lambda: gymnasium.vector.SyncVectorEnv([lambda: History(Odometer())]), []),
    ],
)
def test_an_env_may_reuse_its_observation(env, wrappers):
    with world_of(env, wrappers) as world:
        world.reset(0)
        for _ in range(2):
            world.step(world.plain_actions())
        assert world.obs.tolist() == [[0, 1, 2]]


def limit(steps):
    return {"name": "TimeLimit", "max_episode_steps": steps}


@pytest.mark.parametrize(
    ("env", "wrappers", "kwargs", "length"),
    [
        ("MountainCar-v0", [limit(500)], {}, 500),
        ("MountainCar-v0", [STACK, partial(TimeLimit, max_episode_steps=500)], {}, 500),
        (lambda: gymnasium.make("MountainCar-v0"), [limit(500)], {}, 500),
        ("MountainCar-v0", [limit(50)], {}, 50),
        ("MountainCar-v0", [STACK], {}, 200),
        ("MountainCar-v0", [limit(500)], {"max_episode_steps": 300}, 300),
        (lambda: TimeLimit(Odometer(), 9), [limit(500)], {}, 9),
    ],
)
def test_a_time_limit_replaces_the_registered_one(env, wrappers, kwargs, length):
    with world_of(env, wrappers, **kwargs) as world:
        world.reset(0)
        steps = 0
        while not world.is_over:
            steps += len(world.step(world.plain_actions()))
        assert steps == world.time_limit == length
