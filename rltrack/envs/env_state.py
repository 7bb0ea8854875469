"""Saving what a training env keeps across resets, such as a cursor or a generator, for a resume.

Envs cannot be trusted to pickle, so only plain data is saved, and only between two episodes.
A replay of the episodes since then rebuilds the rest, such as a simulator's state.
"""

import io
import pickle
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from datetime import date
from types import SimpleNamespace
from typing import Any, TypeAlias

import gymnasium
import numpy as np
from xxhash import xxh3_64_hexdigest

from rltrack.envs.adapters.base import EnvAdapter
from rltrack.envs.carryover import is_own_module
from rltrack.redaction import is_secret_name, redact
from rltrack.seeding import is_generator, set_states, states_of

Changes: TypeAlias = dict[tuple[str, Any], dict[str, Any]]
"""By the path to an object or a dict, and a name in it."""

_MOST_BYTES = 2**20  # a larger attribute is the env's data, not its position in it
_MOST_ITEMS = 1000
_RECORDS = (gymnasium.Env, gymnasium.vector.VectorEnv, gymnasium.Space, SimpleNamespace)
_PROCESS_SPECIFIC = re.compile(r"(^|_)(pid|fd|port|handle|session(_id)?)$")


class EnvState:
    """The attributes of one env and its wrappers that have changed since its first reset."""

    def __init__(self, adapter: EnvAdapter) -> None:
        self._adapter = adapter
        self._first: dict[tuple[str, Any], tuple[Any, str | None]] = {}
        self._keeps_an_iterator = False

    def reset(self, seed: int) -> None:
        self._adapter.reset(seed)
        if not self._first:
            self._first = {key: (value, _digest(value)) for key, value in self._attributes()}

    def save_and_reset(self, seed: int) -> Changes | None:
        """None if the env has an iterator that outlasts a reset: only a replay advances that."""
        if self._keeps_an_iterator:
            self.reset(seed)
            return None
        changes, iterators = self.save(), self._iterators()
        self.reset(seed)
        self._keeps_an_iterator = bool(iterators.keys() & self._iterators().keys())
        return None if self._keeps_an_iterator else changes

    def save(self) -> Changes:
        changes = {}
        for key, value in self._attributes():
            first, first_digest = self._first.get(key, (None, None))
            has_changed = _digest(value) not in (None, first_digest)
            if has_changed and not _PROCESS_SPECIFIC.search(str(key[1])):
                changes[key] = {
                    "kind": _kind(value),
                    "data": pickle.loads(pickle.dumps(_as_data(value))),  # a quick deep copy
                    "first_digest": first_digest,
                    "is_in_place": value is first,
                }
        return changes

    def restore(self, changes: Changes) -> None:
        """After the first reset. What began otherwise, as a handle or a time does, is left."""
        owners = dict(_owners(self._adapter.layers))
        for (path, name), change in deepcopy(changes).items():
            began_alike = self._first.get((path, name), (None, None))[1] == change["first_digest"]
            if path in owners and began_alike:
                _restore(owners[path], name, change)

    def _attributes(self) -> Iterator[tuple[tuple[str, Any], Any]]:
        for path, owner in _owners(self._adapter.layers):
            yield from (((path, k), v) for k, v in list(owner.items()) if type(k) in (str, int))

    def _iterators(self) -> dict[int, Any]:
        found = (value for _, value in self._attributes() if isinstance(value, Iterator))
        return {id(one): one for one in found if not isinstance(one, io.IOBase)}


def without_secrets(changes: Changes) -> Changes:
    return {
        key: change
        for key, change in changes.items()
        if not is_secret_name(str(key[1])) and redact(text := str(change["data"])) == text
    }


def _restore(owner: dict[Any, Any], name: Any, change: dict[str, Any]) -> None:
    current, data = owner.get(name), change["data"]
    if change["kind"] == "generator":
        if is_generator(current):
            set_states([current], [data])
    elif change["kind"] == "date":
        if isinstance(current, date):
            owner[name] = current.fromisoformat(data)
    # In place only where the env does so itself: otherwise it may be a row of the env's data.
    elif change["is_in_place"] and isinstance(current, np.ndarray):
        current[...] = data
    elif change["is_in_place"] and isinstance(current, list | deque | dict | set):
        current.clear()
        (current.extend if isinstance(current, list | deque) else current.update)(data)
    else:
        owner[name] = data


def _owners(layers: list[Any]) -> Iterator[tuple[str, dict[Any, Any]]]:
    """The attributes of each of the env's own objects, and each dict that is more than data."""
    packages = {type(layer).__module__.partition(".")[0] for layer in layers}
    queue, seen = deque((str(index), layer) for index, layer in enumerate(layers)), set()
    while queue:
        path, value = queue.popleft()
        if id(value) in seen:
            continue
        seen.add(id(value))
        is_own = isinstance(value, _RECORDS) or is_own_module(type(value).__module__, packages)
        is_small_container = isinstance(value, dict | list | tuple) and len(value) <= _MOST_ITEMS
        if is_own and hasattr(value, "__dict__"):
            items = vars(value)
            yield path, items
        elif not is_small_container or _digest(value):
            continue
        elif isinstance(value, dict):
            items = value
            yield path, items
        else:
            items = dict(enumerate(value))
        queue += ((f"{path}/{k}", inner) for k, inner in items.items() if type(k) in (str, int))


def _kind(value: Any) -> str:
    return "generator" if is_generator(value) else "date" if isinstance(value, date) else "data"


def _as_data(value: Any) -> Any:
    if is_generator(value):
        return states_of([value])[0]
    return value.isoformat() if isinstance(value, date) else value


def _digest(value: Any) -> str | None:
    """None unless it is plain data of a modest size."""
    with suppress(TypeError, ValueError, RuntimeError, OverflowError):
        pickler = _DataPickler(file := _SmallFile())
        pickler.fast = True  # so that equal data gives equal bytes
        pickler.dump(_as_data(value))
        return xxh3_64_hexdigest(file.getvalue())
    return None


class _SmallFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + len(data) > _MOST_BYTES:
            raise OverflowError
        return super().write(data)


class _DataPickler(pickle.Pickler):
    """It refuses all but Python's plain types, deques and NumPy's numbers."""

    def reducer_override(self, value: Any) -> Any:
        if value is tuple:
            return NotImplemented
        if type(value) is deque:
            return tuple, (list(value),)
        is_numpy = type(value) is np.ndarray or isinstance(value, np.generic)
        if is_numpy and value.dtype.kind in "biufU" and value.nbytes <= _MOST_BYTES:
            return tuple, (value.tobytes(), value.shape)
        raise TypeError
