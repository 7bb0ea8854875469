"""Two tasks that pay only once, on arrival, each with a controller that is sure but slow.

rltrack train ppo ./examples/sparse.py:Courier --demos ./examples/sparse.py:along_the_walls
rltrack train sac ./examples/sparse.py:Ferry --demos ./examples/sparse.py:at_half_speed
"""

import gymnasium
import numpy as np
from gymnasium import spaces

RIGHT, UP, LEFT, DOWN = range(4)


class Courier(gymnasium.Env):
    """Fetch a parcel from the top left of a grid, and bring it to the bottom right corner.

    That pays 1, less 0.01 for each step that it took. The observation is x, y and whether the
    parcel is on board. One move in ten goes astray.
    """

    observation_space = spaces.Box(0, 11, (3,))
    action_space = spaces.Discrete(4)
    moves = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.integers((7, 2), (11, 6))
        self.has_parcel, self.steps = False, 0
        return self.observe(), {}

    def step(self, action):
        if self.np_random.random() < 0.1:
            action = self.np_random.integers(4)
        self.position = (self.position + self.moves[action]).clip(0, 11)
        self.steps += 1
        x, y = self.position
        self.has_parcel |= x <= 2 and y == 11
        is_done = bool(self.has_parcel and x == 11 and y == 0)
        reward = is_done * (1 - self.steps / 100)
        return self.observe(), reward, is_done, self.steps == 60, {"is_success": is_done}

    def observe(self):
        return np.array([*self.position, self.has_parcel], np.float32)


def along_the_walls(obs):
    x, _, has_parcel = obs
    if has_parcel:
        return RIGHT if x < 11 else DOWN
    return LEFT if x > 0 else UP


class Ferry(gymnasium.Env):
    """Steer round the end of a pier, through gusts, to a small berth on its other side.

    That pays 1, less 0.01 for each step that it took. The pier runs along x = 0, up to y = 0.3.
    """

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Box(-1, 1, (2,))
    berth = np.array([0.6, -0.6])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps = self.np_random.uniform(-0.8, -0.4, 2), 0
        return self.position.astype(np.float32), {}

    def step(self, action):
        moved = (self.position + 0.1 * action + self.np_random.normal(0, 0.015, 2)).clip(-1, 1)
        if moved[0] * self.position[0] <= 0 and moved[1] < 0.3:
            moved[0] = self.position[0]
        self.position = moved
        self.steps += 1
        is_done = bool(np.linalg.norm(moved - self.berth) < 0.15)
        reward, info = is_done * (1 - self.steps / 100), {"is_success": is_done}
        return moved.astype(np.float32), reward, is_done, self.steps == 80, info


def at_half_speed(obs):
    x, y = obs
    waypoint = Ferry.berth if x > 0.15 else (0.3, 0.6) if y > 0.4 else (-0.2, 0.6)
    way = waypoint - obs
    return 0.5 * way / abs(way).max()
