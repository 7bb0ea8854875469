"""The state that an env carries between episodes, and reusing envs that carry none."""

import inspect
import logging
import pickle
import sys
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from operator import is_
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, Literal, NamedTuple, TypeAlias

import gymnasium
import numpy as np
from gymnasium.envs.registration import load_env_creator
from gymnasium.utils import EzPickle
from gymnasium.wrappers import PassiveEnvChecker
from xxhash import xxh3_128

from rltrack.config.env_names import extend_import_path, find_spec, is_unity, prepare_for_envs
from rltrack.config.schema import EnvConfig
from rltrack.config.source_files import is_installed
from rltrack.core.references import is_reference, load_reference
from rltrack.envs.adapters.base import EnvAdapter
from rltrack.envs.factory import make_adapter, reporting_env_errors
from rltrack.seeding import global_generators, is_generator, kept, seed_all, set_states, states_of

_REUSABLE = tuple(f"gymnasium.envs.{one}." for one in ("classic_control", "mujoco", "toy_text"))
_KNOWN_STATELESS = ("gymnasium.envs.", "ale_py.")
_MOST_BYTES = 2**23  # an env that holds more is better made once than compared
_MOST_ITEMS = 1000  # more are data, which is not searched item by item
_RECORDS = (SimpleNamespace, gymnasium.Space)  # a space has a generator
_MISSING = object()


def is_known_stateless(config: EnvConfig) -> bool:
    """Whether it is one of Gymnasium's envs or Atari's, under none but Gymnasium's wrappers."""
    spec = find_spec(config.id)
    if not spec or spec.additional_wrappers:
        return False
    is_wrapped = any(is_reference(wrapper.name) for wrapper in config.wrappers)
    return not is_wrapped and str(spec.entry_point).startswith(_KNOWN_STATELESS)


def fingerprint(adapter: EnvAdapter) -> bytes | None:
    """A hash of all that the env and its wrappers hold. None if some of that cannot be read."""
    sink = _HashingFile()
    try:
        _StatePickler(sink, pickle.HIGHEST_PROTOCOL).dump(adapter.layers)
    except Exception:  # pickling someone's objects can raise anything
        return None
    return sink.hash.digest()


class _HashingFile:
    def __init__(self) -> None:
        self.hash, self._size = xxh3_128(), 0

    def write(self, data: Any) -> None:
        self._size += memoryview(data).nbytes
        if self._size > _MOST_BYTES:
            raise OverflowError
        self.hash.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


class _StatePickler(pickle.Pickler):
    """Pickles an env for hashing. It accepts lambdas, and ignores the env's own pickling."""

    def reducer_override(self, value: Any) -> Any:
        if value is tuple:
            return NotImplemented
        if isinstance(value, type | ModuleType | logging.Logger):
            return tuple, (repr(value),)
        if isinstance(value, FunctionType):
            held = [cell.cell_contents for cell in value.__closure__ or ()]
            return tuple, (value.__qualname__,), (held, value.__defaults__, vars(value))
        if isinstance(value, PassiveEnvChecker):  # it only notes which calls it has checked
            return tuple, (), (value.env,)
        if isinstance(value, gymnasium.Env | EzPickle):
            return tuple, (type(value),), (vars(value),)
        return NotImplemented


class _Variable(NamedTuple):
    """A name in a class, a module, an object or a closure, with the value that it had."""

    owner: Any
    name: str
    value: Any

    def has_changed(self) -> bool:
        return _own_value(self.owner, self.name) is not self.value

    def restore(self) -> None:
        if not self.has_changed():
            return
        owner, name, value = self
        if isinstance(owner, dict):
            owner[name] = value
            if value is _MISSING:
                del owner[name]
        elif value is _MISSING:
            delattr(owner, name)
        else:
            setattr(owner, name, value)


