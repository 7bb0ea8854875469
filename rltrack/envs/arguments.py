"""Converting a config's arguments to the types that the env or the wrapper expects."""

import builtins
import inspect
import os
import sys
import typing
from collections import ChainMap, abc, defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, EnumType
from pathlib import Path, PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Literal, Union, get_args, get_origin, is_typeddict

import numpy as np
import numpy.typing
from pydantic import BaseModel, TypeAdapter, ValidationError

from rltrack.config.python_objects import as_objects
from rltrack.errors import InputError

_PARSED = (date, datetime, time, timedelta, Decimal)
_COLLECTIONS = {list: list, tuple: tuple, set: set, frozenset: frozenset, deque: deque}
_COLLECTIONS |= {abc.Set: set, abc.MutableSet: set}
_COLLECTIONS |= dict.fromkeys(
    (abc.Iterable, abc.Collection, abc.Sequence, abc.MutableSequence), list
)
_USUAL_NAMES = {
    **vars(typing),
    **{kind.__name__: kind for kind in (*_PARSED, Path, PurePath, os.PathLike)},
    "np": np,
    "npt": numpy.typing,
    "NDArray": numpy.typing.NDArray,
    "ndarray": np.ndarray,
    **{name: sys.modules[name] for name in ("os", "pathlib", "numpy", "typing")},
}
"""What an annotation may name though it is imported only for type checkers."""

Names = Mapping[str, Any]


