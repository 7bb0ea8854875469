"""The independent random streams that one seed stands for."""

from enum import IntEnum

import numpy as np


class Purpose(IntEnum):
    """The numbers decide every result: add to them, never change them."""

    AGENT = 0
    ENVS = 1
    BUFFER = 2
    NOISE = 3
    WARM_UP = 4
    EVALUATION = 5
    TEST = 6
    CALLBACKS = 7


def generator(seed: int, purpose: Purpose, *more: int) -> np.random.Generator:
    return np.random.default_rng([seed, purpose, *more])


def episode_seeds(seed: int, purpose: Purpose, count: int) -> list[int]:
    first = int(generator(seed, purpose).integers(2**30))
    return list(range(first, first + count))
