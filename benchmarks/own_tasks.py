"""Ten quick tasks, written as people write their own envs: in raw units, with time limits.

Defaults are chosen on CHOOSING, and only reported on REPORTING. The halves were fixed before any
run, and each has a task with every kind of trouble.
"""

from abc import ABC, abstractmethod
from math import cos, pi
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


def box(*bounds: tuple[float, float]) -> spaces.Box:
    return spaces.Box(*np.array(bounds, np.float32).T)


def vector(*numbers: float) -> np.ndarray:
    return np.array(numbers, np.float32)


def clip(number: float, low: float, high: float) -> float:
    return min(max(number, low), high)


class OwnTask(gymnasium.Env[Any, Any], ABC):
    limit: int
    """The step at which an episode is truncated."""
    largest_value: float
    """No policy's return at a discount of 0.99 is larger in size, even with no time limit."""

    @abstractmethod
    def start(self, rng: np.random.Generator) -> None: ...

    @abstractmethod
    def observe(self) -> Any: ...

    @abstractmethod
    def move(self, action: Any) -> tuple[float, bool]:
        """The reward, and whether the episode has terminated."""

    @abstractmethod
    def rule(self) -> Any:
        """A good action. This policy scores 1, and random play 0."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.time = 0
        self.start(self.np_random)
        return self.observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        is_discrete = isinstance(self.action_space, spaces.Discrete)
        reward, terminated = self.move(int(action) if is_discrete else action.tolist())
        self.time += 1
        return self.observe(), float(reward), terminated, self.time >= self.limit, {}


class Grid(OwnTask):
    """Walk to the far corner, which pays 1. The observation has the clock."""

    observation_space, action_space = box((0, 6), (0, 6), (0, 20)), spaces.Discrete(4)
    limit, largest_value = 20, 1

    def start(self, rng: np.random.Generator) -> None:
        self.x, self.y = rng.integers(5, size=2).tolist()

    def observe(self) -> np.ndarray:
        return vector(self.x, self.y, self.time)

    def move(self, action: int) -> tuple[float, bool]:
        right, up = [(1, 0), (0, 1), (-1, 0), (0, -1)][action]
        self.x, self.y = clip(self.x + right, 0, 6), clip(self.y + up, 0, 6)
        has_arrived = self.x == self.y == 6
        return has_arrived, has_arrived

    def rule(self) -> int:
        return int(self.x == 6)


class Heater(OwnTask):
    """Hold a room at the wanted temperature, in kelvin. Discomfort costs hundreds."""

    observation_space = spaces.Dict(room=box((250, 330)), wanted=box((289, 297)))
    action_space = spaces.Discrete(3)
    limit, largest_value = 40, 300_000

    def start(self, rng: np.random.Generator) -> None:
        self.room, self.wanted = rng.uniform(285, 300), rng.uniform(289, 297)

    def observe(self) -> dict[str, np.ndarray]:
        return {"room": vector(self.room), "wanted": vector(self.wanted)}

    def move(self, action: int) -> tuple[float, bool]:
        self.room += action + 0.05 * (275 - self.room) + self.np_random.normal(0, 0.2)
        return -100 * abs(self.room - self.wanted), False

    def rule(self) -> int:
        return round(clip(self.wanted - self.room - 0.05 * (275 - self.room), 0, 2))


class Balance(OwnTask):
    """Keep a ball on a beam. Each step on it pays a hundredth."""

    observation_space, action_space = box((-60, 60), (-30, 30), (-1, 1)), spaces.Discrete(2)
    limit, largest_value = 100, 1

    def start(self, rng: np.random.Generator) -> None:
        self.place, self.speed, self.tilt = rng.uniform(-15, 15), rng.uniform(-1, 1), 0.0

    def observe(self) -> np.ndarray:
        return vector(self.place, self.speed, self.tilt)

    def move(self, action: int) -> tuple[float, bool]:
        self.tilt = clip(self.tilt + (0.02 if action else -0.02), -0.1, 0.1)
        self.speed += 10 * self.tilt
        self.place += self.speed
        return 0.01, abs(self.place) > 50

    def rule(self) -> int:
        return int(0.02 * self.place + 0.2 * self.speed + 10 * self.tilt < 0)


class Plotter(OwnTask):
    """Move a pen to a mark. Places and costs are in millimetres."""

    observation_space, action_space = box(*[(0, 1000)] * 4), box((-80, 80), (-80, 80))
    limit, largest_value = 25, 140_000

    def start(self, rng: np.random.Generator) -> None:
        self.pen, self.mark = rng.uniform(100, 900, (2, 2))

    def observe(self) -> np.ndarray:
        return vector(*self.pen, *self.mark)

    def move(self, action: list[float]) -> tuple[float, bool]:
        self.pen = (self.pen + action).clip(0, 1000)
        return -float(np.linalg.norm(self.pen - self.mark)), False

    def rule(self) -> np.ndarray:
        return (self.mark - self.pen).clip(-80, 80)


class Putt(OwnTask):
    """Nudge a ball into a hole, which pays 1."""

    observation_space = spaces.Dict(ball=box((-1, 1), (-1, 1)), hole=spaces.Discrete(2))
    action_space = box((-1, 1), (-1, 1))
    limit, largest_value = 15, 1

    def start(self, rng: np.random.Generator) -> None:
        self.ball, self.hole = rng.uniform(-0.4, 0.4, 2), int(rng.integers(2))

    def observe(self) -> dict[str, Any]:
        return {"ball": vector(*self.ball), "hole": self.hole}

    def move(self, action: list[float]) -> tuple[float, bool]:
        self.ball = (self.ball + 0.25 * np.array(action)).clip(-1, 1)
        is_in = bool(np.linalg.norm(self._way()) < 0.25)
        return is_in, is_in

    def rule(self) -> np.ndarray:
        return (4 * self._way()).clip(-1, 1)

    def _way(self) -> np.ndarray:
        return np.array([1.4 * self.hole - 0.7, 0.3]) - self.ball


class Corridor(OwnTask):
    """Fetch a key from one end, and open the door at the other, which pays 1."""

    observation_space = spaces.Dict(
        place=spaces.Discrete(6), has_key=spaces.Discrete(2), steps_left=box((0, 25))
    )
    action_space = spaces.Discrete(2)
    limit, largest_value = 25, 1

    def start(self, rng: np.random.Generator) -> None:
        self.place, self.has_key = int(rng.integers(1, 5)), 0

    def observe(self) -> dict[str, Any]:
        left = vector(self.limit - self.time)
        return {"place": self.place, "has_key": self.has_key, "steps_left": left}

    def move(self, action: int) -> tuple[float, bool]:
        self.place = int(clip(self.place + 2 * action - 1, 0, 5))
        self.has_key |= self.place == 0
        is_open = bool(self.has_key and self.place == 5)
        return is_open, is_open

    def rule(self) -> int:
        return self.has_key


class Servers(OwnTask):
    """Rent servers for a daily wave of requests. Rent and waiting cost thousands."""

    observation_space, action_space = box((0, 2000), (0, 400), (0, 23)), spaces.Discrete(5)
    limit, largest_value = 48, 4_400_000

    def start(self, rng: np.random.Generator) -> None:
        self.waiting, self.first_hour = rng.uniform(0, 200), int(rng.integers(24))

    def observe(self) -> np.ndarray:
        return vector(self.waiting, self._expected(), (self.first_hour + self.time) % 24)

    def move(self, action: int) -> tuple[float, bool]:
        arrived = self.np_random.poisson(self._expected())
        self.waiting = clip(self.waiting + arrived - 100 * action, 0, 2000)
        return -1000 * action - 20 * self.waiting, False

    def rule(self) -> int:
        return round(clip((self.waiting + self._expected()) / 100, 0, 4))

    def _expected(self) -> float:
        return 200 - 150 * cos(2 * pi * (self.first_hour + self.time) / 24)


class Paddle(OwnTask):
    """Catch a falling ball, which pays 1. Places are in pixels."""

    observation_space, action_space = box((0, 640), (0, 480), (0, 640)), spaces.Discrete(3)
    limit, largest_value = 12, 1

    def start(self, rng: np.random.Generator) -> None:
        self.ball, self.paddle = rng.uniform(0, 640), 320.0

    def observe(self) -> np.ndarray:
        return vector(self.ball, 40 * self.time, self.paddle)

    def move(self, action: int) -> tuple[float, bool]:
        self.paddle = clip(self.paddle + 40 * (action - 1), 0, 640)
        has_landed = self.time == self.limit - 1
        return has_landed and abs(self.ball - self.paddle) < 50, has_landed

    def rule(self) -> int:
        return 1 + round(clip((self.ball - self.paddle) / 40, -1, 1))


class Tank(OwnTask):
    """Hold a leaking tank at the wanted level, in litres. Rewards are thousandths."""

    observation_space, action_space = box((0, 5000), (1000, 4000)), box((0, 400))
    limit, largest_value = 30, 0.4

    def start(self, rng: np.random.Generator) -> None:
        self.level, self.wanted = rng.uniform(1000, 4000, 2).tolist()

    def observe(self) -> np.ndarray:
        return vector(self.level, self.wanted)

    def move(self, action: list[float]) -> tuple[float, bool]:
        self.level = clip(0.92 * self.level + action[0], 0, 5000)
        return -1e-6 * abs(self.level - self.wanted), False

    def rule(self) -> np.ndarray:
        return vector(clip(self.wanted - 0.92 * self.level, 0, 400))


class Dock(OwnTask):
    """Bring a craft to rest at the origin, against its own momentum. Distance costs hundreds."""

    observation_space = spaces.Dict(place=box((-3, 3), (-3, 3)), speed=box((-1, 1), (-1, 1)))
    action_space = box((-1, 1), (-1, 1))
    limit, largest_value = 20, 210_000

    def start(self, rng: np.random.Generator) -> None:
        self.place, self.speed = rng.uniform(-1, 1, 2), rng.uniform(-0.1, 0.1, 2)

    def observe(self) -> dict[str, np.ndarray]:
        return {"place": vector(*self.place), "speed": vector(*self.speed)}

    def move(self, action: list[float]) -> tuple[float, bool]:
        self.speed = 0.9 * self.speed + 0.1 * np.array(action)
        self.place = (self.place + self.speed).clip(-3, 3)
        return -500 * float(np.linalg.norm(self.place)), False

    def rule(self) -> np.ndarray:
        return (-4 * self.place - 8 * self.speed).clip(-1, 1)


CHOOSING = [Grid, Heater, Balance, Plotter, Putt]
REPORTING = [Corridor, Servers, Paddle, Tank, Dock]
