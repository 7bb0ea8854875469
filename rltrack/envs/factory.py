"""Making the env that a config names."""

import ctypes.util
import os
import sys
from functools import cache
from typing import Any

import gymnasium

from rltrack.config.env_names import find_spec, short_name
from rltrack.config.schema import EnvConfig, Wrapper
from rltrack.envs.gym_world import GymWorld
from rltrack.envs.world import World
from rltrack.errors import InputError, describe, suggest
from rltrack.plugin.references import is_reference, load_reference

_EXTRAS = ("box2d", "mujoco")


def make_world(config: EnvConfig, *, render: bool = False) -> World:
    _work_without_a_screen()
    try:
        env = _make_env(config.id, config.kwargs | ({"render_mode": "rgb_array"} if render else {}))
        for wrapper in config.wrappers:
            env = _wrapper_class(wrapper)(env, **(wrapper.model_extra or {}))
    except InputError:
        raise
    except Exception as error:
        reason = describe(error).partition(" was raised from the environment creator")[0]
        raise InputError(f"The env {short_name(config.id)} could not be made: {reason}") from error
    return GymWorld(env)


def _make_env(name: str, kwargs: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    spec = find_spec(name)
    if spec is None:
        env = load_reference(name)(**kwargs)
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"{name} made a {type(env).__name__}, which is not a gymnasium.Env.")
        return env
    try:
        return gymnasium.make(spec, disable_env_checker=True, **kwargs)
    except gymnasium.error.DependencyNotInstalled as error:
        for extra in _EXTRAS:
            if f".{extra}." in str(spec.entry_point):
                raise InputError(
                    f"{spec.id} needs the {extra} extra. In rltrack's folder, run: "
                    f'pip install ".[{extra}]"'
                ) from error
        raise


def _wrapper_class(wrapper: Wrapper) -> Any:
    if is_reference(wrapper.name):
        return load_reference(wrapper.name)
    if wrapper.name not in gymnasium.wrappers.__all__:
        hint = suggest(wrapper.name, gymnasium.wrappers.__all__)
        raise InputError(f"Gymnasium has no wrapper {wrapper.name!r}. {hint}")
    return getattr(gymnasium.wrappers, wrapper.name)


@cache
def _work_without_a_screen() -> None:
    """Libraries read these when they are first imported."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        for backend, library in (("osmesa", "OSMesa"), ("egl", "EGL")):
            if "MUJOCO_GL" not in os.environ and ctypes.util.find_library(library):
                os.environ["MUJOCO_GL"] = backend