class _Contents(NamedTuple):
    """A container, with the items that it had."""

    owner: Any
    items: Any

    def has_changed(self) -> bool:
        if isinstance(self.owner, np.ndarray):
            return self.owner.tobytes() != self.items.tobytes()
        return len(_items_of(self.owner)) != len(self.items) or not self._has_only_grown()

    def restore(self) -> None:
        owner, items = self
        if isinstance(owner, np.ndarray):
            owner[...] = items
        elif not self._has_only_grown():  # a log or a cache keeps what it has gained
            owner.clear()
            refill = owner.extend if isinstance(owner, list | deque) else owner.update
            is_dict = isinstance(owner, dict)
            refill(dict(zip(items[::2], items[1::2], strict=True)) if is_dict else items)

    def _has_only_grown(self) -> bool:
        now = _items_of(self.owner)
        return len(now) >= len(self.items) and all(map(is_, self.items, now))


_Values: TypeAlias = dict[tuple[int, str], _Variable | _Contents]
"""By the owner's id, and the name if there is one."""


@dataclass
class _History:
    """What this process has seen of the state that an env's instances share."""

    code: list[Any]
    """Its factory, its wrappers and their classes."""
    start: _Values
    """As its first check left them, which is the same in every process."""
    changing: dict[tuple[int, str], Any] = field(default_factory=dict)
    """Those that its episodes change. The others may be the user's to set, and are left alone."""


_histories: dict[tuple[int, ...], _History] = {}


def note_first_check(adapter: EnvAdapter) -> None:
    """Record the shared state. Call it after `adapter.check()`, when lazy loading is done."""
    makers = _makers(adapter.config)
    if makers and (key := tuple(map(id, makers))) not in _histories:
        code = [*makers, *map(type, adapter.layers)]
        _histories[key] = _History(code, _Search(code).values)


class SharedState:
    """What an env's instances share: generators, class attributes and globals. See `isolated`."""

    def __init__(self, config: EnvConfig, seed: int) -> None:
        self._history, self._seed = _history_of(config), seed
        code = self._history.code
        self._search = partial(_Search, code, config.kwargs.values() if code else ())
        search = self._search()
        # A generator's place decides its seed, and a process that films may lack torch's.
        self.generators = [*search.generators, *global_generators()]
        self._values, self._has_iterators = search.values, search.has_iterators

    @property
    def may_change(self) -> bool:
        """Whether an episode is known to change more than generators, or could do so unseen."""
        return self._has_iterators or bool(self.changing)

    @property
    def changing(self) -> int:
        """How many of its values episodes have been seen to change."""
        return len(self._history.changing.keys() & self._values.keys())

    def rewind(self) -> None:
        """Put what episodes change where it was before training."""
        for key in self._history.changing:
            if key in self._values:
                self._history.start.get(key, self._values[key]).restore()

    def open(self, stack: ExitStack, adapter: AbstractContextManager[EnvAdapter]) -> EnvAdapter:
        """Enter `adapter`, a context that makes one. Each of its resets seeds the generators."""
        seed_all(self.generators, self._seed)
        made = stack.enter_context(adapter)
        made.generators = self.generators
        return made

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Record what episodes change. Leave out the constructor, which may claim a port, say."""
        before = self._search().values
        try:
            yield
        finally:
            # An owner is held, so that its id stays its own.
            changed = {key: one.owner for key, one in before.items() if one.has_changed()}
            self._history.changing |= changed

    def restore(self) -> None:
        for key, one in self._values.items():
            was_generator = isinstance(one, _Variable) and is_generator(one.value)
            if was_generator or key in self._history.changing:
                one.restore()


@contextmanager
def isolated(config: EnvConfig, seed: int) -> Iterator[SharedState]:
    """Isolate envs from training's: they start from the same shared state, and leave it as it was.

    `seed` is the run's, so that a constructor draws what it drew for training.
    """
    with kept(global_generators()):
        shared = SharedState(config, seed)
        with kept(shared.generators):
            try:
                shared.rewind()
                yield shared
            finally:
                shared.restore()


@contextmanager
def isolated_adapter(config: EnvConfig, seed: int, *, render: bool = False) -> Iterator[EnvAdapter]:
    with isolated(config, seed) as shared, ExitStack() as stack:
        adapter = shared.open(stack, opened(config, render=render))
        with shared.watching():
            yield adapter


@contextmanager
def opened(config: EnvConfig, *, render: bool = False) -> Iterator[EnvAdapter]:
    with closing(make_adapter(config, render=render)) as adapter:
        yield adapter


def save_shared(config: EnvConfig) -> dict[str, Any]:
    """For a checkpoint: the generators and the counters in the env's classes and modules."""
    history = _known_history(config)
    generators, counters = _generators_and_counters(history)
    now = {
        label: _own_value(one.owner, one.name)
        for label, one in counters.items()
        if (id(one.owner), one.name) in history.changing
    }
    numbers = {label: one for label, one in now.items() if isinstance(one, int | float)}
    return {"generators": states_of(generators), "counters": numbers}


