"""Objects from Python that have no importable name: a script's class, a lambda, an array.

A config holds only text, so each is kept here under a reference such as `python@3fa9c1d2e4b5:Maze`,
made of its fingerprint and its name. The reference is stored. The object never is.
"""

import inspect
import re
import sys
from collections.abc import Iterable, Mapping
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

from rltrack.errors import InputError
from rltrack.plugin.fingerprints import DIGITS, examine, fingerprint

FROM_PYTHON = "python@"

_REFERENCE = re.compile(rf"{FROM_PYTHON}[0-9a-f]{{{DIGITS}}}:\w+")


class Held(NamedTuple):
    value: Any
    fingerprint: str
    """It differs from the reference's if the object has changed, or another stands in for it."""
    origin: str
    modules: list[str]
    """Those whose code it uses."""


HELD: dict[str, Held] = {}


def hold(value: Any, key: str) -> str:
    """Keep `value`, which was given for `key`, and return its reference."""
    mark, modules = examine(value)
    reference = f"{FROM_PYTHON}{mark}:{name_of(value)}"
    HELD[reference] = Held(value, mark, f"{key}, {_whence(value)}", modules)
    return reference


def is_object(text: Any) -> bool:
    return isinstance(text, str) and bool(_REFERENCE.fullmatch(text))


def objects_in(data: Any) -> list[str]:
    """The references anywhere in plain data, also those inside text such as `choice(...)`."""
    return list(dict.fromkeys(_REFERENCE.findall(repr(data))))


def find_object(reference: str) -> Any:
    if not is_at_hand(reference):
        raise not_at_hand([reference], {})
    return HELD[reference].value


def is_at_hand(reference: str) -> bool:
    """A script or a notebook that is run again may have defined the very same object."""
    if reference not in HELD:
        for variable, value in list(vars(sys.modules["__main__"]).items()):
            if reference.endswith(f":{name_of(value)}") and fingerprint(value) in reference:
                hold(value, variable)
                break
    return reference in HELD


def not_at_hand(references: Iterable[str], tags: Mapping[str, str]) -> InputError:
    """`tags` are those of the run that needs them."""
    lines = ""
    for reference in references:
        origin = tags.get(_tag(reference))
        lines += f"\n  {reference}" + (f" ({origin})" if origin else "")
    return InputError(
        f"This needs what was passed from Python, and this process does not have it:{lines}\n"
        "Pass it again, as objects=[...] to rltrack.resume, evaluate or load, or "
        "under its key to train or tune. The command line finds only what is in a module."
    )


def origin_tags(data: Any) -> dict[str, str]:
    """Where each object in `data` came from."""
    return {_tag(one): HELD[one].origin for one in objects_in(data) if one in HELD}


def name_of(value: Any) -> str:
    name = getattr(_unwrapped(value), "__name__", None)
    return re.sub(r"\W", "", name if isinstance(name, str) else "") or type(value).__name__


def _tag(reference: str) -> str:
    mark, name = reference.removeprefix(FROM_PYTHON).split(":")
    return f"rltrack.object.{name}.{mark}"


def _unwrapped(value: Any) -> Any:
    return value.func if isinstance(value, partial) else value


def _whence(value: Any) -> str:
    code = _unwrapped(value)
    if isinstance(code, FunctionType):
        return f"defined in {_place(code.__globals__, code.__code__.co_firstlineno)}"
    if isinstance(code, type) and (module := sys.modules.get(code.__module__)):
        return f"defined in {_place(vars(module))}"
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith("rltrack."):
        frame = frame.f_back
    assert frame
    shape = f"of shape {tuple(value.shape)}, " if getattr(value, "shape", None) else ""
    return f"{shape}passed in {_place(frame.f_globals, frame.f_lineno)}"


def _place(variables: Mapping[str, Any], line: int | None = None) -> str:
    if file := variables.get("__file__"):
        return f"{file}, line {line}" if line else str(file)
    return variables.get("__session__") or "a notebook or at a prompt"  # Jupyter sets that
