"""Detecting changes to state outside an agent's traced tensors, which a graph would miss.

A method does the same at every call if that stays as it is, and if it uses nothing whose state
cannot be seen, such as a clock or a file. So no branch can be taken for the first time later on.
"""

import builtins
import dis
import pickle
import random
import re
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import Enum
from functools import cache, cached_property, partial
from itertools import chain, pairwise
from operator import call, is_
from types import CodeType, FrameType, FunctionType, MemberDescriptorType, ModuleType
from types import SimpleNamespace as Namespace
from typing import Any, Generic, get_args

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from rltrack.core.agent import Agent
from rltrack.engines import torch_internals
from rltrack.engines.learner import Learner, Method
from rltrack.engines.tape import TracingError
from rltrack.errors import describe

# Their functions depend only on their arguments, but for `_IMPURE`. The tape sees torch's draws.
_LIBRARIES = {
    *("rltrack", "rltrack_builtin", "torch", "numpy", "pydantic", "gymnasium", "builtins", "abc"),
    *("bisect", "cmath", "collections", "contextlib", "copy", "dataclasses", "enum", "fractions"),
    *("functools", "heapq", "itertools", "math", "numbers", "operator", "re", "reprlib"),
    *("statistics", "string", "types", "typing"),
}
_IMPURE = {
    *("open", "print", "input", "eval", "exec", "globals", "id", "breakpoint", "__import__"),
    *("load", "loadtxt", "genfromtxt", "fromfile", "memmap", "save", "savetxt", "savez"),
}
_REFLECTIVE = {"getattr", "setattr", "hasattr", "vars", ".__dict__", "attrgetter", ".attrgetter"}
_REFLECTIVE |= {"asdict", ".asdict", ".format", ".model_dump", ".__getattribute__", ".__setattr__"}
_CALLED_UNNAMED = re.compile(r"__(?!init|repr|annotate)\w+__|forward|backward|setup_context")
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, Enum, re.Pattern)
_IMMUTABLE = (*_PLAIN, type(...), np.generic, np.dtype, torch.dtype, torch.device)
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
_MODULE_PLUMBING = frozenset(vars(nn.Module())) - {"training"}
_IS_BUILT_IN_C = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_MOST_VALUES, _MOST_BYTES = 20_000, 2**22  # beyond which a look costs more than an eager call
_MISSING = object()


