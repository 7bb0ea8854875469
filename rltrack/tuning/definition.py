"""What a study is: its untuned config, its search space and how it is searched."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Any, Self

from pydantic import BaseModel

from rltrack.config.command import CommandConfig, Config, env_in, experiment_of, stored_config
from rltrack.config.env_names import short_name
from rltrack.config.ranges import Range, label, parse_range
from rltrack.config.resolve import resolve, resolve_command
from rltrack.config.schema import RunConfig
from rltrack.config.settings import dotted, from_values
from rltrack.config.tune_schema import TuneConfig
from rltrack.config.variables import Secrets, fill
from rltrack.core.options import takes_encoder
from rltrack.core.registry import ComponentKind, load_component
from rltrack.errors import InputError
from rltrack.execution.pool import is_remote
from rltrack.storage.manifest import StoredDefinition

SWAPPABLE: tuple[ComponentKind, ...] = ("buffer", "noise")
ENCODER_CHOOSERS = ("agent.encoder", "agent.encoder.name")
_SEARCHABLE = ("agent.", "buffer.", "noise.", "callbacks.", "env.", "demos.", "params.")
_FIXED = ("agent.name", "env.id", "demos.source")


_parsed = lru_cache(maxsize=1024)(parse_range)  # each draw of a sampler reads the space many times


class Amendment(BaseModel, frozen=True):
    """One change that a resume made to the study."""

    trials: int
    """The number of trials at the time."""
    key: str
    """A searched key, or `try`, `budget` or `trials`."""
    before: Any
    after: Any


class Definition(BaseModel, frozen=True):
    base: Config
    """The untuned config: the preset, with whatever the user has set."""
    tune: TuneConfig
    given: dict[str, dict[str, Any]]
    """The options that were set for the buffer and the noise. They carry over to other choices."""
    amendments: list[Amendment] = []

    @classmethod
    def from_stored(
        cls, stored: StoredDefinition, secrets: Secrets, unused: Collection[str] = ()
    ) -> Self:
        """From what `as_stored` gave. `unused` are the keys under `tune` that are given anew."""
        definition = cls(
            base=stored_config(stored.base, secrets, stored.pinned),
            tune=TuneConfig.from_stored(stored.tune, secrets, stored.pinned, unused),
            given=stored.given,
            amendments=[Amendment(**one) for one in stored.amendments],
        )
        for key, values in definition.space.items():  # or a missing value would cost trials
            for value in values.examples():
                fill(value, tuple(key.split(".")), secrets)
        return definition

    @property
    def secrets(self) -> Secrets:
        return self.base.references.secrets | self.tune.references.secrets

    @property
    def space(self) -> dict[str, Range]:
        """Choices of component come first, since they decide which other keys apply."""
        keys = sorted(self.tune.space, key=lambda key: not _is_chooser(key))
        return {key: _parsed(self.tune.space[key]) for key in keys}

    @property
    def n_changes_of_space(self) -> int:
        return sum(one.key in self.tune.space for one in self.amendments)

    @property
    def is_remote(self) -> bool:
        return is_remote(self.tune.scheduler)

    @property
    def is_exclusive(self) -> bool:
        return isinstance(self.base, RunConfig) and bool(self.base.env.exclusive)

    @property
    def n_evaluations(self) -> int:
        return self.base.steps // (self.base.eval.every or self.base.steps or 1)

    @property
    def confirm_seeds(self) -> list[int]:
        """Each stage's seeds follow those of the one before."""
        return seeds_after(self.base.seeds, self.tune.confirm.n_seeds)

    @property
    def test_seeds(self) -> list[int]:
        return seeds_after(self.confirm_seeds, self.tune.confirm.n_test_seeds)

    @property
    def env_names(self) -> list[str]:
        return [short_name(env) for env in self.tune.envs or [env_in(self.base.as_params())]]

    @property
    def n_envs(self) -> int:
        return len(self.tune.envs) or 1

    def on_each_env(self, config: Config) -> list[Config]:
        """A config for each env, all in the first env's experiment."""
        experiment = experiment_of(config)
        envs = [config.env.model_copy(update={"id": env}) for env in self.tune.envs[1:]]
        return [
            config,
            *(config.model_copy(update={"env": env, "experiment": experiment}) for env in envs),
        ]

    def applies(self, key: str, params: Mapping[str, Any]) -> bool:
        """Whether `key` means anything to the components that `params` has chosen."""
        choices = [params[chooser] for chooser in choosers_of(key) if chooser in params]
        kind, _, option = key.removeprefix("agent.").partition(".")
        if not choices or (kind == "encoder" and not self.takes_encoder):
            return True
        name = choices[0].get("name") if isinstance(choices[0], dict) else choices[0]
        return option in _options_of(kind, name)

    @property
    def takes_encoder(self) -> bool:
        if isinstance(self.base, CommandConfig):
            return False
        return takes_encoder(load_component("agent", self.base.agent.name).Config)

    def base_params(self) -> dict[str, Any]:
        return self.params_in(self.base, self.space)

    def tuned(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """The params that differ from the untuned config."""
        base = self.params_in(self.base, params)
        return {
            key: value
            for key, value in params.items()
            if key not in base or _rounded(base[key]) != _rounded(value)
        }

    def identity(self, params: Mapping[str, Any]) -> Hashable:
        """Equal for params that give one config, however they are spelled or rounded."""
        if (key := repr(params)) not in self._identities:
            self._identities[key] = self._identify(params)
        return self._identities[key]

    @cached_property
    def _identities(self) -> dict[str, Hashable]:
        """Resolving a config is slow, and each trial's identity is asked for several times."""
        return {}

    def model_copy(self, **options: Any) -> Self:
        copy = super().model_copy(**options)
        vars(copy).pop("_identities", None)  # its base may be another
        return copy

    def _identify(self, params: Mapping[str, Any]) -> Hashable:
        try:
            return _rounded(self.config_for(params).as_params())
        except InputError:  # values that clash
            return _rounded(self.base_params() | dict(params))

    def is_untuned(self, params: Mapping[str, Any]) -> bool:
        return self.identity(params) == self.identity({})

    @staticmethod
    def params_in(config: Config, keys: Iterable[str]) -> dict[str, Any]:
        values = dotted(config.as_params())
        if isinstance(config, RunConfig) and (encoder := config.agent.chosen_encoder()):
            values["agent.encoder"] = encoder.name
        return {key: values[key] for key in keys if key in values}

    def config_for(self, params: Mapping[str, Any], origin: str = "the trial") -> Config:
        data = self.base.as_params()
        for kind in (one for one in SWAPPABLE if one in data):
            name = params.get(f"{kind}.name", data[kind]["name"])
            if name != data[kind]["name"]:
                known = _options_of(kind, name)
                data[kind] = {key: value for key, value in self.given[kind].items() if key in known}
        base = from_values(data, origin, "file", self.secrets)
        settings = [*base, *from_values(params, origin, "trial", self.secrets)]
        return resolve_command(settings) if "command" in data else resolve(settings)

    def with_tune(self, **changes: Any) -> "Definition":
        return self.model_copy(update={"tune": self.tune.model_copy(update=changes)})

    def as_data(self) -> dict[str, Any]:
        return self.base.as_data() | {"tune": self.tune.as_data()}

    def as_params(self) -> dict[str, Any]:
        return self.base.as_params() | {"tune": self.tune.as_params()}

    def as_stored(self) -> StoredDefinition:
        return StoredDefinition(
            base=self.base.as_data(),
            tune=self.tune.as_data(),
            given=self.given,
            amendments=[one.model_dump() for one in self.amendments],
            pinned=self.base.references.pinned() | self.tune.references.pinned(),
        )


def seeds_after(earlier: Iterable[int], number: int) -> list[int]:
    first = max(earlier) + 1
    return list(range(first, first + number))


def check_searchable(key: str) -> None:
    if not key.startswith(_SEARCHABLE) or key in _FIXED:
        raise InputError(
            f"{key} cannot be searched: only the options of components and env, and params."
        )


def choosers_of(key: str) -> tuple[str, ...]:
    """The keys that can choose the component whose option this is."""
    kind = key.partition(".")[0]
    if _is_chooser(key):
        return ()
    if key.startswith("agent.encoder."):
        return ENCODER_CHOOSERS
    return (f"{kind}.name",) if kind in SWAPPABLE else ()


def _rounded(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _rounded(one)) for key, one in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_rounded, value))
    return float(f"{value:.12g}") if isinstance(value, float) else value


def _is_chooser(key: str) -> bool:
    return key.endswith(".name") or key in ENCODER_CHOOSERS


def _options_of(kind: Any, name: Any) -> set[str]:
    if kind == "encoder" and name is None:
        return set()
    return set(load_component(kind, "none" if name is None else str(name)).Config.model_fields)


def show_params(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={show_value(value)}" for key, value in params.items())


def show_value(value: Any) -> str:
    """Three digits would make 1 of a discount factor of 0.9996."""
    if not isinstance(value, float):
        return str(label(value))
    return f"{value:.5g}" if 0.9 < value < 1 else f"{value:.3g}"
