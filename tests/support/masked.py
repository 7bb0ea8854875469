"""Envs with action masks, which raise at an illegal action."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

ACTIONS = {
    "one": spaces.Discrete(4, start=1),
    "many": spaces.MultiDiscrete([3, 2], start=[5, -1]),
    "bits": spaces.MultiBinary([2, 1]),
}
BRANCHES = {"one": [4], "many": [3, 2], "bits": [2, 2]}


class Gates(gymnasium.Env):
    """Some choices are shut at each of five steps. Higher ones pay more, and none is left at last.

    `source` is where the mask is given: method, info, tuple (info, by branch), none, or a key of
    the observation.
    """

    def __init__(self, actions="many", source="method", jams_at=5, render_mode=None):
        self.action_space, self.branches = ACTIONS[actions], BRANCHES[actions]
        self.source, self.jams_at = source, jams_at
        self.key = "open" if source in ("method", "info", "tuple", "none") else source
        self.observation_space = spaces.Dict({self.key: spaces.MultiBinary(sum(self.branches))})
        if source == "method":
            self.action_masks = lambda: np.concatenate(self.open)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tick = 0
        return self.shuffle()

    def step(self, action):
        assert action in self.action_space
        choices = np.ravel(action - getattr(self.action_space, "start", 0))
        if not all(own[choice] for own, choice in zip(self.open, choices, strict=True)):
            raise ValueError("that gate is shut")
        self.tick += 1
        obs, info = self.shuffle()
        return obs, float(choices.sum()), self.tick == 5, False, info

    def shuffle(self):
        self.open = [self.np_random.random(n) < 0.5 for n in self.branches]
        for own in self.open:
            own[self.np_random.integers(len(own))] = True
            own |= self.source == "none"
            own &= self.tick != self.jams_at
        joined = np.concatenate(self.open)
        given = {"info": joined, "tuple": tuple(self.open)}
        info = {"action_mask": given[self.source]} if self.source in given else {}
        return {self.key: joined.astype(np.int8)}, info

    def render(self):
        return np.uint8(np.indices((8, 8, 3)).sum(0) * self.tick)


class TwoGates(ParallelEnv):
    """Two agents, each with gates of its own."""

    possible_agents = ("a", "b")

    def __init__(self, source):
        self.envs = {agent: Gates("one", source) for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.envs[agent].observation_space

    def action_space(self, agent):
        return self.envs[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.envs)
        return self.by_agent(env.reset(seed=seed + n) for n, env in enumerate(self.envs.values()))

    def step(self, actions):
        result = self.by_agent(env.step(actions[agent]) for agent, env in self.envs.items())
        self.agents = [agent for agent in self.envs if not result[2][agent]]
        return result

    def by_agent(self, rows):
        return tuple(dict(zip(self.envs, one, strict=True)) for one in zip(*rows, strict=True))
