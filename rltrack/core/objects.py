"""Objects from Python that have no importable name: a script's class, a lambda, an array.

A config holds only text, so each is kept here under a reference such as `python@3fa9c1d2e4b5:Maze`,
made of its fingerprint and its name. The reference is stored. The object never is.
"""

import dis
import hashlib
import inspect
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from itertools import pairwise
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from rltrack.core.tags import Tag
from rltrack.errors import InputError
from rltrack.storage.migrations import fingerprinted_module

DIGITS = 12

_ADDITIONS = ("append", "extend", "add", "update")


FROM_PYTHON = "python@"

_REFERENCE = re.compile(rf"{FROM_PYTHON}[0-9a-f]{{{DIGITS}}}:\w+")


class KnownObject(NamedTuple):
    value: Any
    fingerprint: str
    """It differs from the reference's if the object has changed, or another stands in for it."""
    origin: str
    modules: list[str]
    """Those whose code it uses."""


KNOWN_OBJECTS: dict[str, KnownObject] = {}


def hold(value: Any, key: str) -> str:
    """Keep `value`, which was given for `key`, and return its reference."""
    mark, modules = examine(value)
    reference = f"{FROM_PYTHON}{mark}:{name_of(value)}"
    KNOWN_OBJECTS[reference] = KnownObject(
        value, mark, f"{key}, {_describe_origin(value)}", modules
    )
    return reference


def is_object(text: Any) -> bool:
    return isinstance(text, str) and bool(_REFERENCE.fullmatch(text))


def objects_in(data: Any) -> list[str]:
    """The references anywhere in plain data, also those inside text such as `choice(...)`."""
    return list(dict.fromkeys(_REFERENCE.findall(repr(data))))


def find_object(reference: str) -> Any:
    if not is_available(reference):
        raise missing_objects_error([reference], {})
    return KNOWN_OBJECTS[reference].value


def is_available(reference: str) -> bool:
    """Whether this process has the object. A script that is run again may have redefined it."""
    if reference not in KNOWN_OBJECTS:
        for variable, value in list(vars(sys.modules["__main__"]).items()):
            if reference.endswith(f":{name_of(value)}") and fingerprint(value) in reference:
                hold(value, variable)
                break
    return reference in KNOWN_OBJECTS


def missing_objects_error(references: Iterable[str], tags: Mapping[str, str]) -> InputError:
    """Return the error for objects that this process lacks. `tags` are those of their run."""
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
    return {
        _tag(one): KNOWN_OBJECTS[one].origin for one in objects_in(data) if one in KNOWN_OBJECTS
    }


def name_of(value: Any) -> str:
    name = getattr(_unwrapped(value), "__name__", None)
    return re.sub(r"\W", "", name if isinstance(name, str) else "") or type(value).__name__


def _tag(reference: str) -> str:
    mark, name = reference.removeprefix(FROM_PYTHON).split(":")
    return f"{Tag.OBJECT_PREFIX}{name}.{mark}"


def _unwrapped(value: Any) -> Any:
    return value.func if isinstance(value, partial) else value


def _describe_origin(value: Any) -> str:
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


def is_importable(value: Any) -> bool:
    """Whether another process gets this class or function by importing it by name."""
    module, name = (getattr(value, key, None) for key in ("__module__", "__name__"))
    if not (isinstance(module, str) and isinstance(name, str)):
        return False
    return getattr(sys.modules.get(module), name, None) is value and can_be_imported(module)


def public_package(value: Any) -> str | None:
    """Which of `rltrack` and `rltrack.nn` exports this class or function, if either does."""
    if not value.__module__.startswith("rltrack."):
        return None
    package = sys.modules["rltrack.nn" if value.__module__.startswith("rltrack.nn.") else "rltrack"]
    is_public = value.__name__ in package.__all__ and getattr(package, value.__name__) is value
    return package.__name__ if is_public else None


def stored_module(value: Any) -> str:
    """A public class is stored by its public name, which stays when its file moves."""
    return (isinstance(value, type) and public_package(value)) or value.__module__


def can_be_imported(module: str) -> bool:
    """Whether it is importable: not the script, nor made in memory, nor loaded from a path."""
    package = module.partition(".")[0]
    return package != "__main__" and any(one.find_spec(package, None) for one in sys.meta_path)


