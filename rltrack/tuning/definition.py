"""What a study is: its base config, its search space and how it is searched."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from rltrack.config.ranges import Range, parse_range
from rltrack.config.resolve import resolve
from rltrack.config.schema import RunConfig
from rltrack.config.secrets_file import read_secrets
from rltrack.config.settings import dotted, from_values
from rltrack.config.tune_schema import TuneConfig
from rltrack.config.variables import Secrets, fill
from rltrack.plugin.registry import ComponentKind, load_component

SWAPPABLE: tuple[ComponentKind, ...] = ("buffer", "noise")


class Definition(BaseModel, frozen=True):
    base: RunConfig
    """The untuned config: the preset, with whatever the user has set."""
    tune: TuneConfig
    given: dict[str, dict[str, Any]]
    """The options that were set for the buffer and the noise. They carry over to other choices."""

    @classmethod
    def from_stored(cls, data: Any, folder: Path, unused: Collection[str] = ()) -> Self:
        """From what `as_stored` gave. `unused` are the keys under `tune` that are given anew."""
        kept, pinned = read_secrets(folder), data.get("pinned", {})
        definition = cls(
            base=RunConfig.from_stored(data["base"], kept, pinned),
            tune=TuneConfig.from_stored(data["tune"], kept, pinned, unused),
            given=data["given"],
        )
        for key, values in definition.space.items():  # or a missing value would cost trials
            for value in values.examples():
                fill(value, tuple(key.split(".")), kept)
        return definition

    @property
    def secrets(self) -> Secrets:
        return self.base.references.secrets | self.tune.references.secrets

    @property
    def space(self) -> dict[str, Range]:
        """Choices of component come first, since they decide which other keys apply."""
        keys = sorted(self.tune.space, key=lambda key: not key.endswith(".name"))
        return {key: parse_range(self.tune.space[key]) for key in keys}

    def applies(self, key: str, params: Mapping[str, Any]) -> bool:
        """Whether `key` means anything to the components that `params` has chosen."""
        kind, _, option = key.partition(".")
        if kind not in SWAPPABLE or option == "name" or f"{kind}.name" not in params:
            return True
        return option in _options_of(kind, params[f"{kind}.name"])

    def base_params(self) -> dict[str, Any]:
        base = dotted(self.base.as_params())
        return {key: base[key] for key in self.space if key in base}

    def config_for(self, params: Mapping[str, Any], origin: str = "the trial") -> RunConfig:
        data = self.base.as_params()
        for kind in SWAPPABLE:
            name = params.get(f"{kind}.name", data[kind]["name"])
            if name != data[kind]["name"]:
                known = _options_of(kind, name)
                data[kind] = {key: value for key, value in self.given[kind].items() if key in known}
        base = from_values(data, origin, "file", self.secrets)
        return resolve([*base, *from_values(params, origin, "trial", self.secrets)])

    def with_tune(self, **changes: Any) -> "Definition":
        return self.model_copy(update={"tune": self.tune.model_copy(update=changes)})

    def as_data(self) -> dict[str, Any]:
        return self.base.as_data() | {"tune": self.tune.as_data()}

    def as_params(self) -> dict[str, Any]:
        return self.base.as_params() | {"tune": self.tune.as_params()}

    def as_stored(self) -> dict[str, Any]:
        return {
            "base": self.base.as_data(),
            "tune": self.tune.as_data(),
            "given": self.given,
            "pinned": self.base.references.pinned() | self.tune.references.pinned(),
        }

    def differences(self, other: "Definition") -> list[str]:
        ours, theirs = dotted(self.as_data()), dotted(other.as_data())
        return [
            f"{key}: {ours.get(key, 'unset')} -> {theirs.get(key, 'unset')}"
            for key in ours | theirs
            if ours.get(key) != theirs.get(key)
        ]


def _options_of(kind: Any, name: Any) -> set[str]:
    return set(load_component(kind, "none" if name is None else str(name)).Config.model_fields)
