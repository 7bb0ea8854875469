"""Envs whose observations say where they are, so that stored transitions can be checked."""

import os
import threading
from copy import deepcopy

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from rltrack.config.schema import EnvConfig
from rltrack.envs.envs import Envs


def named(name):
    """By this file rather than its package, which would make each subprocess import torch."""
    return name if ":" in name or "-v" in name else f"{__file__}:{name}"


def env_config(name, **options):
    return EnvConfig(id=named(name), **options)


def collect(config, ticks, action=0):
    """The transitions of so many steps, as one set of columns, and the episodes that ended."""
    envs, steps, episodes = Envs(config, np.random.default_rng(0)), [], []
    try:
        for tick in range(ticks):
            actions = action(envs.obs) if callable(action) else np.full(len(envs.obs), action)
            decision = {"action": actions, "tick": np.full(len(actions), tick)}
            transitions, ended = envs.step(decision)
            steps += [deepcopy(transitions)] if transitions else []
            episodes += ended
    finally:
        envs.close()
    return {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}, episodes


class Counter(gymnasium.Env):
    """Shows and pays its step's number, in an array that it reuses. `length=None` never ends."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=(2, 6), fault=None):
        self.lengths, self.fault = length, fault
        self.count = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[0] = 0
        self.length = self.lengths and self.np_random.integers(*self.lengths)
        return self.count, {}

    def step(self, action):
        self.count += 1
        if self.count[0] == 2 and self.fault == "raise":
            raise RuntimeError("the motor is on fire")
        if self.count[0] == 2 and self.fault == "die":
            os.kill(os.getpid(), 9)
        return self.count, self.count[0], self.count[0] == self.length, False, {}


class Grudge(Counter):
    """Pays more with each episode that it has played."""

    played = 0

    def reset(self, *, seed=None, options=None):
        self.played += 1
        return super().reset(seed=seed)

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.played, *rest


class Gambler(Counter):
    """Draws from NumPy's global generator."""

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, np.random.random(), *rest


class Ladder(Counter):
    """Pays its level now, times its level at the episode's start."""

    level = 1

    def climb(self, rungs):
        self.level += rungs
        return self.level

    def scale(self, factor):
        self.level *= float(factor)
        return self.level

    def reset(self, *, seed=None, options=None):
        self.began_at = self.level
        return super().reset(seed=seed)

    def step(self, action):
        obs, _, *endings, _ = super().step(action)
        return obs, self.level * self.began_at, *endings, {"began_at": self.began_at}


class Tip(gymnasium.RewardWrapper):
    def set_tip(self, tip):
        self.tip = tip

    def reward(self, reward):
        return reward + self.tip


class Chatty(Counter):
    """Reuses its info, which holds something that cannot be pickled."""

    def reset(self, *, seed=None, options=None):
        vars(self).setdefault("info", {"lock": threading.Lock()})["count"] = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.info["count"] += 1
        return *super().step(action)[:4], self.info


class Shaped(gymnasium.Env):
    """Shows samples of any space, and insists that actions lie in theirs."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.tick = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        self.tick += 1
        return self.observation_space.sample(), float(np.sum(action)), False, self.tick == 7, {}


def screen(continuous=False):
    actions = spaces.Box(-1, 3, (2,)) if continuous else spaces.Discrete(3)
    return Shaped(spaces.Box(0, 255, (8, 10, 3), np.uint8), actions)


def cockpit(continuous=False):
    """A screen between two instruments."""
    env = screen(continuous)
    parts = {"a": spaces.Discrete(3), "b": env.observation_space, "c": spaces.Box(-1, 1, (2,))}
    return Shaped(spaces.Dict(parts), env.action_space)


class Relay(ParallelEnv):
    """Each agent shows its number and its age, and is paid its number and its action each step.

    1 terminates after two steps, 2 is truncated after four, 3 joins after the first and
    terminates three later, and 4 never comes.
    """

    possible_agents = (1, 2, 3, 4)

    def __init__(self, uneven=False):
        self.uneven = uneven

    def observation_space(self, agent):
        return spaces.Box(0, 9, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2 + self.uneven * agent)

    def reset(self, seed=None, options=None):
        self.agents, self.ages = [2, 1], {2: 0, 1: 0}
        return self.show(self.agents), {}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        for agent in actions:
            self.ages[agent] += 1
        present = self.agents + ([] if 3 in self.ages else [3])
        self.ages.setdefault(3, 0)
        terminated = {agent: (agent, self.ages[agent]) in ((1, 2), (3, 3)) for agent in present}
        truncated = {agent: (agent, self.ages[agent]) == (2, 4) for agent in present}
        self.agents = [agent for agent in present if not (terminated[agent] or truncated[agent])]
        rewards = {agent: agent + actions.get(agent, 0) for agent in present}
        infos = {agent: {"age": self.ages[agent]} for agent in present}
        return self.show(present), rewards, terminated, truncated, infos

    def show(self, agents):
        return {agent: np.float32([agent, self.ages[agent]]) for agent in agents}
