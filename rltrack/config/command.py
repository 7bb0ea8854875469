"""The keys of a config that runs a user's script, in place of an agent on an env."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self, TypeAlias

from pydantic import BeforeValidator

from rltrack.config.command_words import (
    env_named,
    fill_placeholders,
    placeholders,
    script_name,
    secret_words,
)
from rltrack.config.env_names import short_name
from rltrack.config.schema import Component, RunConfig, parse_duration, parse_seeds
from rltrack.config.secrets import Storable
from rltrack.config.settings import dotted
from rltrack.config.variables import Secrets
from rltrack.config.yaml_io import KeyPath
from rltrack.core.options import Options, option
from rltrack.errors import InputError, suggest
from rltrack.redaction import remember

N_SCORES = 20
"""How often a script is scored, by default."""

_MOST_SCORES = 1000
_OWN_PLACEHOLDERS = {"seed": "--seeds", "steps": "--steps", "dir": "another name"}


def _as_for_a_run(key: str) -> Any:
    field = RunConfig.model_fields[key]
    return option(field.default, str(field.description))


class CommandEnv(Options):
    id: str = option("", "The env's name: `{env}` in the command, and what `compare` groups by")


class CommandEval(Options):
    every: int = option(
        0, "Steps between the scores that a study compares; by default a twentieth of `steps`", ge=0
    )


class CommandStop(Options):
    threshold: float | None = option(None, "Return that counts as solved")


class CommandConfig(Storable):
    command: list[str] = option(..., "The script's command line, or a list of words; no shell")
    params: dict[str, Any] = option({}, "The value of each placeholder, such as `{lr}`")
    returns: str | None = option(
        None, "The tag or column of its returns; null takes one of the usual", min_length=1
    )
    env: CommandEnv = CommandEnv()
    loggers: list[Component] = _as_for_a_run("loggers")
    log_code: bool = _as_for_a_run("log_code")
    steps: int = option(
        0, "How long it trains; 100,000 if it has `{steps}`, or else 0 for unknown", ge=0, le=10**12
    )
    seeds: Annotated[Any, BeforeValidator(parse_seeds)] = _as_for_a_run("seeds")
    eval: CommandEval = CommandEval()
    stop: CommandStop = CommandStop()
    timeout: Annotated[Any, BeforeValidator(parse_duration)] = option(
        None, "Fail a seed that runs for longer, such as 2h"
    )
    hang_timeout: Annotated[Any, BeforeValidator(parse_duration)] = option(
        None, "Fail a seed that prints and logs nothing for this long, such as 10m"
    )
    experiment: str | None = option(
        None,
        "MLflow experiment; null is the env's or the script's name",
        min_length=1,
        max_length=250,
    )
    device: str = option("auto", "auto, cpu, cuda or cuda:N", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    threads: int | None = option(
        None, "Threads for each seed; null shares the cores among the workers", gt=0, le=1024
    )

    @property
    def env_name(self) -> str:
        return env_in(self.as_params())

    def scripts(self) -> list[str]:
        """The Python files that the command names, by their absolute paths."""
        words = self.arguments(0, Path())
        return [str(Path.cwd() / word) for word in words if word.endswith(".py")]

    def arguments(self, seed: int, folder: Path) -> list[str]:
        """The command, with its placeholders filled in."""
        return fill_placeholders(self.command, _values_in(self.model_dump(), seed, folder))

    def seeded_arguments(self) -> list[str]:
        """Those of its first seed that have `{seed}` in them."""
        words = [word for word in self.command if "seed" in placeholders([word])]
        return fill_placeholders(words, _values_in(self.model_dump(), self.seeds[0]))

    def with_defaults(self) -> Self:
        """Those that depend on other keys."""
        is_left_open = (
            "steps" in placeholders(self.command) and "steps" not in self.model_fields_set
        )
        steps = RunConfig.model_fields["steps"].default if is_left_open else self.steps
        every = max(self.eval.every or math.ceil(steps / N_SCORES), steps // _MOST_SCORES)
        return self.model_copy(update={"steps": steps, "eval": CommandEval(every=every)})

    def check_placeholders(self) -> None:
        """Each needs a value, and each value a placeholder, or it would silently do nothing."""
        used, known = placeholders(self.command), _values_in(self.model_dump())
        for name in self.params.keys() & _OWN_PLACEHOLDERS:
            raise InputError(f"rltrack fills in {{{name}}} itself. Use {_OWN_PLACEHOLDERS[name]}.")
        for name in used:
            if name not in known:
                hint = suggest(name.removeprefix("params."), known, most=0)
                setting = "env" if name == "env" else f"params.{name}"
                advice = f"Add --set {setting}=VALUE, or write {{{{{name}}}}} for the text itself."
                raise InputError(
                    f"The command has {{{name}}}, which has no value. {hint or advice}"
                )
        for key in dotted(self.params):
            if not any(key == name or key.startswith(f"{name}.") for name in used):
                raise InputError(f"params.{key} would do nothing: the command has no {{{key}}}.")
        if "steps" in used and not self.steps:
            raise InputError("steps should be greater than 0.")
        if len(self.seeds) > 1:
            self.check_takes("seed", "its seeds would all be the same run")

    def check_takes(self, placeholder: str, or_else: str) -> None:
        if placeholder not in placeholders(self.command):
            raise InputError(
                f"The command has no {{{placeholder}}}, so {or_else}. Pass it on to the script, as "
                f"in --{placeholder} {{{placeholder}}}."
            )

    def written_as(self, written: Any, kept: Secrets) -> Any:
        for index in secret_words(self.command):  # the script may print it without its name
            if not placeholders([word := self.command[index]]):
                remember(word.partition("=")[2] if word.startswith("-") else word)
        return super().written_as(written, kept)

    def _declared_secrets(self) -> Iterator[KeyPath]:
        for index in secret_words(self.command):
            names = placeholders([self.command[index]])
            yield from [("params", *name.split(".")) for name in names] or [("command", str(index))]
        for index, logger in enumerate(self.loggers):
            with suppress(InputError):
                yield from logger.secret_paths("logger", ("loggers", str(index)))


Config: TypeAlias = RunConfig | CommandConfig
"""What a run, a sweep's cell or a study's trial is given."""


def config_class(data: Mapping[str, Any]) -> type[Config]:
    """For a config that is still plain data."""
    return CommandConfig if "command" in data else RunConfig


def stored_config(data: Mapping[str, Any], kept: Secrets, pinned: Mapping[str, Any]) -> Config:
    return config_class(data).from_stored(data, kept, pinned)


def agent_in(data: Mapping[str, Any]) -> str:
    """What a config's data trains. A script stands in for an agent wherever runs are listed."""
    return script_name(data["command"]) if "command" in data else data["agent"]["name"]


def env_in(data: Mapping[str, Any]) -> str:
    """The env of a config's data. It is empty if a script's is not known."""
    if data["env"]["id"] or "command" not in data:
        return str(data["env"]["id"])
    return env_named(fill_placeholders(data["command"], _values_in(data)))


def headline(config: Config) -> str:
    """Such as `dqn on CartPole-v1`. A script need not name an env."""
    data = config.as_params()
    names = agent_in(data), env_in(data)
    return " on ".join(map(short_name, filter(None, names)))


def experiment_of(config: Config) -> str:
    return config.experiment or short_name(env_in(config.as_params())) or headline(config)


def _values_in(data: Mapping[str, Any], seed: int = 0, folder: Path = Path()) -> dict[str, Any]:
    """Of the placeholders."""
    env = {"env": data["env"]["id"]} if data["env"]["id"] else {}
    own = {"seed": seed, "steps": data["steps"], "dir": folder}
    return env | _at_every_depth(data["params"]) | own


def _at_every_depth(params: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    values = {f"{prefix}{key}": value for key, value in params.items()}
    for key, value in list(values.items()):
        values |= _at_every_depth(value, f"{key}.") if isinstance(value, dict) else {}
    return values
