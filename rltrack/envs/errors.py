"""Errors in envs, and pointing them at the line of the env's own code."""

import sys
import traceback
from collections.abc import Iterable
from types import FrameType

from rltrack.errors import RunFailedError, describe


class BadOutputError(ValueError):
    """An env has returned something invalid. Its adapter adds which env, and when."""


class EnvError(RunFailedError):
    pass


class HungError(BaseException):
    """Raised inside an env that hangs, past its own `except Exception`."""


def explain_failure(error: BaseException, env: object = None) -> str:
    """The error, and the line of the env's own code behind it, rather than one deep in NumPy."""
    if isinstance(error, BadOutputError):
        return str(error)
    what = f"it called sys.exit({error.code!r})" if isinstance(error, SystemExit) else None
    place = place_of(traceback.walk_tb(error.__traceback__), env)
    return f"{what or describe(error)}{place}" if place else describe(error)


def place_of(calls: Iterable[tuple[FrameType, int]], env: object = None) -> str:
    """Return a place such as ` (env.py, line 7)`. `calls` run from the outermost in."""
    places = [one for one in calls if _package(one[0]) != "rltrack"]
    if not places:
        return ""
    package = type(env).__module__.partition(".")[0]
    own = [one for one in places if _package(one[0]) == package or not _is_library(one[0])]
    frame, line = (own or places)[-1]
    return f" ({frame.f_code.co_filename}, line {line})"


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_library(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    is_compiled = file.endswith(".pyx")
    return is_compiled or "-packages" in file or _package(frame) in sys.stdlib_module_names