def restore_shared(config: EnvConfig, saved: dict[str, Any]) -> None:
    generators, counters = _generators_and_counters(_known_history(config))
    with suppress(TypeError, ValueError):  # the code has been edited, of which a resume warns
        set_states(generators, saved["generators"])
    for label in counters.keys() & saved["counters"].keys():
        counters[label]._replace(value=saved["counters"][label]).restore()


def _known_history(config: EnvConfig) -> _History:
    return _histories.get(tuple(map(id, _makers(config))), _History([], {}))


def _generators_and_counters(history: _History) -> tuple[list[Any], dict[str, _Variable]]:
    variables = (one for one in history.start.values() if isinstance(one, _Variable))
    numbers = (one for one in variables if isinstance(one.value, int | float))
    labelled = {f"{index} {one.name}": one for index, one in enumerate(numbers)}
    return _Search(history.code).generators, labelled


def _history_of(config: EnvConfig) -> _History:
    if not (makers := _makers(config)):
        return _History([], {})
    if (key := tuple(map(id, makers))) not in _histories:
        with opened(config) as adapter, reporting_env_errors(config, "failed as it began"):
            adapter.check()
            note_first_check(adapter)
    return _histories[key]


def _makers(config: EnvConfig) -> list[Any]:
    """The env's factory and its wrappers, unless there is no shared state to keep apart."""
    prepare_for_envs()
    extend_import_path(config.import_paths)
    with reporting_env_errors(config, "could not be made"):
        if is_unity(config.id) or config.exclusive or is_known_stateless(config):
            return []
        spec = find_spec(config.id)
        maker = spec.entry_point if spec else load_reference(config.id)
        wrappers = [load_reference(one.name) for one in config.wrappers if is_reference(one.name)]
        return [load_env_creator(maker) if isinstance(maker, str) else maker, *wrappers]


