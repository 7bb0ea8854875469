"""The plugin manager: finding installed plugins, and loading what they add by name."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import FunctionType
from typing import Any, Generic, Literal, TypeAlias, TypeVar, get_args

import pluggy

from rltrack.core import hooks
from rltrack.core.options import OffPolicyConfig, OnPolicyConfig, Options
from rltrack.core.references import BUILT_IN, is_reference, load_reference
from rltrack.errors import InputError, describe, explain, suggest
from rltrack.storage.migrations import was_built_in

OWN_PACKAGE = "rltrack"

PluginNames: TypeAlias = Mapping[str, str]
"""The package behind each name that is a plugin's, as in `{"noise pink": "rltrack-example"}`."""


_stored_names: list[PluginNames | None] = []


ComponentKind: TypeAlias = Literal["agent", "buffer", "noise", "logger", "callback", "encoder"]
ExtensionKind: TypeAlias = Literal["objective", "sampler", "pruner", "command"]
Kind = TypeVar("Kind", bound=ComponentKind | ExtensionKind, covariant=True)

# By name, so that listing components, or loading a logger, does not import torch.
_BASES: dict[ComponentKind, str] = {
    "agent": "rltrack.core.agent:Agent",
    "buffer": "rltrack.core.buffer:Buffer",
    "noise": "rltrack.core.noise:Noise",
    "logger": "rltrack.core.logger:Logger",
    "callback": "rltrack.core.callback:Callback",
    "encoder": "rltrack.nn.encoders:Encoder",
}
KINDS = tuple(_BASES)
EXTENSION_KINDS: tuple[ExtensionKind, ...] = get_args(ExtensionKind)


@dataclass(frozen=True)
class Entry(Generic[Kind]):
    """What is registered under a name, and the distribution that it comes from."""

    kind: Kind
    name: str
    target: Any
    package: str
    version: str

    @property
    def is_built_in(self) -> bool:
        return self.package == OWN_PACKAGE

    @property
    def reference(self) -> str:
        target = (
            getattr(self.target, "score", self.target) if self.kind == "objective" else self.target
        )
        name = getattr(target, "__name__", self.name)
        return target if isinstance(target, str) else f"{target.__module__}:{name}"


