"""What a sweep is asked for: the settings that its cells share, and the axes of its grid."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np

from rltrack.config.ranges import Choice, parse_range
from rltrack.config.settings import Setting, dotted, from_file, from_values
from rltrack.config.yaml_io import KeyPath, read_yaml
from rltrack.errors import InputError
from rltrack.redaction import redact_arguments

Axis: TypeAlias = list[list[Setting]]
"""The settings that each of its values stands for."""

_VARY = ("sweep", "vary")
_AXES: dict[KeyPath, str] = {("agent", "name"): "agent", ("env", "id"): "env"}
_SHARED = (
    "name",
    "seeds",
    "loggers",
    "log_code",
    "experiment",
    "device",
    "threads",
    "sweep",
    "tune",
)


@dataclass
class Request:
    shared: list[Setting] = field(default_factory=list)
    axes: dict[str, Axis] = field(default_factory=dict)
    """`agent`, `env`, and each key that is varied."""

    @classmethod
    def of(cls, target: Sequence[Any]) -> Self:
        """From `FILE`, or from `AGENTS ENVS`."""
        request = cls()
        match target:
            case [agents, envs]:
                request.axes = {"agent": _axis("agent", _listed(agents), "")}
                request.axes["env"] = _axis("env", _listed(envs), "")
            case [str() | Path() as file] if Path(file).suffix or Path(file).exists():
                request._read(Path(file))
            case _:
                raise InputError(
                    "Give agents and envs, as in `dqn,ppo CartPole-v1,Acrobot-v1`, or a YAML file."
                )
        return request

    def run_on(self, **options: Any) -> None:
        """The keys under `sweep` that have a flag of their own."""
        for key, value in options.items():
            self.shared += [] if value is None else from_values({f"sweep.{key}": value}, f"--{key}")

    def vary(self, given: Mapping[str, Any] | Sequence[str]) -> None:
        """From a mapping, or from texts such as `agent.lr=choice(1e-3, 3e-4)`."""
        if isinstance(given, Mapping):
            for key, values in dotted(given).items():
                self._vary(key, values, f"vary {key}")
            return
        for text in [given] if isinstance(given, str) else given:
            key, _, values = (part.strip() for part in text.partition("="))
            self._vary(key, values, f"--vary {redact_arguments([text])[0]}")

    def _read(self, file: Path) -> None:
        origins = {}
        for setting in from_file(file):
            if setting.path[:2] == _VARY:
                origins[".".join(setting.path[2:])] = setting.origin
            elif key := _AXES.get(setting.path):
                self.axes[key] = _axis(key, _listed(setting.written), setting.origin, file.parent)
            else:
                self.shared.append(setting)
        # A setting's key has lost its letter case, which an env's argument needs.
        for key, values in dotted(read_yaml(file).data).items():
            if key.lower().startswith("sweep.vary") and values not in ({}, None):
                key = key[len("sweep.vary.") :]
                self._vary(key, values, origins.get(key.lower(), str(file)), file.parent)

    def _vary(self, key: str, values: Any, origin: str, folder: Path | None = None) -> None:
        try:
            if not key or key.lower().partition(".")[0] in _SHARED:
                raise InputError(f"{key or 'that'} cannot be varied. Vary a key such as agent.lr.")
            axis = _axis(key, _values(values), origin, folder)
        except InputError as error:
            raise InputError(f"{origin}: {str(error).removeprefix(f'{origin}: ')}") from None
        if axis[0][0].path in _AXES and len(axis[0]) == 1:
            key = _AXES[axis[0][0].path]
        self.axes[key] = axis


def _values(given: Any) -> Sequence[Any]:
    if isinstance(given, list | tuple | range | np.ndarray):
        return list(given)
    if isinstance(given, str) and (listed := re.fullmatch(r"\[(.*)\]", given, re.DOTALL)):
        given = f"choice({listed[1]})"
    if isinstance(values := parse_range(given), Choice):
        return values.values
    if not values.is_whole or values.is_log or values.high - values.low >= 1000:
        raise InputError("a sweep needs each value listed, as in choice(1e-3, 3e-4), or int(1, 4).")
    return range(int(values.low), int(values.high) + 1)


def _listed(given: Any) -> Sequence[Any]:
    if isinstance(given, str):
        return [part for part in re.split(r"\s*,\s*", given.strip()) if part]
    return given if isinstance(given, list | tuple) else [given]


def _axis(key: str, values: Sequence[Any], origin: str, folder: Path | None = None) -> Axis:
    if not values:
        raise InputError(f"A sweep needs at least one value of {key}.")
    axis = [from_values({key: value}, origin) for value in values]
    return [[replace(one, folder=folder or one.folder) for one in own] for own in axis]