class _Search:
    """Finds all that some code can reach by name, without entering installed libraries."""

    def __init__(self, code: list[Any], arguments: Iterable[Any] = ()) -> None:
        self.values: _Values = {}
        self.generators: list[Any] = []
        self.has_iterators = False
        modules = (getattr(one, "__module__", None) or "" for one in code)
        self._packages = {name.partition(".")[0] for name in modules}
        self._queue = deque([*code, *arguments])
        seen = {}
        while self._queue:
            if id(value := self._queue.popleft()) not in seen:
                seen[id(value)] = value
                self._visit(value)

    def _visit(self, value: Any) -> None:
        if is_generator(value):
            self.generators.append(value)
        elif isinstance(value, np.ndarray):
            if value.flags.writeable and value.size <= _MOST_ITEMS:
                self.values[id(value), ""] = _Contents(value, value.copy())
        elif isinstance(value, list | dict | set | deque | tuple):
            items = _items_of(value)
            if not isinstance(value, tuple):
                self.values[id(value), ""] = _Contents(value, items)
            if len(value) <= _MOST_ITEMS and not isinstance(value, set):
                self._queue += items
        elif isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, type):
            if self._is_own(value.__module__):
                names = chain.from_iterable(map(vars, value.__mro__))
                self._note(value, dict.fromkeys(names))
                self._queue += value.__bases__
        elif isinstance(value, staticmethod | classmethod) or inspect.ismethod(value):
            self._queue += [value.__func__, getattr(value, "__self__", None)]
        elif isinstance(value, property):
            self._queue += [value.fget, value.fset]
        elif isinstance(value, partial):
            self._queue += [value.func, value.args, value.keywords]
        elif self._is_own(type(value).__module__) or isinstance(value, _RECORDS):
            self._note(held := getattr(value, "__dict__", {}), list(held))
            self._queue.append(type(value))
        elif isinstance(value, Iterator) and not hasattr(value, "write"):
            self.has_iterators = True

    def _visit_function(self, function: FunctionType) -> None:
        self._queue.append(getattr(function, "__wrapped__", None))
        if not self._is_own(function.__globals__.get("__name__", "")):
            return
        names = dict.fromkeys(names_in(function.__code__))
        self._note(function.__globals__, names)
        for module in map(function.__globals__.get, names):
            if isinstance(module, ModuleType) and self._is_own(module.__name__):
                self._note(vars(module), names)
        for cell in function.__closure__ or ():
            self._note(cell, ["cell_contents"])
        self._queue.append(function.__defaults__)

    def _note(self, owner: Any, names: Iterable[str]) -> None:
        for name in names:
            value = _own_value(owner, name)
            if not name.startswith(("__", "_abc_")):
                self.values[id(owner), name] = _Variable(owner, name, value)
            if not name.startswith("__") or isinstance(value, FunctionType):
                self._queue.append(value)

    def _is_own(self, module: str) -> bool:
        return is_own_module(module, self._packages)


def is_own_module(module: str, packages: Collection[str]) -> bool:
    """Whether it is in one of the env's packages, or in no installed one."""
    package = module.partition(".")[0]
    if package in ("rltrack", "gymnasium", "pettingzoo") or package in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(module), "__file__", None)
    return package in packages or bool(file and not is_installed(file))


def names_in(code: CodeType) -> Iterator[str]:
    """The globals and attributes that it names, also in the functions inside it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def _own_value(owner: Any, name: str) -> Any:
    if isinstance(owner, CellType):
        with suppress(ValueError):
            return owner.cell_contents
        return _MISSING
    return (owner if isinstance(owner, dict) else vars(owner)).get(name, _MISSING)


def _items_of(container: Any) -> tuple[Any, ...]:
    is_dict = isinstance(container, dict)
    return tuple(chain.from_iterable(container.items()) if is_dict else container)


class EnvCache:
    """Reuses one config's envs where that is safe, and by default never. `cleanup` closes them."""

    def __init__(
        self,
        config: EnvConfig,
        reuse: bool | Literal["auto"] = False,
        cleanup: ExitStack | None = None,
    ) -> None:
        self.config, self._cleanup = config, cleanup or ExitStack()
        self.is_stateless: bool | None = reuse is True or is_known_stateless(config) or None
        """Whether a reset leaves nothing of earlier episodes. None if that must be checked."""
        self._keeps = _is_reusable(config) if reuse == "auto" else reuse
        if config.exclusive or is_unity(config.id):  # a build takes a seed only as it starts
            self._keeps = False
        self._idle: list[EnvAdapter] = []

    @contextmanager
    def acquire(self) -> Iterator[EnvAdapter]:
        if not self._keeps:
            with opened(self.config) as adapter:
                yield adapter
            return
        if not self._idle:
            self._idle.append(self._cleanup.enter_context(opened(self.config)))
        adapter = self._idle.pop()
        try:
            yield adapter
        finally:
            self._idle.append(adapter)


def _is_reusable(config: EnvConfig) -> bool:
    spec = find_spec(config.id)
    is_wrapped = config.wrappers or (spec and spec.additional_wrappers)
    return bool(spec and not is_wrapped and str(spec.entry_point).startswith(_REUSABLE))
