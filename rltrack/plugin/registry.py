"""Finding the installed plugins, and their components by name."""

from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Literal, TypeAlias

import pluggy

from rltrack.errors import InputError, describe, suggest
from rltrack.plugin import hooks
from rltrack.plugin.references import is_reference, load_reference

ComponentKind: TypeAlias = Literal["agent", "buffer", "noise", "logger"]
KINDS: tuple[ComponentKind, ...] = ("agent", "buffer", "noise", "logger")


@dataclass(frozen=True)
class Entry:
    """A registered component, and the distribution that it comes from."""

    kind: ComponentKind
    name: str
    target: type | str
    package: str
    version: str


class Registry:
    """All plugins' components. A plugin that fails is listed in `failures` and stops no other."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.preset_files: list[Path] = []
        self.failures: dict[str, str] = {}
        for point in sorted(entry_points(group="rltrack"), key=lambda point: point.value):
            try:
                self._register(point)
            except Exception as error:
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

    def find(self, kind: ComponentKind, name: str) -> Entry:
        of_kind = [entry for entry in self.entries if entry.kind == kind]
        match [entry for entry in of_kind if entry.name == name.lower()]:
            case [entry]:
                return entry
            case []:
                hint = suggest(name, (entry.name for entry in of_kind))
                for package, reason in self.failures.items():
                    hint += f" The plugin {package} failed to load ({reason})."
                raise InputError(f"There is no {kind} {name!r}. {hint}")
            case rivals:
                packages = " and ".join(entry.package for entry in rivals)
                raise InputError(
                    f"The {kind} {name!r} comes from both {packages}. "
                    "Uninstall one, or name the class as package.module:Class."
                )


@cache
def registry() -> Registry:
    return Registry()


def base_class(kind: ComponentKind) -> type:
    # By name, so that listing components, or loading a logger, does not import torch.
    return load_reference(f"rltrack.plugin.{kind}:{kind.title()}")


def load_component(kind: ComponentKind, name: str) -> Any:
    """The class that a registered name or a reference stands for."""
    target = name if is_reference(name) else registry().find(kind, name).target
    component = load_reference(target) if isinstance(target, str) else target
    if not (isinstance(component, type) and issubclass(component, base_class(kind))):
        raise InputError(f"{name} is not a subclass of rltrack.{kind.title()}.")
    if missing := sorted(getattr(component, "__abstractmethods__", ())):
        raise InputError(f"The {kind} {name} must define {' and '.join(missing)}.")
    if not hasattr(component, "Config"):
        raise InputError(
            f"The agent {name} needs a Config that derives from OffPolicyConfig or OnPolicyConfig."
        )
    return component
