"""The independent random streams that one seed stands for, and the generators that code shares."""

import pickle
import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np

_STRIDE = 0x9E3779B9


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
    DEMOS = 8


def generator(seed: int, purpose: Purpose, *more: int) -> np.random.Generator:
    return np.random.default_rng([seed, purpose, *more])


def episode_seeds(seed: int, purpose: Purpose, count: int) -> list[int]:
    first = int(generator(seed, purpose).integers(2**30))
    return list(range(first, first + count))


def nth_seed(seed: int, index: int) -> int:
    """`seed` itself for the first, and for the others one that is far from its neighbours'."""
    return (seed + index * _STRIDE) % 2**32


def global_generators() -> list[Any]:
    """Those of `random`, NumPy and torch. A process that has not imported torch is spared it."""
    torch = sys.modules.get("torch")
    of_torch = [torch.default_generator, *torch.cuda.default_generators] if torch else []
    return [random, np.random, *of_torch]


def is_generator(value: Any) -> bool:
    torch = sys.modules.get("torch")
    kinds = np.random.Generator, np.random.RandomState, *([torch.Generator] if torch else [])
    return isinstance(value, kinds) or type(value) is random.Random


def seed_all(generators: Sequence[Any], seed: int) -> None:
    for index, one in enumerate(generators):
        # Others of one kind would draw the same numbers.
        own = seed if one is random or one is np.random else nth_seed(~seed, index)
        if isinstance(one, np.random.Generator):
            one.bit_generator.state = type(one.bit_generator)(own).state
        else:
            getattr(one, "manual_seed", one.seed)(own)


def position_of(generators: Sequence[Any]) -> bytes:
    """It changes with any draw."""
    states = states_of(generators)
    return pickle.dumps([one.numpy() if hasattr(one, "numpy") else one for one in states])


def states_of(generators: Sequence[Any]) -> list[Any]:
    return [
        one.bit_generator.state
        if isinstance(one, np.random.Generator)
        else (one.getstate if hasattr(one, "getstate") else one.get_state)()
        for one in generators
    ]


def set_states(generators: Sequence[Any], states: Sequence[Any]) -> None:
    for one, state in zip(generators, states, strict=True):
        if isinstance(one, np.random.Generator):
            one.bit_generator.state = state
        else:
            (one.setstate if hasattr(one, "setstate") else one.set_state)(state)


@contextmanager
def kept(generators: Sequence[Any], *, seed: int | None = None) -> Iterator[None]:
    """What is drawn or seeded inside is undone. With `seed`, they start from it there."""
    states = states_of(generators)
    try:
        if seed is not None:
            seed_all(generators, seed)
        yield
    finally:
        set_states(generators, states)