class Watch:
    """A snapshot of one agent. It covers each attribute whose name appears in reachable code."""

    def __init__(self, learner: Learner) -> None:
        self.constants: dict[str, object] = {}
        """By their places, such as `self.counts[0]`. Agents that share a graph have the same."""
        self.bindings: dict[str, object] = {}
        """What each member gives a graph: its float options, and its tensors' addresses."""
        self.has_own_code = False
        self._agent = learner.agent
        self._traced = {id(tensor): name for name, tensor in learner.tensors().items()}
        self._generators: dict[str, Any] = {}
        self._opaque: list[tuple[str, str]] = []  # the name that leads to it, and its place
        self._aliases: list[tuple[str, str]] = []  # two names that lead to one value
        self._seen: dict[int, tuple[str, str, object]] = {}  # kept alive, so no id is used again
        self._classes: set[type] = {nn.Module, BaseModel}  # entered, or only plumbing
        self._memory: dict[str, Tensor] = {}  # likewise, for addresses
        self._n_bytes = 0

        self._names = {
            f".{name}" for name in (*get_args(Method), "act_with_memory", "random", "config")
        }
        self._unnamed: dict[str, list[Callable[[], None]]] = defaultdict(list)
        self._is_reflective = False
        self._queue: deque[tuple[str, Any, str]] = deque([("self", learner.agent, "")])

        # `is_untouched` runs before every call, so it maps C functions over flat lists.
        self._sized: list[Collection[object]] = []
        self._containers: list[Collection[object]] = []
        self._references: list[Callable[[], object]] = []
        self._measures: list[Callable[[], object]] = []
        try:
            while self._queue:
                self._visit(*self._queue.popleft())
        except TracingError:
            raise
        except Exception as error:  # looking at someone's objects can raise anything
            raise TracingError(f"what it holds cannot be read ({describe(error)})") from error
        self._empty = [one for one in self._sized if not one]  # most are tables of hooks
        self._sized = list(filter(None, self._sized))
        self._sizes = list(map(len, self._sized))
        self._objects = list(self._current_objects())
        self._values = list(map(call, self._measures))

    def is_untouched(self) -> bool:
        """A quick test. It is also False if a value was only replaced by an equal one."""
        try:
            return (
                not any(self._empty)
                and list(map(len, self._sized)) == self._sizes
                and all(map(is_, self._current_objects(), self._objects))
                and list(map(call, self._measures)) == self._values
            )
        except (RuntimeError, ValueError):  # an array stands where a number did
            return False

    def change_since(self, earlier: "Watch") -> str | None:
        """Return where the first change is, if there is one."""
        changed = difference(self.constants, earlier.constants)
        return changed or difference(self.bindings, earlier.bindings)

    @contextmanager
    def observing(self, learner: Learner) -> Iterator[None]:
        """Let a call run to its end, and then raise TracingError if a graph cannot repeat it."""
        states = {place: _state_of(one) for place, one in self._generators.items()}
        with _names_used() as used:
            yield
        for place, generator in self._generators.items():
            if _state_of(generator) != states[place]:
                raise TracingError(f"it draws from `{place.strip()}`. Draw through self.random")
        after = Watch(learner)
        if changed := after.change_since(self):
            raise TracingError(
                f"it changes `{changed}`. Keep such state in a tensor attribute, updated in place"
            )
        while more := {first for name, first in after._aliases if name in used} - used:
            used |= more
        for name, place in after._opaque:
            if name in used:
                raise TracingError(
                    f"it uses `{place.strip()}`, which a graph cannot follow. Keep state in "
                    "tensors, draw through self.random, and read the time from self.clock"
                )

    def refuse_shared_memory(self) -> None:
        """Raise if tensors share memory. A graph gives each its own, so a view would go stale."""
        by_storage = defaultdict(list)
        for place, tensor in self._memory.items():
            by_storage[tensor.untyped_storage()].append((place, tensor))
        for storage, views in by_storage.items():
            if len(views) > 1:
                is_taken = torch.zeros(storage.nbytes(), dtype=torch.bool)
                for place, tensor in views:
                    *strides, start = (
                        n * tensor.itemsize for n in (*tensor.stride(), tensor.storage_offset())
                    )
                    own = is_taken.as_strided(tensor.shape, strides, start)
                    if own.any():
                        raise TracingError(f"`{place}` is a view of another of its tensors")
                    own.fill_(True)

    def _current_objects(self) -> Iterator[object]:
        return chain(map(call, self._references), *self._containers)

    def _visit(self, place: str, value: Any, name: str) -> None:
        """`name` is the last that code must use to get at `value`."""
        if len(self.constants) > _MOST_VALUES or self._n_bytes > _MOST_BYTES:
            raise TracingError(f"it reaches too much that is not in its tensors, such as `{place}`")
        while place in self.constants:  # two globals of one name, say
            place += " "
        if isinstance(value, _IMMUTABLE) or value is _MISSING:
            self.constants[place] = repr(value)
        elif id(value) in self._seen and not isinstance(value, tuple | frozenset):
            first_place, first_name, _ = self._seen[id(value)]
            self.constants[place] = "as", first_place
            self._aliases.append((name, first_name))
        else:
            self._seen[id(value)] = place, name, value
            self.constants[place] = type(value).__qualname__
            self._enter(place, value, name)

    def _enter(self, place: str, value: Any, name: str) -> None:
        if value is self._agent.random:
            self.bindings[place] = id(value)
        elif isinstance(value, torch.optim.Optimizer):
            raise TracingError("it uses torch.optim. Optimize with rltrack.nn.Optimizer")
        elif isinstance(value, Tensor):
            self._enter_tensor(place, value, name)
        elif isinstance(value, np.ndarray) and value.dtype != object:
            self._measure(place, value, value.tobytes)
        elif isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom):
            self._generators[place] = value
        elif isinstance(value, ModuleType):
            self._enter_module(place, value, name)
        elif isinstance(value, FunctionType):
            self._enter_function(place, value, name)
        elif isinstance(value, type):
            self._enter_class(place, value, name)
            if not (issubclass(value, Agent) or _is_library(value.__module__)):
                self._queue.append((f"{place}.__init__", value.__init__, name))
        elif parts := _wrapped_by(value):
            self._queue.extend((place, part, name) for part in parts)
        elif _is_library_code(value):
            self.constants[place] = getattr(value, "__name__", None)
            if self.constants[place] in _IMPURE:
                self._opaque.append((name, place))
        else:
            self._enter_object(place, value, name)

    def _enter_tensor(self, place: str, tensor: Tensor, name: str) -> None:
        self._memory[place] = tensor.detach()
        if id(tensor) not in self._traced:
            self._measure(place, tensor, partial(_bytes_of, tensor))
            return
        self.constants[place] = self._traced[id(tensor)], tensor.shape, tensor.requires_grad
        self.bindings[place] = id(tensor), tensor.data_ptr(), tensor.stride()
        self._measures.append(tensor.data_ptr)
        if isinstance(tensor, nn.Parameter):
            self._references.append(partial(getattr, tensor, "requires_grad"))
        if tensor.requires_grad:
            self._follow(f"the hooks of {place}", torch_internals.hooks_getter(tensor), ".grad")
            self._once_named(".backward", f"{place}.grad", partial(getattr, tensor, "grad"))

    def _measure(self, place: str, array: np.ndarray | Tensor, read: Callable[[], bytes]) -> None:
        self._n_bytes += array.nbytes
        self.constants[place] = tuple(array.shape), str(array.dtype), read()
        self._measures.append(read)

    def _enter_module(self, place: str, module: ModuleType, name: str) -> None:
        self.constants[place] = title = module.__name__
        if _is_library(title):
            self._opaque += [(f"_.{one}", f"{title}.{one}") for one in _IMPURE & {*vars(module)}]
            if title == "numpy":
                self._once_named("_.random", "np.random", lambda: np.random)
        elif module is np.random:  # by its state, since `sample` and the like are common names
            self._generators["numpy.random"] = np.random.rand.__self__  # type: ignore[attr-defined]
            makers = [one for one in np.random.__all__ if one == "default_rng" or one[0].isupper()]
            self._opaque += [(f".{one}", f"{title}.{one}") for one in makers]
        elif _is_standard(title):
            self._opaque.append((name, title))
        else:
            for key in list(vars(module)):
                if not key.startswith("__"):
                    read = partial(vars(module).get, key, _MISSING)
                    self._once_named(f".{key}", f"{title}.{key}", read)
            self._sized.append(vars(module))

    def _enter_function(self, place: str, function: FunctionType, name: str) -> None:
        code, title, scope = function.__code__, function.__name__, function.__globals__
        self.constants[place] = code
        home = scope.get("__name__") or ""
        if not _is_library(home) and _is_standard(home):
            self._opaque.append((name, place))
            return
        names = _names_in(code)
        self._learn(names)
        if _is_library(home):
            if title in _IMPURE:
                self._opaque.append((name, place))
            self._queue.extend((place, part, name) for part in _wrapped_by(function))
            return
        self.has_own_code = True
        if not self._is_reflective and not _REFLECTIVE.isdisjoint(names):
            self._is_reflective = True
            self._learn(list(self._unnamed))
        for one in names:
            if one.startswith("import "):
                module = one.removeprefix("import ")
                for key in (module, module.partition(".")[0]):
                    self._queue.append((key, sys.modules.get(key), one))
            elif one in _IMPURE and one not in scope:
                self._opaque.append((one, one))
            elif one in scope or not ("." in one or hasattr(builtins, one)):
                self._follow(f"{one} (a global)", partial(scope.get, one, _MISSING), one)
        for one, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if one != "__class__":
                with suppress(ValueError):  # the cell is still empty
                    read = partial(getattr, cell, "cell_contents")
                    self._follow(f"{one} (in the closure of {title})", read, one)
        for defaults in filter(None, (function.__defaults__, function.__kwdefaults__)):
            self._queue.append((f"the defaults of {title}", defaults, f".{title}"))
        self._enter_attributes(title, vars(function))

    def _enter_class(self, place: str, kind: type, name: str) -> None:
        self.constants[place] = kind.__module__, kind.__qualname__  # torch makes some for one layer
        for base in kind.__mro__:
            home = base.__module__
            if not _is_library(home) and (_is_standard(home) or base.__flags__ & _IS_BUILT_IN_C):
                self._opaque.append((name, place))
            elif not (base.__flags__ & _IS_BUILT_IN_C or base in self._classes):
                self._enter_class_body(base)

    def _enter_class_body(self, kind: type) -> None:
        self._classes.add(kind)
        self._sized.append(body := vars(kind))
        for key, part in body.items():
            place = f"{kind.__name__}.{key} (a class attribute)"
            if _CALLED_UNNAMED.fullmatch(key) and isinstance(part, FunctionType | staticmethod):
                self._queue.append((place, part, f".{key}"))
            elif not key.startswith("__"):
                self._once_named(f".{key}", place, partial(body.get, key, _MISSING))

    def _enter_object(self, place: str, value: Any, name: str) -> None:
        kind = type(value)
        if isinstance(value, _CONTAINERS):
            self._enter_container(place, value, name)
        elif kind is not Namespace and any(map(_hides_state, kind.__mro__)):
            self._opaque.append((name, place))
            return
        self._enter_class(place, kind, name)
        if _is_standard(kind.__module__) and not _is_library(kind.__module__):
            return
        if isinstance(value, nn.Module):
            members, hooks = torch_internals.tables_of(value)
            for table in members:
                self._keep(table, table.values())
                self._queue.extend((f"{place}.{k}", part, f".{k}") for k, part in table.items())
            for table in hooks:
                self._keep(table, table.values())
                self._queue.extend(
                    (f"a hook of {place}", one, ".forward") for one in table.values()
                )
        for key, part in chain.from_iterable(vars(base).items() for base in kind.__mro__[:-1]):
            if isinstance(part, MemberDescriptorType) and not isinstance(value, Namespace):
                read = partial(getattr, value, key, _MISSING)
                if key == "__pydantic_private__":
                    self._follow(f"{place}.{key}", read, name)
                elif not key.startswith("__"):
                    self._once_named(f".{key}", f"{place}.{key}", read)
        if hasattr(value, "__dict__"):
            self._enter_attributes(place, vars(value), are_options=value is self._agent.config)

    def _enter_attributes(
        self, place: str, held: dict[str, Any], are_options: bool = False
    ) -> None:
        self._sized.append(held)
        for key, part in held.items():
            read = partial(held.get, key, _MISSING)
            if are_options and isinstance(part, float):
                self.bindings[f"{place}.{key}"] = part
                self._measures.append(read)
            elif key in ("forward", "__wrapped__"):
                self._follow(f"{place}.{key}", read, f".{key}")
            elif key not in _MODULE_PLUMBING:
                self._once_named(f".{key}", f"{place}.{key}", read)

    def _enter_container(self, place: str, container: Any, name: str) -> None:
        if isinstance(container, dict):
            self._keep(container, container.keys(), container.values())
            for index, (key, part) in enumerate(container.items()):
                label = repr(key) if isinstance(key, _IMMUTABLE) else index
                self._queue.append((f"{place}[{label}]", part, name))
                self._queue.append((f"the key of {place}[{label}]", key, name))
            return
        if not isinstance(container, tuple | frozenset):
            self._keep(container, container)
        self._queue.extend((f"{place}[{n}]", part, name) for n, part in enumerate(container))

    def _keep(self, container: Collection[object], *views: Collection[object]) -> None:
        self._sized.append(container)
        self._containers += views if container else ()

    def _follow(self, place: str, read: Callable[[], object], name: str) -> None:
        value = read()
        (self._measures if isinstance(value, _IMMUTABLE) else self._references).append(read)
        self._queue.append((place, value, name))

    def _once_named(self, name: str, place: str, read: Callable[[], object]) -> None:
        if name in self._names or self._is_reflective:
            self._follow(place, read, name)
        else:
            self._unnamed[name].append(partial(self._follow, place, read, name))

    def _learn(self, names: Collection[str]) -> None:
        self._names.update(names)
        for name in names:
            for follow in self._unnamed.pop(name, ()):
                follow()


