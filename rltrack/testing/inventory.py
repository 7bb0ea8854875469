"""Every value that a component can reach, so that a check can name the one that changed.

Comparing results alone would miss a hidden counter that first matters at its thousandth update.
"""

import inspect
import itertools
import random
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import FunctionType, GeneratorType, SimpleNamespace
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from rltrack.engines.torch_internals import attributes_of
from rltrack.envs.carryover import names_in

_LIBRARIES = {"abc", "builtins", "rltrack", "torch", "typing"}
_PLAIN = (type(None), bool, int, float, str, bytes, np.generic, itertools.count)


class Item(NamedTuple):
    kind: Literal["tensor", "generator", "python"]
    content: object
    is_saved: bool
    """Whether a checkpoint holds it."""


def inventory(component: object, leave_out: Iterable[object] = ()) -> dict[str, Item]:
    """The items by their place, such as `self.counts[0]` or `n (in the closure of tick)`."""
    packages = {_package(kind) for kind in type(component).__mro__} - _LIBRARIES
    items: dict[str, Item] = {}
    seen = {id(value): value for value in leave_out}  # kept alive, so that no id is used again
    queue: deque[tuple[str, Any, bool]] = deque([("self", component, True)])
    while queue:
        place, value, is_saved = queue.popleft()
        if id(value) in seen and not isinstance(value, _PLAIN):
            continue
        seen[id(value)] = value
        if item := _as_item(value, is_saved):
            items[place] = item
        # Saved places go first, so that a value which is also in a closure counts as saved.
        held = [(*part, is_saved) for part in _held(place, value, packages)]
        if is_saved:
            queue.extendleft(reversed(held))
        else:
            queue.extend(held)
        saves_itself = hasattr(value, "load_state_dict") and not isinstance(value, nn.Module)
        queue.extend((*part, is_saved and saves_itself) for part in _hidden(place, value, packages))
    return items


def changes(before: dict[str, Item], after: dict[str, Item]) -> dict[str, Item]:
    return {place: item for place, item in after.items() if before.get(place) != item}


def _as_item(value: Any, is_saved: bool) -> Item | None:
    match value:
        case Tensor():
            return Item("tensor", value.detach().double().numpy(force=True).tobytes(), is_saved)
        case np.random.Generator():
            return Item("generator", repr(value.bit_generator.state), is_saved)
        case np.random.RandomState():
            return Item("generator", repr(value.get_state(legacy=False)), is_saved)
        case torch.Generator():
            return Item("generator", value.get_state().tolist(), is_saved)
        case random.Random():
            return Item("generator", value.getstate(), is_saved)
        case np.ndarray():
            return Item("python", value.tobytes(), is_saved)
        case itertools.count():
            return Item("python", repr(value), False)
        case list() | dict() | set() | deque():
            return Item("python", len(value), is_saved)
    return Item("python", repr(value), is_saved) if isinstance(value, _PLAIN) else None


def _held(place: str, value: Any, packages: set[str]) -> Iterator[tuple[str, Any]]:
    """The parts of `value` that are saved with it."""
    if isinstance(value, dict):
        yield from ((f"{place}[{key!r}]", part) for key, part in value.items())
    elif isinstance(value, list | tuple | deque):
        yield from ((f"{place}[{index}]", part) for index, part in enumerate(value))
    elif isinstance(value, nn.Module):
        yield from ((f"{place}.{name}", part) for name, part in attributes_of(value).items())
    elif _is_own_object(value, packages):
        yield from ((f"{place}.{k}", part) for k, part in getattr(value, "__dict__", {}).items())


def _hidden(place: str, value: Any, packages: set[str]) -> Iterator[tuple[str, Any]]:
    """What `value` can reach that a checkpoint does not."""
    if isinstance(value, staticmethod | classmethod) or inspect.ismethod(value):
        yield place, value.__func__
    elif isinstance(value, GeneratorType) and (frame := value.gi_frame):
        yield from ((f"{k} (in the generator {place})", v) for k, v in frame.f_locals.items())
    elif isinstance(value, FunctionType) and _package(value) in packages:
        yield from _reached_by(inspect.unwrap(value))
    elif isinstance(value, type):
        for kind in value.__mro__:
            if _package(kind) in packages and not issubclass(kind, BaseModel):
                for name, part in vars(kind).items():
                    if callable(part) or not name.startswith("__"):
                        yield f"{kind.__name__}.{name} (a class attribute)", part
    elif _package(type(value)) in packages:
        yield place, type(value)
        for name in getattr(value, "__slots__", ()):
            if not hasattr(value, "__dataclass_fields__"):
                yield f"{place}.{name} (a slot)", getattr(value, name, None)


def _reached_by(function: FunctionType) -> Iterator[tuple[str, Any]]:
    title, code = function.__name__, function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the cell is still empty
            yield f"{name} (in the closure of {title})", cell.cell_contents
    for name, parameter in inspect.signature(function).parameters.items():
        yield f"{name} (a default of {title})", parameter.default
    for name in names_in(code):
        if name in function.__globals__:
            yield f"{name} (a global)", function.__globals__[name]
    yield from ((f"{title}.{name}", part) for name, part in vars(function).items())


def _is_own_object(value: Any, packages: set[str]) -> bool:
    is_own = isinstance(value, SimpleNamespace) or _package(type(value)) in packages
    return is_own and not isinstance(value, BaseModel | type)


def _package(value: Any) -> str:
    return str(value.__module__).partition(".")[0]
