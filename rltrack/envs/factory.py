"""Making the env that a config names."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import VectorEnv

from rltrack.config.env_names import (
    explain_missing_module,
    extend_import_path,
    find_spec,
    is_unity,
    prepare_for_envs,
    short_name,
)
from rltrack.config.python_objects import as_objects
from rltrack.config.schema import EnvConfig, Wrapper
from rltrack.core.references import is_reference, load_reference
from rltrack.envs import atari, exclusive
from rltrack.envs.adapters.base import EnvAdapter
from rltrack.envs.adapters.gymnasium import GymnasiumAdapter, Remake, close_env, old_api
from rltrack.envs.adapters.pettingzoo import PettingZooAdapter
from rltrack.envs.adapters.vector import VectorAdapter, is_envpool
from rltrack.envs.arguments import at_their_defaults, fit_arguments, takes_argument
from rltrack.envs.errors import EnvError, explain_failure
from rltrack.envs.unity.adapter import UnityAdapter
from rltrack.envs.wrappers import copy_observations, is_env, replace_registered_limit
from rltrack.errors import InputError, as_cause, suggest

# It keeps one physics world for life, and the same seed and actions then give another episode.
_KEEPS_STATE_ACROSS_RESETS = "BipedalWalker"
_BUILT_IN_INSTEAD = {
    "NormalizeObservation": "env.normalize_obs",
    "NormalizeReward": "env.normalize_reward",
}


def make_adapter(config: EnvConfig, *, render: bool = False) -> EnvAdapter:
    prepare_for_envs()
    extend_import_path(config.import_paths)
    if is_unity(config.id):
        return UnityAdapter(config, fresh_episodes=config.fresh_episodes or render)
    if config.python:
        raise InputError("env.python is only for a Unity build. Leave it out.")
    if config.exclusive:  # the one instance must serve for the videos too
        render = "render_mode" not in config.kwargs
    make = partial(_make_wrapped, config, render)
    with reporting_env_errors(config, "could not be made"), ExitStack() as if_refused:
        env = exclusive.acquire(config, make) if config.exclusive else make()
        if_refused.callback(close_env, env, config)
        adapter = _adapter_for(env)(config, env, _remake_for(env, config, render))
        if_refused.pop_all()
        return adapter


def default_kwargs(config: EnvConfig) -> list[str]:
    """The names of those in `env.kwargs` without which the env would be the same."""
    if not config.kwargs or is_unity(config.id):
        return []
    spec = find_spec(config.id)
    maker: Any = spec.entry_point if spec else load_reference(config.id)
    registered = spec.kwargs | {"max_episode_steps": spec.max_episode_steps} if spec else {}
    maker = load_env_creator(maker) if isinstance(maker, str) else maker
    return at_their_defaults(maker, config.kwargs, registered)


@contextmanager
def reporting_env_errors(config: EnvConfig, problem: str) -> Iterator[None]:
    """Turn what the env's own code raises into an InputError."""
    name = short_name(config.id)
    try:
        yield
    except InputError:
        raise
    except EnvError as error:
        explain_missing_module(error, name)
        raise InputError(str(error)) from error.__cause__
    except (Exception, SystemExit) as error:
        explain_missing_module(error, name)
        # Gymnasium raises a TypeError anew, with the whole spec in its message.
        is_anew = " was raised from the environment creator" in str(error)
        reason = explain_failure((error.__context__ or error) if is_anew else error)
        raise InputError(f"The env {name} {problem}: {reason}") from as_cause(error)


def _adapter_for(env: Any) -> Callable[[EnvConfig, Any, Remake], EnvAdapter]:
    if isinstance(env, VectorEnv):  # first, as an envpool is both
        return VectorAdapter
    return GymnasiumAdapter if isinstance(env, gymnasium.Env) else PettingZooAdapter


