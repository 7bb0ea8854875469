"""Finding and importing the code that an env's name stands for, without making the env."""

import ctypes.util
import importlib.util
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path, PurePath
from types import ModuleType
from typing import TYPE_CHECKING

from rltrack.core.objects import is_object
from rltrack.core.references import COPIES, UNITY, guard_imports, is_reference, load_module
from rltrack.errors import InputError, suggest
from rltrack.system import crashes, mesa

if TYPE_CHECKING:
    from gymnasium.envs.registration import EnvSpec


OLD_GYM_ADVICE = (
    "Derive it from gymnasium.Env, with gymnasium.spaces. reset(*, seed=None, options=None) must "
    "return (obs, info), and step(action) must return (obs, reward, terminated, truncated, info)."
)

_EXTRAS = {
    "Box2D": "box2d",
    "mujoco": "mujoco",
    "ale_py": "atari",
    "cv2": "atari",
    "pettingzoo": "pettingzoo",
    "mpe2": "pettingzoo",
}


def load_env_module(source: str) -> ModuleType:
    """Import an env's module. One that is not installed may be in the working folder."""
    prepare_for_envs()
    extend_import_path(folders_of([source]))
    try:
        return load_module(source)
    except InputError as error:
        explain_missing_module(error, source)
        raise


def explain_missing_module(error: BaseException | None, what: str) -> None:
    """Raise InputError with advice, if `error` is caused by a missing module that we know of."""
    while error and not isinstance(error, ModuleNotFoundError):
        error = error.__cause__
    module = str(getattr(error, "name", "")).partition(".")[0]
    if sys.modules.get(module):
        return  # the package is there, and a name inside it is wrong
    if module == "gym":
        raise InputError(f"{what} is written for the old Gym API. {OLD_GYM_ADVICE}") from error
    if extra := _EXTRAS.get(module):
        raise InputError(
            f'{what} needs the {extra} extra. In rltrack\'s folder, run: pip install ".[{extra}]"'
        ) from error


def folders_of(sources: Iterable[str]) -> list[str]:
    """Return the folders of those of these modules that are not installed."""
    folders = []
    for source in sources:
        package = source.partition(".")[0]
        if source.endswith(".py") or not package.isidentifier():
            continue
        with suppress(ValueError):  # __main__ has no spec
            here = [str(Path.cwd())]
            spec = importlib.util.find_spec(package) or PathFinder.find_spec(package, here)
            if spec and (place := next(iter(spec.submodule_search_locations or ()), spec.origin)):
                folders.append(Path(place).absolute().parent)
    return [str(one) for one in dict.fromkeys(folders) if not one.name.endswith("-packages")]


def extend_import_path(folders: Iterable[str]) -> None:
    guard_imports()
    places = (place for folder in folders for place in (folder, COPIES.get(folder, folder)))
    sys.path += [place for place in dict.fromkeys(places) if place not in sys.path]


@cache
def prepare_for_envs() -> None:
    """Set this process up for envs. Call it before any env's code runs."""
    crashes.show()
    _work_without_a_screen()


def _work_without_a_screen() -> None:
    """Libraries read these when they are first imported."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("SDL_VIDEODRIVER", "offscreen")  # highway-env draws nothing on dummy
        for backend, library in (("osmesa", "OSMesa"), ("egl", "EGL")):
            if "MUJOCO_GL" not in os.environ and ctypes.util.find_library(library):
                os.environ["MUJOCO_GL"] = backend
    if os.environ.get("MUJOCO_GL") == "osmesa":
        mesa.put_off_loading_osmesa()


_PACKAGES = {
    **dict.fromkeys(["minigrid", "babyai"], "minigrid"),
    **dict.fromkeys(["highway", "merge", "roundabout", "parking", "intersection"], "highway_env"),
}
_PETTINGZOO_FACTORIES = ("parallel_env", "env", "raw_env")


def is_unity(name: str) -> bool:
    return name.startswith(UNITY)


def find_spec(name: str) -> "EnvSpec | None":
    """The registered env that is named, in any letter case; None for a factory or a build."""
    import gymnasium  # listing runs needs only `short_name`

    if is_unity(name) or is_object(name):
        return None
    source, _, env_id = name.rpartition(":")
    if is_reference(name):
        module = load_env_module(source)  # which may register envs
        if hasattr(module, env_id) or env_id.isidentifier():
            return None
    if env_id not in gymnasium.registry:
        _register_atari(env_id)
    specs = {known.lower(): spec for known, spec in gymnasium.registry.items()}
    if spec := specs.get(env_id.lower()):
        return spec
    stem = env_id.lower().rpartition("-v")[0] or env_id.lower()
    versions = sorted(spec.id for key, spec in specs.items() if key.rpartition("-v")[0] == stem)
    hint = f"Did you mean {versions[-1]!r}?" if versions else suggest(env_id, gymnasium.registry)
    if package := _PACKAGES.get(env_id.lower().partition("-")[0]):
        hint = hint if source else f"Name the package that registers it: {package}:{env_id}."
    fallback = "Give a Gymnasium id, package.module:Factory, ./file.py:Factory or unity:PATH."
    raise InputError(f"There is no env {env_id!r}. {hint or fallback}")


def canonical_name(name: str) -> str:
    source, colon, _ = name.rpartition(":")
    spec = find_spec(name)
    return name if spec is None else f"{source}{colon}{spec.id}"


def short_name(name: str) -> str:
    """An env's or a component's name without its module or file."""
    source, _, last = name.rpartition(":")
    if is_unity(name) and not source.endswith(".py"):
        return PurePath(last).stem
    if source and last in _PETTINGZOO_FACTORIES and not is_object(name):
        # Every module has one, so the module tells more.
        return PurePath(source).stem if source.endswith(".py") else source.rpartition(".")[2]
    return last


def _register_atari(env_id: str) -> None:
    try:
        import ale_py  # noqa: F401
    except ModuleNotFoundError as error:
        if env_id.lower().startswith("ale/") or "noframeskip" in env_id.lower():
            explain_missing_module(error, env_id)
