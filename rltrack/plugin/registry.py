"""Finding the installed plugins, and their components by name."""

from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Literal, TypeAlias

import pluggy

from rltrack.errors import InputError, describe, suggest
from rltrack.plugin import hooks
from rltrack.plugin.options import Options
from rltrack.plugin.references import is_reference, load_reference
from rltrack.plugin.schedule import OffPolicyConfig, OnPolicyConfig

ComponentKind: TypeAlias = Literal["agent", "buffer", "noise", "logger", "callback", "encoder"]

# By name, so that listing components, or loading a logger, does not import torch.
_BASES: dict[ComponentKind, str] = {
    "agent": "rltrack.plugin.agent:Agent",
    "buffer": "rltrack.plugin.buffer:Buffer",
    "noise": "rltrack.plugin.noise:Noise",
    "logger": "rltrack.plugin.logger:Logger",
    "callback": "rltrack.plugin.callback:Callback",
    "encoder": "rltrack.nn.encoder:Encoder",
}
KINDS = tuple(_BASES)


@dataclass(frozen=True)
class Entry:
    """A registered component, and the distribution that it comes from."""

    kind: ComponentKind
    name: str
    target: type | str
    package: str
    version: str

    @property
    def reference(self) -> str:
        target = self.target
        return target if isinstance(target, str) else f"{target.__module__}:{target.__name__}"


class Registry:
    """All plugins' components. A plugin that fails is listed in `failures` and stops no other."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.preset_files: list[Path] = []
        self.versions: dict[str, str] = {}
        """Of each package whose plugin has loaded."""
        self.failures: dict[str, str] = {}
        for point in sorted(entry_points(group="rltrack"), key=_precedence):
            try:
                self._register(point)
            except (Exception, SystemExit) as error:
                self.failures[point.dist.name if point.dist else point.value] = describe(error)

    def _register(self, point: EntryPoint) -> None:
        # A manager for each plugin tells whose results are whose, and contains its failures.
        manager = pluggy.PluginManager("rltrack")
        manager.add_hookspecs(hooks)
        manager.register(point.load())
        manager.check_pending()
        package, version = (point.dist.name, point.dist.version) if point.dist else (point.name, "")
        entries = [
            Entry(kind, name.lower(), target, package, version)
            for kind in KINDS
            for components in getattr(manager.hook, f"rltrack_{kind}s")()
            for name, target in components.items()
        ]
        presets = [Path(path) for paths in manager.hook.rltrack_presets() for path in paths]
        self.entries += entries
        self.preset_files += presets
        self.versions[package] = version

    def find(self, kind: ComponentKind, name: str) -> Entry:
        of_kind = [entry for entry in self.entries if entry.kind == kind]
        match [entry for entry in of_kind if entry.name == name.lower()]:
            case [entry]:
                return entry
            case []:
                raise self._not_found(kind, name, of_kind)
            case rivals:
                packages = " and ".join(entry.package for entry in rivals)
                raise InputError(
                    f"The {kind} {name!r} comes from both {packages}. "
                    "Uninstall one, or name the class as package.module:Class."
                )

    def kind_of(self, name: str) -> ComponentKind:
        namesakes = {entry.kind: entry for entry in self.entries if entry.name == name.lower()}
        if not namesakes:
            raise self._not_found("component", name, self.entries)
        if len(namesakes) > 1:
            each = " or ".join(f"{one.reference} (the {kind})" for kind, one in namesakes.items())
            raise InputError(f"Several kinds of component are called {name!r}. Name {each}.")
        return next(iter(namesakes))

    def clashes(self) -> list[str]:
        """A complaint for each name that two packages give to components of one kind."""
        complaints = []
        for kind, name in dict.fromkeys((entry.kind, entry.name) for entry in self.entries):
            try:
                self.find(kind, name)
            except InputError as error:
                complaints.append(str(error))
        return complaints

    def _not_found(self, what: str, name: str, known: list[Entry]) -> InputError:
        hint = suggest(name, (entry.name for entry in known))
        if name.endswith(".py"):
            hint = f"Name a class in it, as {name}:Class."
        for package, reason in self.failures.items():
            hint += f" The plugin {package} failed to load ({reason})."
        return InputError(f"There is no {what} {name!r}. {hint.strip()}")


def _precedence(point: EntryPoint) -> tuple[bool, str]:
    """The first preset that fits is used, and an install must not change a run that had one."""
    return not (point.dist and point.dist.name == "rltrack"), point.value


@cache
def registry() -> Registry:
    return Registry()


def _is_a(kind: ComponentKind, target: object) -> bool:
    bases = target.__mro__ if isinstance(target, type) else ()
    return any(f"{base.__module__}:{base.__name__}" == _BASES[kind] for base in bases)


def load_component(kind: ComponentKind, name: str) -> Any:
    """The class that a registered name or a reference stands for."""
    target = name if is_reference(name) else registry().find(kind, name).target
    component = load_reference(target) if isinstance(target, str) else target
    if not _is_a(kind, component):
        base = "nn.Encoder" if kind == "encoder" else kind.title()
        raise InputError(f"{name} is not a subclass of rltrack.{base}.")
    if missing := sorted(getattr(component, "__abstractmethods__", ())):
        raise InputError(f"The {kind} {name} must define {' and '.join(missing)}.")
    bases = (OffPolicyConfig, OnPolicyConfig) if kind == "agent" else (Options,)
    config = getattr(component, "Config", None)
    if not (isinstance(config, type) and issubclass(config, bases)):
        wanted = " or ".join(base.__name__ for base in bases)
        raise InputError(f"The {kind} {name} needs a Config that derives from {wanted}.")
    return component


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
