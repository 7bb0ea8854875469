"""An object's whole state as one value, found by looking at what the object holds.

Numbers, arrays, tensors, generators and containers of them are taken as they are. Other objects
are entered attribute by attribute, unless they say what to keep: with `@saves`, or with
`state_dict` and `load_state_dict`. What never changes (options, functions, paths) is left out, and
stays as the constructor made it.
"""

import dataclasses
import io
import logging
import random
import sys
from collections import deque
from collections.abc import Sequence
from enum import Enum, EnumType
from functools import partial
from pathlib import PurePath
from types import ModuleType
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from rltrack.core.callback import Run
from rltrack.core.objects import stored_module
from rltrack.core.saving import saved_names
from rltrack.core.task import Task
from rltrack.engines.torch_internals import attributes_of
from rltrack.redaction import holds_secret, join_with_variables, split_at_variables
from rltrack.storage.migrations import migrate_module

TAG = "$"
"""The key under which a captured mapping says what it stands for."""

_PLAIN = (type(None), bool, int, float, str, bytes, np.generic, np.ndarray)
_FIXED = (BaseModel, Task, Run, PurePath, ModuleType, io.IOBase, logging.Logger, partial)
_SEQUENCES = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset, "deque": deque}
LEFT_OUT = {TAG: "left out"}


def capture(value: Any, seen: set[int] | None = None) -> Any:
    """The result shares arrays with `value`: save it before anything changes."""
    seen = set() if seen is None else seen
    if isinstance(value, Enum):
        return {TAG: "enum", "class": _qualified_name(type(value)), "value": capture(value.value)}
    if isinstance(value, str) and seen and holds_secret(value):
        return LEFT_OUT  # an object's copy of its secret option, which its constructor makes again
    if type(value) is str and seen and len(pieces := split_at_variables(value)) > 1:
        return {TAG: "text", "pieces": pieces}
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
        return value.detach().clone()
    if isinstance(value, dict):
        items = [[_capture_key(key), capture(item, seen)] for key, item in value.items()]
        return {TAG: "dict", "items": items}
    if (names := _record_fields(type(value))) and not isinstance(value, _FIXED):
        fields = {name: capture(getattr(value, name), seen) for name in names}
        return {TAG: "record", "class": _qualified_name(type(value)), "fields": fields}
    for name, kind in _SEQUENCES.items():
        if isinstance(value, kind):
            items = [capture(item, seen) for item in value]
            return {TAG: name, "items": items, "maxlen": getattr(value, "maxlen", None)}
    if id(value) in seen or isinstance(value, _FIXED):
        return LEFT_OUT
    seen.add(id(value))
    return _capture_object(value, seen)


def _capture_key(key: Any) -> Any:
    """A key that a copy would not equal, such as a parameter, is found again by its position."""
    is_value = isinstance(key, (*_PLAIN, Enum, tuple, frozenset)) or _record_fields(type(key))
    return capture(key) if is_value else LEFT_OUT


def _capture_object(value: Any, seen: set[int]) -> Any:
    if isinstance(value, nn.Parameter):
        return value.detach().clone()
    own: Any
    if isinstance(value, np.random.Generator):
        own = value.bit_generator.state
    elif isinstance(value, torch.Generator | np.random.RandomState):
        own = value.get_state()
    elif isinstance(value, random.Random):
        own = value.getstate()
    elif _saves_itself(value):
        own = value.state_dict()
    elif isinstance(value, nn.Module) or (hasattr(value, "__dict__") and not _is_code(value)):
        held = attributes_of(value)
        names = saved_names(type(value), held)
        fields = {
            name: capture(held[attribute] if attribute in held else getattr(value, attribute), seen)
            for name, attribute in names.items()
        }
        return {TAG: "object", "class": type(value).__name__, "fields": fields}
    else:
        return LEFT_OUT
    return {TAG: "own", "class": type(value).__name__, "state": capture(own)}


def restore(current: Any, saved: Any) -> Any:
    """Bring `current` to the `saved` state, in place where it can be. Returns the value to keep."""
    if not isinstance(saved, dict):
        return _restore_plain(current, saved)
    match saved[TAG]:
        case "left out":
            return current
        case "text":
            return join_with_variables(saved["pieces"]) or current
        case "dict":
            return _restore_dict(current if isinstance(current, dict) else {}, saved)
        case "enum":
            return _find_class(current, saved)(restore(None, saved["value"]))
        case "object" | "own":
            return _restore_object(current, saved)
        case "record":
            return _restore_record(current, saved)
        case kind:
            is_alike = isinstance(current, list | tuple) and len(current) == len(saved["items"])
            befores = current if is_alike else [None] * len(saved["items"])
            items = [restore(*pair) for pair in zip(befores, saved["items"], strict=True)]
            return deque(items, saved["maxlen"]) if kind == "deque" else _SEQUENCES[kind](items)


