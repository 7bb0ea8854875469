"""Calls of an env's methods as lines of JSON, which a checkpoint can hold and a resume repeat.

The env always gets arguments that were read from such a line, so the first call and its
repetition cannot differ.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rltrack.errors import InputError
from rltrack.redaction import holds_secret

_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, dict)}


def encode_call(method: str, args: Sequence[Any]) -> bytes:
    if not isinstance(method, str):
        raise InputError(f"call_envs takes the name of a method, not a {type(method).__name__}.")
    if method in ("reset", "step", "close"):
        raise InputError(f"call_envs cannot call {method}: only training itself may.")
    return json.dumps([method, *(_to_json(arg, method) for arg in args)]).encode() + b"\n"


def decode_calls(calls: bytes) -> Iterator[tuple[str, list[Any]]]:
    for line in calls.splitlines():
        method, *args = json.loads(line)
        yield method, list(map(_from_json, args))


def _to_json(value: Any, method: str) -> Any:
    """What JSON would not give back as it was becomes a list that begins with its type."""
    kind = type(value)
    if kind is str and holds_secret(value):
        raise InputError(
            f"An argument of the env's {method} holds a secret, which a checkpoint would then "
            "keep. Pass it in env.kwargs instead."
        )
    if value is None or kind in (bool, int, float, str):
        return value
    if kind in _CONTAINERS.values():
        items = value.items() if kind is dict else value
        return [kind.__name__, *(_to_json(item, method) for item in items)]
    if isinstance(value, np.ndarray | np.number | np.bool_) and value.dtype.kind in "biufc":
        tag = "array" if isinstance(value, np.ndarray) else "scalar"
        return [tag, value.dtype.str, value.shape, b64encode(value.tobytes()).decode()]
    if kind is np.str_:  # as `rng.choice` gives
        return _to_json(str(value), method)
    raise InputError(
        f"The env's {method} cannot be given a {kind.__name__}, as a checkpoint could not hold the "
        "call. Pass numbers, text, None, NumPy arrays of numbers, or lists, tuples and dicts of "
        "those."
    )


def _from_json(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    tag, *items = value
    if tag in _CONTAINERS:
        return _CONTAINERS[tag](map(_from_json, items))
    dtype, shape, content = items
    array = np.frombuffer(b64decode(content), dtype).reshape(shape).copy()
    return array if tag == "array" else array[()]
