"""Importing the code of an env: from any folder, with no screen, and naming what is missing."""

import ctypes.util
import importlib.util
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from rltrack import crashes, mesa
from rltrack.errors import InputError
from rltrack.plugin.quarantine import guard_imports
from rltrack.plugin.references import COPIES, load_module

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
    """A package that is not installed may also lie in the working folder."""
    prepare_for_envs()
    extend_import_path(folders_of([source]))
    try:
        return load_module(source)
    except InputError as error:
        explain_missing_module(error, source)
        raise


def explain_missing_module(error: BaseException | None, what: str) -> None:
    """Raise InputError if `error` comes of a missing module that there is advice for."""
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
    """The folders from which those of these modules that are not installed are imported."""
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
    """Call it before any env's code runs."""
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
