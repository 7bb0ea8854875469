"""A PettingZoo Parallel env of twenty arms: rltrack train examples/reacher.yaml"""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from PIL import Image, ImageDraw

EPISODE_STEPS = 100
GOAL_RADIUS = 0.25
REWARD = 0.4
CELL, COLUMNS = 128, 5


class Reacher(ParallelEnv):
    """Each agent turns the two joints of an arm, to keep its hand in a goal that circles it.

    A step in the goal pays 0.4, so the task is solved by being there three quarters of the time.
    """

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 20, "reward_threshold": 30}

    def __init__(self, n_agents=20, render_mode=None):
        self.render_mode = render_mode
        self.possible_agents = [f"arm_{number}" for number in range(n_agents)]
        self._observation_space = spaces.Box(-np.inf, np.inf, (11,))
        self._action_space = spaces.Box(-1, 1, (2,))

    def observation_space(self, agent):
        return self._observation_space

    def action_space(self, agent):
        return self._action_space

    def reset(self, seed=None, options=None):
        rng, count = np.random.default_rng(seed), len(self.possible_agents)
        self.agents, self.steps = list(self.possible_agents), 0
        self.angles = rng.uniform(-np.pi, np.pi, (count, 2))
        self.speeds = np.zeros((count, 2))
        # Points of the plane are complex numbers, with the shoulder at 0.
        self.goals = rng.uniform(0.4, 0.9, count) * np.exp(2j * np.pi * rng.random(count))
        self.goal_speeds = rng.uniform(-0.05, 0.05, count)
        return self._observations(), {agent: {} for agent in self.agents}

    def step(self, actions):
        torques = np.array([actions[agent] for agent in self.agents])
        self.speeds = 0.6 * self.speeds + 0.15 * torques
        self.angles += self.speeds
        self.goals *= np.exp(1j * self.goal_speeds)
        self.steps += 1

        agents, is_over = self.agents, self.steps == EPISODE_STEPS
        if is_over:
            self.agents = []
        return (
            self._observations(),
            dict(zip(agents, REWARD * self._in_goal(), strict=True)),
            dict.fromkeys(agents, False),
            dict.fromkeys(agents, is_over),
            {agent: {} for agent in agents},
        )

    def render(self):
        rows = -(-len(self.possible_agents) // COLUMNS)
        image = Image.new("RGB", (COLUMNS * CELL, rows * CELL), "white")
        draw, scale = ImageDraw.Draw(image), 0.42 * CELL
        arms = zip(*self._joints(), self.goals, self._in_goal(), strict=True)
        for number, (elbow, hand, goal, is_in) in enumerate(arms):
            shoulder = CELL * complex(number % COLUMNS + 0.5, number // COLUMNS + 0.5)
            *arm, goal = _xy(shoulder + scale * np.array([0, elbow, hand, goal])).tolist()
            draw.circle(goal, scale * GOAL_RADIUS, "lightgreen" if is_in else "lightgray")
            draw.line([tuple(joint) for joint in arm], "steelblue", 4, joint="curve")
            draw.circle(arm[-1], 4, "black")
        return np.asarray(image)

    def _joints(self):
        """Where the elbows and the hands are."""
        return (0.5 * np.exp(1j * self.angles.cumsum(1))).cumsum(1).T

    def _in_goal(self):
        return abs(self._joints()[1] - self.goals) < GOAL_RADIUS

    def _observations(self):
        elbows, hands = self._joints()
        # Each agent looks along its upper arm.
        points = np.stack([hands, self.goals, self.goals - hands], 1) / (2 * elbows[:, None])
        forearms = np.exp(1j * self.angles[:, 1])
        rows = np.column_stack(
            [points.real, points.imag, _xy(forearms), 3 * self.speeds, 20 * self.goal_speeds]
        )
        return dict(zip(self.possible_agents, rows.astype(np.float32), strict=True))


def _xy(points):
    return np.stack([points.real, points.imag], -1)
