"""Converting objects that are passed in Python to text that a config can hold, and back."""

import inspect
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from functools import partial
from pathlib import PurePath
from typing import Any, TypeAlias

import numpy as np

from rltrack.config.env_names import extend_import_path
from rltrack.config.typed_values import decode, encode, key_data
from rltrack.config.variables import leaves
from rltrack.config.yaml_io import KeyPath
from rltrack.core import objects
from rltrack.core.objective import Objective
from rltrack.core.objects import fingerprint, is_importable, stored_module
from rltrack.core.references import is_reference, load_reference
from rltrack.errors import InputError

Objects: TypeAlias = Iterable[Any] | Mapping[str, Any]
"""What a stored run needs from Python: a list, or each under the reference that it stands for."""

_COMPONENT = re.compile(
    r"(agent|agent\.encoder|buffer|noise|(loggers|callbacks)(\.\d+)?)(\.name)?|callbacks\.\w+\.name"
)
_FUNCTION = re.compile(
    r"env(\.id)?(\.\d+)?|env\.wrappers(\.\d+)?(\.name)?"
    r"|tune\.((objective|envs)(\.\d+)?|sampler|pruner)"
)
_ARGUMENT = re.compile(
    r"(env\.kwargs|eval\.(test_)?env_kwargs)\..+|env\.wrappers\.(\d+\.|(?!\d))(?!name$).+"
)
_DEMOS = re.compile(r"((config|definition\.base|cells\.\d+\.config)\.)?demos(\.source)?")
_SPACE = "tune.space."
_IMPORTABLE_ARGUMENT = re.compile(rf"{objects.FROM_PYTHON}[\w.]+:\w+")
_STORABLE = (str, int, float, bytes, date, set, frozenset, PurePath, type(None))


def as_text(value: Any, key: str = "") -> Any:
    """Nested settings, with a reference in place of each object."""
    if is_argument(key):
        return encode(value, partial(_stand_in, key=key))
    if isinstance(value, np.number | np.bool_):
        return value.item()
    if isinstance(value, _STORABLE):
        return str(value) if isinstance(value, PurePath) and _names_code(key) else value
    if isinstance(value, Mapping) and not _is_space(value):
        return {name: as_text(one, _join(key, name)) for name, one in value.items()}
    if key.startswith(_SPACE):
        return _as_choice(value, key)
    if type(value) in (list, tuple):
        return type(value)(as_text(one, _join(key, index)) for index, one in enumerate(value))
    if _COMPONENT.fullmatch(key):
        return _component(value, key)
    if _FUNCTION.fullmatch(key):
        return _function(value, key)
    if _DEMOS.fullmatch(key) and callable(value):
        return _reference(value, key)
    return value.tolist() if isinstance(value, np.ndarray) else value