def fit_arguments(maker: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """Text, lists and mappings become what the annotations of `maker`, or its defaults, ask for."""
    fitted = as_objects(arguments)
    parameters = _parameters(maker) if fitted else {}
    for name in fitted.keys() & parameters.keys():
        parameter, names = parameters[name]
        if parameter.annotation is parameter.empty:
            fitted[name] = _like(fitted[name], parameter.default)
            continue
        try:
            fitted[name] = _fit(fitted[name], parameter.annotation, names)
        except (TypeError, ValueError) as error:
            reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
            title = getattr(maker, "__name__", "The env")
            raise InputError(f"{title} cannot take its argument {name}: {reason}.") from None
    return fitted


def at_their_defaults(
    maker: Callable[..., Any], arguments: dict[str, Any], registered: dict[str, Any]
) -> list[str]:
    """The arguments that could be left out. What is `registered` comes before a default."""
    defaults = {name: one.default for name, (one, _) in _parameters(maker).items()} | registered
    plain = (type(None), int, float, str, tuple, list, dict, Enum, PurePath)
    same = []
    for name, value in fit_arguments(maker, arguments).items():
        with suppress(KeyError, ValueError):  # it has no default, or holds arrays
            same += [name] if isinstance(value, plain) and bool(value == defaults[name]) else []
    return same


def takes_argument(maker: Callable[..., Any], name: str) -> bool:
    parameters = _parameters(maker)
    return name in parameters or any(one.kind is one.VAR_KEYWORD for one, _ in parameters.values())


def _like(value: Any, default: Any) -> Any:
    """A default only hints at a type: `size="auto"` takes a number too."""
    if isinstance(default, Enum) or not any(
        isinstance(one, int | float) for one in (value, default)
    ):
        with suppress(TypeError, ValueError):
            return _fit(value, type(default), {})
    return value


def _parameters(maker: Callable[..., Any]) -> dict[str, tuple[inspect.Parameter, Names]]:
    """Each with its module's names. A class that takes `**kwargs` hands them to its base."""
    layers = maker.__mro__ if isinstance(maker, type) else [maker]
    found: dict[str, tuple[inspect.Parameter, Names]] = {}
    for layer in layers:
        try:
            own = inspect.signature(layer).parameters
        except ValueError:  # native code may have no signature
            break
        names = _names_of(layer)
        found = {name: (one, names) for name, one in own.items()} | found
        if all(one.kind is not one.VAR_KEYWORD for one in own.values()):
            break
    return found


def _names_of(maker: Any) -> Names:
    maker = getattr(maker, "func", maker)  # of a partial
    is_class = isinstance(maker, type)
    function = inspect.unwrap(maker.__init__ if is_class else maker)
    module = sys.modules.get(getattr(maker, "__module__", ""), builtins)
    own = dict(vars(maker)) if is_class else {}
    nested = {name: one for name, one in own.items() if isinstance(one, type)}
    spaces = nested, getattr(function, "__globals__", {}), vars(module), vars(builtins)
    return ChainMap(*spaces, _USUAL_NAMES, defaultdict(lambda: Any))


def _resolve(hint: Any, names: Names) -> Any:
    """The type itself, from its text, alias or annotated form. `Any` where that is unknown."""
    if isinstance(hint, str | ForwardRef):
        text = hint if isinstance(hint, str) else hint.__forward_arg__
        try:
            return _resolve(eval(text, {}, names), names)
        except Exception:  # it need not be a type at all
            return Any
    if get_origin(hint) is Annotated:
        return _resolve(get_args(hint)[0], names)
    for alias in ("__supertype__", "__value__"):
        if inner := getattr(hint, alias, None):
            is_generic = get_args(hint) and getattr(inner, "__parameters__", None)
            return _resolve(inner[get_args(hint)] if is_generic else inner, names)
    return hint


def _fit(value: Any, hint: Any, names: Names) -> Any:
    """A value that has no way to the type is left for the env to judge."""
    hint = _resolve(hint, names)
    kind, inner = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return _fit_any(value, [_resolve(one, names) for one in inner], names)
    if value is None or kind is Any or not isinstance(kind, type):
        return value
    if type(value) is list:
        return _fit_list(value, kind, inner, names)
    if type(value) is dict:
        return _fit_dict(value, kind, inner, names)
    return _fit_scalar(value, kind) if type(value) in (str, int, float, date, datetime) else value


def _fit_any(value: Any, hints: list[Any], names: Names) -> Any:
    """The type that it has already is preferred, and then the first that it can take."""
    own = [hint for hint in hints if _is_a(value, hint)]
    errors = []
    for hint in own or hints:
        try:
            if (fitted := _fit(value, hint, names)) is not value:
                return fitted
        except (TypeError, ValueError) as error:
            errors.append(error)
    if errors and len(errors) == len([one for one in own or hints if one is not NoneType]):
        raise errors[0]
    return value


def _is_a(value: Any, hint: Any) -> bool:
    if get_origin(hint) is Literal:
        return value in get_args(hint)
    with suppress(TypeError):
        return isinstance(value, get_origin(hint) or hint)
    return False


def _fit_list(items: list[Any], kind: type, inner: tuple[Any, ...], names: Names) -> Any:
    if kind is np.ndarray:
        dtype = next(iter(get_args(inner[1])), None) if inner[1:] else None
        return np.array(items, dtype if dtype in np.sctypeDict.values() else None)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return _build(kind, kind(*items)._asdict())  # type: ignore[attr-defined]
    if kind not in _COLLECTIONS:
        return items
    has_places = kind is tuple and len(inner) == len(items) and ... not in inner
    hints = inner if has_places else (inner[:1] or (Any,)) * len(items)
    fitted = [_fit(one, hint, names) for one, hint in zip(items, hints, strict=True)]
    is_set = issubclass(kind, abc.Set)
    return _COLLECTIONS[kind](tuple(one) if is_set and type(one) is list else one for one in fitted)


def _fit_dict(items: dict[Any, Any], kind: type, inner: tuple[Any, ...], names: Names) -> Any:
    if issubclass(kind, BaseModel):
        return kind.model_validate(items)
    if is_dataclass(kind) or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return _build(kind, items)
    if is_typeddict(kind):
        hints, names = kind.__annotations__, _names_of(kind)
        return {key: _fit(one, hints.get(key, Any), names) for key, one in items.items()}
    if not (issubclass(kind, Mapping) and len(inner) == 2):
        return items
    return {_fit_key(k, inner[0], names): _fit(one, inner[1], names) for k, one in items.items()}


def _build(kind: type, fields: dict[Any, Any]) -> Any:
    return kind(**fit_arguments(kind, fields))


def _fit_key(key: Any, hint: Any, names: Names) -> Any:
    """A dotted key, and any key of a JSON file, is text."""
    kind = _resolve(hint, names)
    if kind is str and type(key) is float:
        return str(key)
    return _fit(list(key) if type(key) is tuple and get_origin(kind) is tuple else key, kind, names)


def _fit_scalar(value: Any, kind: Any) -> Any:
    if _is_a(value, kind):
        return value
    if isinstance(kind, EnumType):
        return _member(value, kind)
    if isinstance(value, str) and kind in (os.PathLike, PurePath, Path):
        return Path(value)
    if kind is date or kind is datetime:  # pydantic would take 20240131 for seconds since 1970
        return kind.fromisoformat(str(value))
    if kind in _PARSED:
        return TypeAdapter(kind).validate_python(value)
    if kind is str and isinstance(value, date | int):  # as YAML reads 2024-01-31 and 7203
        return str(value)
    if kind in (int, float, bool) and isinstance(value, str):
        with suppress(ValidationError):  # it may be a word that the env knows, such as "auto"
            return TypeAdapter(kind).validate_python(value)
    return int(value) if kind is int and isinstance(value, float) and value.is_integer() else value


def _member(value: Any, kind: Any) -> Any:
    """By its value, or else by its name."""
    with suppress(ValueError):
        return kind(value)
    names = {name.lower(): one for name, one in kind.__members__.items()} | dict(kind.__members__)
    if value not in names:
        raise ValueError(f"{value!r} is not one of {', '.join(kind.__members__)}")
    return names[value]