def difference(one: Mapping[str, object], other: Mapping[str, object]) -> str | None:
    """Return the first place at which they differ."""
    places = (at for at in chain(one, other) if one.get(at, _MISSING) != other.get(at, _MISSING))
    return next(map(str.strip, places), None)


@contextmanager
def _names_used() -> Iterator[set[str]]:
    """Fills at the end. Of code that is not a library's, only the lines that have run count."""
    used: set[str] = set()
    lines: set[tuple[CodeType, int | None]] = set()
    whole: set[CodeType] = set()

    def note(frame: FrameType, event: str, _: object) -> Any:
        if event == "call" and _is_library(frame.f_globals.get("__name__") or ""):
            whole.add(frame.f_code)
            return None
        lines.add((frame.f_code, frame.f_lineno))
        return note

    debugger = sys.gettrace()
    sys.settrace(note)
    try:
        yield used
    finally:
        sys.settrace(debugger)
    used.update(f".{name}" for code in whole for name in code.co_names)
    for code, line in lines:
        used.update(name for at, name in _uses(code) if at == line)
        used.add(f".{code.co_name}")


@cache
def _uses(code: CodeType) -> list[tuple[int | None, str]]:
    """Each name with its line: `x` for a variable, `.x` for an attribute, and `import x`.

    An attribute of something other than `self`, which may be a module, is `_.x` as well.
    """
    uses: list[tuple[int | None, str]] = []
    for previous, one in pairwise(dis.get_instructions(code)):
        line = one.positions.lineno if one.positions else None
        if one.opname == "IMPORT_NAME":
            uses.append((line, f"import {one.argval}"))
        elif one.opcode in dis.hasfree or one.opname.endswith(("_GLOBAL", "_NAME")):
            uses.append((line, one.argval))
        elif one.opcode in dis.hasname:
            uses.append((line, f".{one.argval}"))
            if previous.argval != "self":
                uses.append((line, f"_.{one.argval}"))
        elif one.opcode in dis.hasconst and isinstance(one.argval, str):
            uses.append((line, f".{one.argval}"))  # for getattr
    return uses