class Registry:
    """What all plugins offer. A plugin that fails is listed in `failures` and stops no other."""

    def __init__(self) -> None:
        self.entries: list[Entry[ComponentKind]] = []
        self.extensions: list[Entry[ExtensionKind]] = []
        """What is named too, but has no options and is no part of a run."""
        self.preset_files: dict[Path, str] = {}
        """Each with the package that it comes from."""
        self.versions: dict[str, str] = {}
        """Of each package whose plugin has loaded."""
        self.failures: dict[str, str] = {}
        self.unknown_hooks: dict[str, list[str]] = {}
        """By package: those that are misspelt, or come from a later version."""
        self._manager = pluggy.PluginManager("rltrack")
        self._manager.add_hookspecs(hooks)
        for point in sorted(entry_points(group="rltrack"), key=_precedence):
            dist = point.dist
            package, version = (dist.name, dist.version) if dist else (point.name, "")
            try:
                self._register(point.load(), package, version)
            except (Exception, SystemExit) as error:
                self.failures[package] = describe(error)

    def _register(self, plugin: object, package: str, version: str) -> None:
        if self._manager.is_registered(plugin):  # by another entry point
            return
        self._manager.register(plugin, f"{package} {id(plugin)}")
        own = [
            (hook, implementation)
            for hook in self._manager.get_hookcallers(plugin) or ()
            for implementation in hook.get_hookimpls()
            if implementation.plugin is plugin
        ]

        def results(name: str) -> list[Any]:
            """Call one plugin's hooks alone, so that results and failures can be traced to it."""
            return [one.function() or {} for hook, one in own if hook.name == name]

        def named(kinds: Iterable[Kind]) -> list[Entry[Kind]]:
            return [
                Entry(kind, name.lower(), target, package, version)
                for kind in kinds
                for targets in results(f"rltrack_{kind}s")
                for name, target in targets.items()
            ]

        entries, extensions = named(KINDS), named(EXTENSION_KINDS)
        presets = {Path(path): package for paths in results("rltrack_presets") for path in paths}
        self.entries += entries
        self.extensions += extensions
        self.preset_files |= presets
        self.versions[package] = version
        if unknown := {hook.name for hook, one in own if not (hook.has_spec() or one.optionalhook)}:
            self.unknown_hooks[package] = sorted(unknown)

    @property
    def everything(self) -> list[Entry[Any]]:
        return [*self.entries, *self.extensions]

    def has(self, kind: ComponentKind | ExtensionKind, name: str) -> bool:
        """Whether the name is known. A stored run's missing plugin counts: `find` explains it."""
        is_registered = any(entry.kind == kind for entry in _with_name(name, self.everything))
        return is_registered or _stored_package(kind, name.lower()) not in (None, OWN_PACKAGE)

    def find(self, kind: ComponentKind | ExtensionKind, name: str) -> Entry[Any]:
        """Look a name up. A plugin wins over a built-in, so a new built-in changes no config."""
        of_kind = [entry for entry in self.everything if entry.kind == kind]
        matches = _with_name(name, of_kind)
        package = None if name.startswith(BUILT_IN) else _stored_package(kind, name.lower())
        stored = [entry for entry in matches if entry.package == package]
        from_plugins = [entry for entry in matches if not entry.is_built_in]
        if package not in (None, OWN_PACKAGE) and not from_plugins:
            reason = self.failures.get(package, "it is not installed, or no longer has that")
            raise InputError(f"The {kind} {name!r} came from the plugin {package}, but: {reason}.")
        match stored or from_plugins or matches:
            case [entry]:
                return entry
            case []:
                raise self.not_found(kind, name, of_kind)
            case several:
                packages = " and ".join(entry.package for entry in several)
                raise InputError(
                    f"The {kind} {name!r} comes from both {packages}. "
                    "Uninstall one, or name the class as package.module:Class."
                )

    def usable_name(self, entry: Entry[Any]) -> str:
        """What a user types for it."""
        matches = (one for one in _with_name(entry.name, self.everything) if one.kind == entry.kind)
        is_taken = entry.is_built_in and not all(one.is_built_in for one in matches)
        return BUILT_IN * is_taken + entry.name

    def plugin_names(self) -> PluginNames:
        """Return the names that belong to plugins now, for a run to store."""
        found = {}
        for entry in self.everything:
            with suppress(InputError):
                if not entry.is_built_in and self.find(entry.kind, entry.name) is entry:
                    found[f"{entry.kind} {entry.name}"] = entry.package
        return found

    def kind_of(self, name: str) -> ComponentKind:
        kinds = {entry.kind: entry for entry in _with_name(name, self.entries)}
        if not kinds:
            raise self.not_found("component", name, self.entries)
        if len(kinds) > 1:
            each = " or ".join(f"{one.reference} (the {kind})" for kind, one in kinds.items())
            raise InputError(f"Several kinds of component are called {name!r}. Name {each}.")
        return next(iter(kinds))

    def clashes(self) -> list[str]:
        """Return a message for each name that two plugins give to components of one kind."""
        messages = []
        for kind, name in dict.fromkeys((entry.kind, entry.name) for entry in self.everything):
            try:
                self.find(kind, name)
            except InputError as error:
                messages.append(str(error))
        return messages

    def not_found(self, what: str, name: str, known: list[Entry[Any]]) -> InputError:
        hint = suggest(name, map(self.usable_name, known))
        if name.endswith(".py"):
            hint = f"Name a class in it, as {name}:Class."
            if what in EXTENSION_KINDS:
                hint = f"Name a function in it, as {name}:function."
        for package, reason in self.failures.items():
            hint += f" The plugin {package} failed to load ({reason})."
        return InputError(f"There is no {what} {name!r}. {hint.strip()}")


def _with_name(name: str, entries: list[Entry[Kind]]) -> list[Entry[Kind]]:
    bare = name.removeprefix(BUILT_IN)
    return [
        one for one in entries if one.name == bare.lower() and (one.is_built_in or bare == name)
    ]