def _remake_for(env: Any, config: EnvConfig, render: bool) -> Remake:
    def with_seed(seed: int) -> Any:
        kwargs = config.kwargs | {"seed": seed}
        return _make_wrapped(config.model_copy(update={"kwargs": kwargs}), render)

    if is_envpool(env) and "seed" not in config.kwargs:  # it takes a seed only as it is made
        return with_seed if takes_argument(load_reference(config.id), "seed") else None
    remembers = any(
        kind.__name__ == _KEEPS_STATE_ACROSS_RESETS for kind in type(env.unwrapped).__mro__
    )
    is_remade = config.fresh_episodes or (remembers and not config.exclusive)
    return (lambda _: _make_wrapped(config, render)) if is_remade else None


def _make_wrapped(config: EnvConfig, render: bool) -> Any:
    env = bare = _make_for_rendering(config) if render else _make_env(config, config.kwargs)
    _check_kind(env, short_name(config.id))
    for wrapper in config.wrappers:
        wrap = _wrapper_class(wrapper, is_vector=isinstance(env, VectorEnv))
        env = wrap(env, **fit_arguments(wrap, wrapper.model_extra or {}))
        _check_kind(env, f"The wrapper {short_name(wrapper.name)}")
    if "max_episode_steps" not in config.kwargs:
        replace_registered_limit(env, bare)
    copy_observations(env)
    return env


def _make_for_rendering(config: EnvConfig) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*render_mode")  # the first frame will tell
        try:
            return _make_env(config, config.kwargs | {"render_mode": "rgb_array"})
        except TypeError as error:
            if "render_mode" not in str(error) and "takes no arguments" not in str(error):
                raise
    env = _make_env(config, config.kwargs)
    with suppress(AttributeError):
        env.unwrapped.render_mode = "rgb_array"
    return env


def _make_env(config: EnvConfig, kwargs: dict[str, Any]) -> Any:
    spec = find_spec(config.id)
    if spec is None:
        factory = load_reference(config.id)
        return factory(**fit_arguments(factory, kwargs))
    if atari.is_game(spec):
        kwargs = as_objects(kwargs)
        return atari.make_game(spec, kwargs, config.atari_preprocessing, bool(config.atari_fire))
    if maker := spec.entry_point:
        kwargs = fit_arguments(load_env_creator(maker) if isinstance(maker, str) else maker, kwargs)
    # These two wrappers would cost time at every step, to check calls that the core makes.
    return gymnasium.make(replace(spec, order_enforce=False), disable_env_checker=True, **kwargs)


def _check_kind(env: Any, maker: str) -> None:
    if is_env(env):
        return
    pettingzoo = sys.modules.get("pettingzoo")
    if pettingzoo and isinstance(env, pettingzoo.AECEnv):
        raise InputError(
            f"{maker} made a PettingZoo env whose agents take turns. Only the Parallel API is "
            "supported: name its parallel_env instead."
        )
    if hasattr(env, "reset") and hasattr(env, "step"):
        raise old_api(f"{type(env).__name__} is not a gymnasium.Env")
    raise InputError(
        f"{maker} made a {type(env).__name__}, not a gymnasium.Env or a pettingzoo.ParallelEnv."
    )


def _wrapper_class(wrapper: Wrapper, *, is_vector: bool) -> Any:
    if own := _BUILT_IN_INSTEAD.get(short_name(wrapper.name)):
        raise InputError(
            f"The statistics of {short_name(wrapper.name)} would be neither saved nor shared with "
            f"evaluation. Set {own} instead."
        )
    if is_reference(wrapper.name):
        return load_reference(wrapper.name)
    module = gymnasium.wrappers.vector if is_vector else gymnasium.wrappers
    if wrapper.name not in module.__all__:
        what, hint = (
            "vector wrapper" if is_vector else "wrapper",
            suggest(wrapper.name, module.__all__),
        )
        raise InputError(f"Gymnasium has no {what} {wrapper.name!r}. {hint}")
    return getattr(module, wrapper.name)
