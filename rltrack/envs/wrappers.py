"""Fixing the ways in which a stack of wrappers would surprise its user."""

import sys
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from itertools import pairwise
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

_KEEP_NO_OBSERVATION = (TimeLimit, OrderEnforcing, PassiveEnvChecker)
_MAKE_NEW_ARRAYS = ("gymnasium.", "ale_py.")


def is_env(env: Any) -> bool:
    pettingzoo = sys.modules.get("pettingzoo")  # which any of its envs has imported
    is_parallel = pettingzoo and isinstance(env, pettingzoo.ParallelEnv)
    return is_parallel or isinstance(env, gymnasium.Env | VectorEnv)


def layers_of(env: Any) -> Iterator[Any]:
    """The wrappers from the outermost in, and then the env."""
    while is_env(env):
        yield env
        env = vars(env).get("env")


def replace_registered_limit(env: Any, bare: Any) -> None:
    """If `env` has put a TimeLimit around `bare`, drop the one that came with its registration."""
    layers, own = list(layers_of(env)), list(layers_of(bare))
    if not any(isinstance(layer, TimeLimit) for layer in layers[: -len(own)]):
        return
    spec = bare.unwrapped.spec and gymnasium.registry.get(bare.unwrapped.spec.id)
    for outer, layer in reversed(list(pairwise(layers))):
        if isinstance(layer, TimeLimit):
            if spec and layer in own and layer._max_episode_steps == spec.max_episode_steps:
                outer.env = layer.env
            return


def copy_observations(env: Any) -> None:
    """Give wrappers observations of their own, since an env may go on writing into its array.

    Methods are replaced and no layer is added: a wrapper may read the attributes of `self.env`.
    """
    may_be_kept = False
    for layer in layers_of(env):
        if may_be_kept and not type(layer).__module__.startswith(_MAKE_NEW_ARRAYS):
            for name in {"reset", "step"} - vars(layer).keys():
                setattr(layer, name, partial(_with_a_copy, getattr(layer, name)))
        may_be_kept = may_be_kept or type(layer) not in _KEEP_NO_OBSERVATION
        for copy in layer.envs if isinstance(layer, SyncVectorEnv) else ():
            copy_observations(copy)


def _with_a_copy(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = method(*args, **kwargs)
    if not (isinstance(result, tuple) and result):  # the adapter says what is wrong with it
        return result
    obs = result[0]
    return obs.copy() if isinstance(obs, np.ndarray) else deepcopy(obs), *result[1:]
