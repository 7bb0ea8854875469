"""A config's arguments, as the code that takes them wants them. YAML has only lists."""

import inspect
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from rltrack.config.python_objects import as_objects

_CONTAINERS = re.compile(r"\b(?:tuple|ndarray|list|sequence|iterable)\b")


def fit_arguments(maker: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """A list becomes a tuple or an array where the signature of `maker` asks for one."""
    arguments = as_objects(arguments)
    lists = {name: value for name, value in arguments.items() if isinstance(value, list)}
    parameters = _parameters(maker) if lists else {}
    return arguments | {
        name: _fit(lists[name], parameters[name]) for name in lists.keys() & parameters.keys()
    }


def takes_argument(maker: Callable[..., Any], name: str) -> bool:
    parameters = _parameters(maker)
    return name in parameters or any(one.kind is one.VAR_KEYWORD for one in parameters.values())


def _parameters(maker: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """A class that takes `**kwargs` is taken to hand them to its base."""
    layers = maker.__mro__ if isinstance(maker, type) else [maker]
    found: dict[str, inspect.Parameter] = {}
    for layer in layers:
        try:
            own = inspect.signature(layer).parameters
        except ValueError:  # native code may have no signature
            break
        found = dict(own) | found
        if all(one.kind is not one.VAR_KEYWORD for one in own.values()):
            break
    return found


def _fit(value: list[Any], parameter: inspect.Parameter) -> Any:
    # As text, since an annotation may name what is imported only for type checkers.
    hint = parameter.annotation
    wanted = _CONTAINERS.findall(
        str(type(parameter.default) if hint is parameter.empty else hint).lower()
    )
    if not wanted or {"list", "sequence", "iterable"} & {*wanted}:
        return value
    if wanted[0] == "ndarray":
        return np.array(value)
    is_nested = wanted[:2] == ["tuple", "tuple"]
    return tuple(tuple(one) if is_nested and isinstance(one, list) else one for one in value)