def fingerprint(value: Any) -> str:
    """Return a checksum that is the same in every process that builds an equal object.

    Data counts by its contents, and code by its instructions and the variables that it reads. A
    pickle would not do: its bytes depend on line numbers and on which objects are shared.
    """
    return examine(value)[0]


def examine(value: Any) -> tuple[str, list[str]]:
    """Return the fingerprint, and the modules that it uses, which count only by their names."""
    digest, modules = hashlib.sha256(), set[str]()
    seen: dict[int, tuple[int, Any]] = {}  # it keeps them alive, so that no id is used twice
    waiting = [value]
    while waiting:
        one = waiting.pop()
        if isinstance(one, bytes):
            digest.update(one)
        elif isinstance(one, str | int | float | complex | None):
            digest.update(f"{one!r},".encode())
        elif id(one) in seen:
            digest.update(f"#{seen[id(one)][0]},".encode())
        else:
            if not isinstance(one, tuple):  # Python shares equal ones as it pleases
                seen[id(one)] = len(seen), one
            if name := _name_to_import(one):
                modules.add(name[0])
            parts = name or list(_parts(one))
            waiting += [*parts, len(parts), type(one).__name__]
    return digest.hexdigest()[:DIGITS], sorted(modules)


def _name_to_import(value: Any) -> list[str]:
    if isinstance(value, ModuleType):
        return [value.__name__]
    if not is_importable(value):
        return []
    if package := public_package(value):
        return [fingerprinted_module(package, value.__name__), value.__name__]
    return [value.__module__, value.__name__]


def _parts(value: Any) -> Iterable[Any]:
    match value:
        case dict():
            return value.items()
        case list() | tuple():
            return value
        case set() | frozenset():
            return sorted(map(fingerprint, value))
        case type():
            return _of_class(value)
        case FunctionType():
            return _of_function(value)
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case partial():
            return [value.func, value.args, value.keywords]
        case MethodType():
            return [value.__func__, value.__self__]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
        case cached_property():
            return [value.func]
    return _of_data(value)


def _of_data(value: Any) -> Iterable[Any]:
    import numpy as np  # listing plugins imports this module

    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.DataFrame):
        return [value.index, *value.items()]
    if pandas and isinstance(value, pandas.Series):
        return [value.index, value.name, np.asarray(value)]
    with suppress(Exception):  # someone's object may raise anything
        if hasattr(value, "__array__"):
            array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
            contents = array.tolist() if array.dtype.hasobject else array.tobytes()
            return [str(array.dtype), array.shape, contents]
        recipe = value.__reduce_ex__(4)  # what a pickle would be made of
        return [*recipe[:3], *(list(items or ()) for items in recipe[3:5])]
    return []  # a socket, say


def _of_class(kind: type) -> Iterable[Any]:
    methods = [one for one in vars(kind).values() if isinstance(one, FunctionType)]
    written = {name for method in methods for name in _written(method.__code__, "STORE_ATTR")}
    members = {
        name: member
        for name, member in sorted(vars(kind).items())
        if isinstance(member, FunctionType) or not (name.startswith("__") or name in written)
    }
    return [kind.__name__, kind.__bases__, members]


def _of_function(function: FunctionType) -> Iterable[Any]:
    code = function.__code__
    read = {one.argval for one in _instructions(code) if one.opname == "LOAD_GLOBAL"}
    variables = {name: function.__globals__.get(name) for name in read}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is not assigned yet
            variables[name] = cell.cell_contents
    written = _written(code, "STORE_GLOBAL", "STORE_DEREF")
    inputs = {name: variables[name] for name in sorted(variables.keys() - written)}
    return [function.__name__, code, function.__defaults__, function.__kwdefaults__, inputs]


def _written(code: CodeType, *assignments: str) -> set[str]:
    """Variables that the code itself changes, as a tally or a log. They are not what it is."""
    pairs = list(pairwise(_instructions(code)))
    assigned = {one.argval for _, one in pairs if one.opname in assignments}
    added_to = {one.argval for one, then in pairs if then.argval in _ADDITIONS}
    return assigned | added_to


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)