def _restore_plain(current: Any, saved: Any) -> Any:
    def fits(kind: type) -> bool:
        both = isinstance(current, kind) and isinstance(saved, kind)
        return both and (current.shape, current.dtype) == (saved.shape, saved.dtype)

    if fits(Tensor):
        current.detach().copy_(saved)
    elif fits(np.ndarray):
        current[...] = saved
    elif isinstance(current, nn.Parameter) and isinstance(saved, Tensor):
        raise TypeError(
            f"A parameter of the shape {tuple(saved.shape)} was saved, and the agent now makes it "
            f"{tuple(current.shape)}. Put its code back as it was, or start a new run."
        )
    else:
        return saved
    return current


def _restore_dict(current: dict[Any, Any], saved: dict[str, Any]) -> dict[Any, Any]:
    before, keys = dict(current), list(current)
    current.clear()
    for position, (saved_key, item) in enumerate(saved["items"]):
        if not (isinstance(saved_key, dict) and saved_key == LEFT_OUT):
            key = restore(None, saved_key)
        elif position < len(keys):
            key = keys[position]
        else:
            raise TypeError(
                "A dict that gained objects as keys after its owner's constructor cannot be "
                "restored. Key it by names or numbers."
            )
        current[key] = restore(before.get(key), item)
    return current


def _restore_object(current: Any, saved: dict[str, Any]) -> Any:
    if current is None:
        raise TypeError(
            f"A {saved['class']} that was made after its owner's constructor cannot be restored. "
            "Keep such state in arrays, lists or dicts, or define state_dict and load_state_dict."
        )
    if saved[TAG] == "object":
        held, fields = attributes_of(current), saved["fields"]
        for name, attribute in saved_names(type(current), [*fields, *held]).items():
            before = held.get(attribute)
            if name in fields and (value := restore(before, fields[name])) is not before:
                setattr(current, attribute, value)
        return current
    own = restore(None, saved["state"])
    if isinstance(current, np.random.Generator):
        current.bit_generator.state = own
    elif isinstance(current, torch.Generator | np.random.RandomState):
        current.set_state(own)
    elif isinstance(current, random.Random):
        current.setstate(own)
    else:
        current.load_state_dict(own)
    return current


def _restore_record(current: Any, saved: dict[str, Any]) -> Any:
    kind = _find_class(current, saved)  # its constructor is not run
    fields = {k: restore(getattr(current, k, None), field) for k, field in saved["fields"].items()}
    if issubclass(kind, tuple):
        return tuple.__new__(kind, fields.values())
    record = object.__new__(kind) if current is None else current
    for name, field in fields.items():
        object.__setattr__(record, name, field)
    return record


def _find_class(current: Any, saved: dict[str, Any]) -> Any:
    """That of a record or an enum. It is looked for only among those already imported."""
    module, *path = saved["class"]
    module = migrate_module(module, path[0])
    kind: Any = type(current) if current is not None else sys.modules.get(module)
    for name in path if current is None else ():
        kind = getattr(kind, name, None)
    if not (_record_fields(kind) or isinstance(kind, EnumType)):
        raise TypeError(f"{'.'.join(path)} cannot be restored. Define it at the top of {module}.")
    return kind


def _record_fields(kind: Any) -> Sequence[str]:
    """The fields of a named tuple or a dataclass, which are plain values that can be rebuilt."""
    if not isinstance(kind, type):
        return ()
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return getattr(kind, "_fields", ()) if issubclass(kind, tuple) else ()


def _qualified_name(kind: type) -> list[str]:
    return [stored_module(kind), *kind.__qualname__.split(".")]


def _saves_itself(value: Any) -> bool:
    # A module's own state_dict leaves out its optimizers, counters and unsaved buffers.
    return hasattr(value, "load_state_dict") and not isinstance(value, nn.Module | type)


def _is_code(value: Any) -> bool:
    """A function or a class, and not just an object that can be called."""
    return callable(value) and hasattr(value, "__name__")