def _precedence(point: EntryPoint) -> tuple[bool, str]:
    """The first preset that fits is used, and an install must not change a run that had one."""
    return not (point.dist and point.dist.name == OWN_PACKAGE), point.value


@cache
def registry() -> Registry:
    return Registry()


@contextmanager
def using_plugin_names(plugin_names: PluginNames | None) -> Iterator[None]:
    """Resolve names as a stored run did, whatever has been installed since.

    It applies to the whole process, loggers' threads included. Pass None if the run stored none.
    """
    _stored_names.append(plugin_names)
    try:
        yield
    finally:
        _stored_names.pop()


def _stored_package(kind: str, name: str) -> str | None:
    """None if no stored run is at hand, or if it does not say."""
    if not _stored_names:
        return None
    if (plugin_names := _stored_names[-1]) is None:
        return OWN_PACKAGE if was_built_in(kind, name) else None
    return plugin_names.get(f"{kind} {name}", OWN_PACKAGE)


def _is_a(kind: ComponentKind, target: object) -> bool:
    bases = target.__mro__ if isinstance(target, type) else ()
    return any(f"{base.__module__}:{base.__name__}" == _BASES[kind] for base in bases)


def load_component(kind: ComponentKind, name: str) -> Any:
    """The class that a registered name or a reference stands for."""
    target = name if is_reference(name) else registry().find(kind, name).target
    found = load_reference(target) if isinstance(target, str) else target
    if kind == "agent" and isinstance(found, FunctionType):
        from rltrack.core.baselines import fixed_policy  # it imports torch

        return fixed_policy(found)
    if not _is_a(kind, found):
        base = "nn.Encoder" if kind == "encoder" else kind.title()
        raise InputError(f"{name} is not a subclass of rltrack.{base}.")
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise InputError(f"The {kind} {name} must define {' and '.join(missing)}.")
    bases = (OffPolicyConfig, OnPolicyConfig) if kind == "agent" else (Options,)
    config = getattr(found, "Config", None)
    if not (isinstance(config, type) and issubclass(config, bases)):
        wanted = " or ".join(base.__name__ for base in bases)
        raise InputError(f"The {kind} {name} needs a Config that derives from {wanted}.")
    return found


def component(kind: ComponentKind, name: str) -> Any:
    """Return the class of a registered component, to derive from.

    Args:
        kind: "agent", "buffer", "noise", "logger", "callback" or "encoder".
        name: Its name, as in a config.

    Example:
        class Squared(rltrack.component("agent", "dqn")):
            def td_loss(self, batch, value, target):
                return (batch.weight * (value - target).square()).mean()
    """
    if kind not in KINDS:
        raise InputError(f"There is no kind of component {kind!r}. {suggest(str(kind), KINDS)}")
    is_first_use = not registry.cache_info().currsize
    try:
        return load_component(kind, name)
    finally:
        if is_first_use:  # the caller may be a plugin that is half imported, its hooks yet to come
            registry.cache_clear()


def find_component(name: str) -> tuple[ComponentKind, Any]:
    """The kind and the class of a component, from its name or reference alone."""
    if not is_reference(name):
        kind = registry().kind_of(name)
        return kind, load_component(kind, name)
    target = load_reference(name)
    for kind in KINDS:
        if _is_a(kind, target):
            return kind, load_component(kind, name)
    raise InputError(
        f"{name} is not a subclass of rltrack.Agent, Buffer, Noise, Logger, Callback or nn.Encoder."
    )


def load_extension(kind: ExtensionKind, name: str) -> Any:
    """What a registered name or a reference stands for."""
    target = name if is_reference(name) else registry().find(kind, name).target
    return load_reference(target) if isinstance(target, str) else target


def call_with(function: Callable[..., Any], who: str, **offered: Any) -> Any:
    """Pass only the arguments that it names, as with a hook, so that more can be offered later."""
    try:
        signature = inspect.signature(function)
        named = {name: offered[name] for name in signature.parameters if name in offered}
        signature.bind(**named)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{who} should be a function that takes any of {', '.join(offered)} ({error})."
        ) from None
    try:
        return function(**named)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{who} failed: {explain(error)}") from error