def as_objects(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments of an env or a wrapper, as they were passed."""
    found: dict[str, Any] = decode(
        arguments, lambda one: load_reference(one) if _is_marked(one) else one
    )
    return found


def is_argument(key: str) -> bool:
    """Whether it names an argument of the env or of a wrapper, or a part of one."""
    return bool(_ARGUMENT.fullmatch(key.lower()))


def modules_named(value: Any, path: KeyPath = ()) -> Iterator[str]:
    """The files and modules that the references in a part of a config lead to."""
    for place, text in leaves(value, path):
        is_name = isinstance(text, str) and _names_code(".".join(place)) and is_reference(text)
        if (is_name or _is_marked(text)) and not objects.is_object(text):
            yield text.removeprefix(objects.FROM_PYTHON).rpartition(":")[0]
        yield from modules_named([data for key in place if (data := key_data(key)) != key])


def import_paths_in(stored: Any) -> list[str]:
    return [str(text) for path, text in leaves(stored) if path[-2:-1] == ("import_paths",)]


def recall(stored: Any, given: Objects | None, tags: Mapping[str, str]) -> None:
    """Find every object that `stored` names, or raise. `tags` are those of the stored run."""
    extend_import_path(import_paths_in(stored))
    needed = objects.objects_in(stored)
    chosen = _matched(needed, given)
    for controller in _controllers_in(stored):  # what it has played is stored
        if controller not in chosen and not objects.is_available(controller):
            needed.remove(controller)
    if missing := [one for one in needed if one not in chosen and not objects.is_available(one)]:
        raise objects.missing_objects_error(missing, tags)
    for reference in needed:
        if reference in chosen:
            held = objects.KNOWN_OBJECTS[objects.hold(chosen[reference], "given again")]
        else:  # it may have been changed in place, or read a variable that has been
            held = objects.KNOWN_OBJECTS[reference]
            held = held._replace(fingerprint=fingerprint(held.value))
        objects.KNOWN_OBJECTS[reference] = held


def _controllers_in(stored: Any) -> list[str]:
    """The objects that give demonstrations."""
    keyed = ((".".join(path), text) for path, text in leaves(stored))
    return objects.objects_in([text for key, text in keyed if _DEMOS.fullmatch(key)])


def _matched(needed: list[str], given: Objects | None) -> dict[str, Any]:
    """By fingerprint, and what has been edited by its name. What is not needed is ignored."""
    if isinstance(given, Mapping):
        if strays := [key for key in given if not objects.is_object(key)]:
            raise InputError(f"The keys of objects are references, not {strays[0]!r}: {needed}.")
        return dict(given)
    if not isinstance(given, list | tuple | None):
        raise InputError(f"objects should be a list, as in objects=[{objects.name_of(given)}].")
    offered = {objects.hold(one, "given again"): one for one in given or ()}
    chosen = {reference: offered[reference] for reference in needed if reference in offered}
    for name in {one.rpartition(":")[2] for one in offered.keys() - chosen}:
        old, new = (
            [one for one in group if one.endswith(f":{name}") and one not in chosen]
            for group in (needed, offered)
        )
        if len(old) == len(new) == 1:
            chosen[old[0]] = offered[new[0]]
        elif old:
            pairs = ", ".join(f"{one!r}: ..." for one in old)
            raise InputError(f"It is unclear which {name} is which. Pass objects={{{pairs}}}.")
    return chosen


def _component(value: Any, key: str) -> Any:
    if isinstance(value, partial) and not value.args and not key.endswith(".name"):
        return as_text({"name": value.func, **value.keywords}, key)
    is_policy = key in ("agent", "agent.name") and inspect.isfunction(value)
    if not (isinstance(value, type) or is_policy):
        raise InputError(
            f"{key} takes a class, not {_what(value)}: rltrack reads its Config, and makes one for "
            'each seed. Give options beside it, as in {"name": Mine, "lr": 0.01}.'
        )
    return _reference(value, key)


def _function(value: Any, key: str) -> str:
    if not (callable(value) or isinstance(value, Objective)):
        raise InputError(
            f"{key} takes a class or a function, not {_what(value)}: rltrack makes as many as it "
            "needs. Pass a lambda that makes it."
        )
    return _reference(value, key)


def _as_choice(values: Any, key: str) -> Any:
    """A list of objects has no other way to be written as a range."""
    if not isinstance(values, list | tuple):
        return values
    key = key.removeprefix(_SPACE)
    if not is_argument(key) and all(isinstance(one, _STORABLE) for _, one in leaves(values)):
        return values
    named = [as_text(one, key) for one in values]
    if is_argument(key) and objects.FROM_PYTHON not in repr(named):
        return named
    return f"choice({json.dumps(named, ensure_ascii=False, default=str)[1:-1]})"


def _stand_in(value: Any, key: str) -> Any:
    """For an argument that is no plain value."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return value.item()
    # Any text may be an argument, so even an importable one is marked.
    return objects.FROM_PYTHON * is_importable(value) + _reference(value, key)


def _reference(value: Any, key: str) -> str:
    if is_importable(value):
        return f"{stored_module(value)}:{value.__name__}"
    return objects.hold(value, key)


def _names_code(key: str) -> bool:
    return bool(_COMPONENT.fullmatch(key) or _FUNCTION.fullmatch(key) or _DEMOS.fullmatch(key))


def _is_marked(text: Any) -> bool:
    return isinstance(text, str) and bool(_IMPORTABLE_ARGUMENT.fullmatch(text))


def _is_space(value: Any) -> bool:
    gymnasium = sys.modules.get("gymnasium")
    return bool(gymnasium and isinstance(value, gymnasium.Space))


def _join(key: str, inner: object) -> str:
    return f"{key}.{inner}".strip(". ").lower()


def _what(value: Any) -> str:
    return "a function" if inspect.isroutine(value) else f"an instance of {type(value).__name__}"
