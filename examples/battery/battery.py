"""A battery that trades on a CSV file of prices."""

import gymnasium
import numpy as np
import pandas as pd
from gymnasium import spaces

CAPACITY = 10.0  # kWh
POWER = 5.0  # kW


class Battery(gymnasium.Env):
    """Each episode is the file's next day. The action is the power to buy, or to sell if negative.

    The reward is the hour's profit, less `wear_cost` for each full cycle of the battery.
    """

    def __init__(self, prices="train.csv", wear_cost=0.0):
        self.days = pd.read_csv(prices)["price"].to_numpy().reshape(-1, 24)
        self.wear_cost = wear_cost
        self.day = -1
        self.observation_space = spaces.Dict(
            hour=spaces.Box(0, 24, ()),
            price=spaces.Box(-np.inf, np.inf, ()),
            charge=spaces.Box(0, CAPACITY, ()),
        )
        self.action_space = spaces.Box(-POWER, POWER, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = (self.day + 1) % len(self.days)
        self.hour, self.charge = 0, 0.0
        return self._observe(), {}

    def step(self, action):
        bought = min(max(float(action[0]), -self.charge), CAPACITY - self.charge)
        profit = -bought * self.days[self.day, self.hour]
        cycles = abs(bought) / (2 * CAPACITY)
        self.charge += bought
        self.hour += 1
        reward = profit - self.wear_cost * cycles
        return self._observe(), reward, self.hour == 24, False, {"cycles": cycles}

    def _observe(self):
        price = self.days[self.day, min(self.hour, 23)]
        parts = {"hour": self.hour, "price": price, "charge": self.charge}
        return {name: np.array(value, np.float32) for name, value in parts.items()}


def rule(obs):
    """Buy when power is cheap, and sell when it is dear."""
    if obs["price"] < 0.11:
        return [POWER]
    return [-POWER] if obs["price"] > 0.17 else [0.0]