@cache
def _names_in(code: CodeType) -> dict[str, None]:
    """In order, with those of the functions inside it, and without its own variables."""
    inner = [_names_in(one) for one in code.co_consts if isinstance(one, CodeType)]
    cells = {*code.co_freevars, *code.co_cellvars}
    return dict.fromkeys(chain((name for _, name in _uses(code) if name not in cells), *inner))


def _wrapped_by(value: Any) -> list[Any]:
    """What a call of it comes down to, if it only passes the call on."""
    match value:
        case partial():
            return [value.func, value.args, value.keywords]
        case property():
            return [value.fget, value.fset]
        case cached_property():
            return [value.func]
        case staticmethod() | classmethod():
            return [value.__func__]
    if not (callable(value) and hasattr(value, "__name__")) or isinstance(value, nn.Module):
        return []
    owner = getattr(value, "__self__", None)
    if owner is not None and not isinstance(owner, ModuleType):
        function = getattr(value, "__func__", None)
        return [owner, *([function] if isinstance(function, FunctionType) else [])]
    return [value.__wrapped__] if hasattr(value, "__wrapped__") else []


def _hides_state(kind: type) -> bool:
    return bool(kind.__flags__ & _IS_BUILT_IN_C) and kind not in (object, Generic)


def _is_library_code(value: Any) -> bool:
    """A function in C, a field's descriptor, or an annotation."""
    kind = type(value)
    if hasattr(kind, "__get__") and not callable(value):
        return _is_library(kind.__module__)
    home = getattr(value, "__module__", None) or kind.__module__
    is_code = callable(value) and (hasattr(value, "__name__") or home.endswith("operator"))
    return is_code and _is_library(home) and not isinstance(value, nn.Module)


def _is_library(module: str) -> bool:
    return _package(module) in _LIBRARIES and not module.startswith("numpy.random")


def _is_standard(module: str) -> bool:
    """A user's file may bear the name of one of Python's own."""
    if module.partition(".")[0] not in sys.stdlib_module_names:
        return False
    path = getattr(sys.modules.get(module), "__file__", None)
    return not path or path.startswith((sys.base_prefix, sys.base_exec_prefix))


def _package(module: str) -> str:
    return module.partition(".")[0].removeprefix("_")


def _state_of(generator: Any) -> object:
    is_torchs = isinstance(generator, torch.Generator)
    return generator.get_state().tolist() if is_torchs else pickle.dumps(generator)


def _bytes_of(tensor: Tensor) -> bytes:
    return tensor.detach().flatten().contiguous().view(torch.uint8).numpy(force=True).tobytes()
