"""From settings to a run's config. Later wins: defaults, preset, file, flags, trial."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

from pydantic import SecretStr
from pydantic_core import PydanticSerializationError

from rltrack.config.command import CommandConfig
from rltrack.config.command_words import split_command
from rltrack.config.env_names import canonical_name, extend_import_path, folders_of
from rltrack.config.presets import Preset, find_preset, without_clashes
from rltrack.config.python_objects import modules_named
from rltrack.config.schema import Component, EnvConfig, RunConfig, path_of
from rltrack.config.settings import (
    ENCODER_NAME,
    Setting,
    callback_key,
    for_last_encoder,
    latest,
    merge,
    secrets_of,
)
from rltrack.config.validation import validate
from rltrack.core.options import takes_encoder
from rltrack.core.references import is_reference
from rltrack.core.registry import ComponentKind, load_component, registry
from rltrack.errors import InputError, suggest

_Config = TypeVar("_Config", RunConfig, CommandConfig)

_OWN_KEYS = ("name", "slurm", "tune")  # beside a run's config, not in it


def with_preset(settings: Sequence[Setting]) -> list[Setting]:
    """The settings, after those of the preset for their agent and env."""
    preset, demos = preset_for(settings), latest(settings, "demos", "source")
    before = preset.settings(has_demos=bool(demos and demos.value)) if preset else []
    if preset and preset.fallback:
        before = without_clashes(before, settings, _chosen(settings, "agent")[1].Config)
    elif preset and not preset.measured:
        _say_unmeasured(_chosen(settings, "agent")[0], _env(settings))
    return [*before, *settings]


@cache  # once, though a sweep resolves each of its cells
def _say_unmeasured(agent: str, env: str) -> None:
    logging.getLogger("rltrack").warning(
        "The preset for %s on %s has not been measured. `rltrack tune` may find better settings.",
        agent,
        env,
    )


def preset_for(settings: Sequence[Setting]) -> Preset | None:
    _extend_import_path(settings)
    (agent, _), env = _chosen(settings, "agent"), _env(settings)
    choice = latest(settings, "preset")
    if not choice or (name := str(choice.value).lower()) == "auto":
        return find_preset(agent, env)
    if name == "none":
        return None
    if not registry().has("agent", name):
        agents = (entry.name for entry in registry().entries if entry.kind == "agent")
        hint = suggest(name, ["auto", "none", *agents])
        raise choice.error(f"preset should be auto, none or an agent's name, not {name!r}. {hint}")
    return find_preset(name, env)


def resolve(settings: Sequence[Setting]) -> RunConfig:
    """Validate the settings, and fill in every default."""
    _extend_import_path(settings)
    if takes_encoder(_chosen(settings, "agent")[1].Config):
        settings = for_last_encoder(settings)
    data = merge(setting for setting in settings if setting.path[0] not in _OWN_KEYS)
    for kind, (name, component) in components(settings).items():
        # A preset's option is for the preset's component; another takes it only if it has it too.
        own = [
            setting
            for setting in settings
            if setting.path[0] == kind
            and (setting.layer != "preset" or setting.path[1] in component.Config.model_fields)
        ]
        data[kind] = _with_defaults(name, component, merge(own).get(kind, {}), own, kind)
    if encoder := Component(**data["agent"]).chosen_encoder():
        name, component = _load("encoder", encoder.name, latest(settings, *ENCODER_NAME))
        given = encoder.model_dump()
        data["agent"]["encoder"] = _with_defaults(name, component, given, settings, "encoder")
    data["callbacks"] = [
        _with_defaults(name, component, data["callbacks"][key], settings, "callback", key)
        for key, (name, component) in callbacks(settings).items()
    ]
    data["env"]["id"] = _env(settings)
    data["env"].setdefault("atari_fire", True)  # only for a new run: a stored one keeps its own
    config = validate(RunConfig, data, settings)
    written = merge(settings, as_written=True)
    written["callbacks"] = [written["callbacks"][key] for key in callbacks(settings)]
    config = config.model_copy(update={"env": _with_import_paths(config.env, settings)})
    return _completed(config, written, settings)


def is_command(settings: Sequence[Setting]) -> bool:
    return latest(settings, "command") is not None


def resolve_command(settings: Sequence[Setting]) -> CommandConfig:
    """As `resolve`, for a script."""
    for one in settings:
        if one.path[0] in RunConfig.model_fields.keys() - CommandConfig.model_fields.keys():
            raise one.error(
                f"{one.path[0]} is for rltrack's own agents, and this runs a command. A script "
                "gets its values from placeholders, such as {lr} from params.lr."
            )
    given = latest(settings, "command")
    assert given
    try:  # before its references are filled in, so that each stays within its word
        settings = [*settings, replace(given, written=split_command(given.written))]
    except InputError as error:
        raise given.error(error) from None
    data = merge(setting for setting in settings if setting.path[0] not in _OWN_KEYS)
    config = validate(CommandConfig, data, settings).with_defaults()
    config.check_placeholders()
    return _completed(config, merge(settings, as_written=True), settings)


def _completed(config: _Config, written: dict[str, Any], settings: Sequence[Setting]) -> _Config:
    """With its references, and with the last logger of each name."""
    loggers = [_logger(logger, settings) for logger in config.loggers]
    last = {logger.name: index for index, logger in enumerate(loggers)}.values()
    if "loggers" in written:
        written["loggers"] = [written["loggers"][index] for index in last]
    config = config.model_copy(update={"loggers": [loggers[index] for index in last]})
    return config.written_as(written, secrets_of(settings))


def components(settings: Sequence[Setting]) -> dict[ComponentKind, tuple[str, Any]]:
    """The name and class of the agent, the buffer and the noise."""
    name, agent = _chosen(settings, "agent")
    return {
        "agent": (name, agent),
        "buffer": _chosen(settings, "buffer", "rollout" if agent.is_on_policy() else "uniform"),
        "noise": _chosen(settings, "noise", agent.default_noise),
    }


def callbacks(settings: Sequence[Setting]) -> dict[str, tuple[str, Any]]:
    """The name and class of each callback, by its key, in the order that they were named."""
    standing: list[Setting] = []
    for setting in settings:
        if setting.path[0] == "callbacks":
            standing = [*standing, setting] if setting.path[1:] else []
    named = {one.path[1]: one for one in standing if one.path[2:] == ("name",)}
    for setting in standing:
        if not setting.path[2:]:
            raise setting.error(
                f"There is no key {setting.key}. Give a list, as in callbacks=[rnd], or an option, "
                "as in callbacks.rnd.lr=1e-3."
            )
        if (key := setting.path[1]) not in named:
            advice = f"{suggest(key, named)} To add one, use --callback or the list `callbacks`."
            raise setting.error(f"This config has no callback {key}. {advice.strip()}")
        if setting is named[key] and callback_key(str(setting.value)) != key:
            raise setting.error(f"{setting.key} cannot be changed. Set the list `callbacks`.")
    return {key: _load("callback", str(one.value).strip(), one) for key, one in named.items()}


def _chosen(
    settings: Sequence[Setting], kind: ComponentKind, default: str | None = None
) -> tuple[str, Any]:
    setting = latest(settings, kind, "name")
    if setting is None or setting.path != (kind, "name"):
        if default is None:
            raise _missing(kind, "dqn", settings)
        return default, load_component(kind, default)
    return _load(kind, "none" if setting.value is None else str(setting.value), setting)


def _load(kind: ComponentKind, name: str, setting: Setting | None) -> tuple[str, Any]:
    try:
        return name if is_reference(name) else name.lower(), load_component(kind, name)
    except InputError as error:
        raise (setting.error(error) if setting else error) from error.__cause__


def _env(settings: Sequence[Setting]) -> str:
    setting = latest(settings, "env", "id")
    if setting is None or setting.path != ("env", "id"):
        raise _missing("env", "CartPole-v1", settings)
    try:
        return canonical_name(str(setting.value))
    except InputError as error:
        raise setting.error(error) from error.__cause__


def _extend_import_path(settings: Sequence[Setting]) -> None:
    if (known := latest(settings, "env", "import_paths")) and isinstance(known.value, list):
        extend_import_path(map(str, known.value))


def _with_import_paths(env: EnvConfig, settings: Sequence[Setting]) -> EnvConfig:
    """So that a component's module, like the env's, is found again from any folder."""
    modules = (module for one in settings for module in modules_named(one.written, one.path))
    folders = dict.fromkeys([*env.import_paths, *folders_of(modules)])
    return env.model_copy(update={"import_paths": list(folders)})


def _missing(key: str, example: str, settings: Sequence[Setting]) -> InputError:
    known = {*RunConfig.model_fields, *_OWN_KEYS}
    strays = "".join(
        f" There is no key {stray.path[0]} ({stray.origin})."
        for stray in [setting for setting in settings if setting.path[0] not in known][:1]
    )
    return InputError(f"No {key} is named. Add a line such as `{key}: {example}`.{strays}")


def _logger(logger: Component, settings: Sequence[Setting]) -> Component:
    name, component = _load("logger", logger.name, latest(settings, "loggers"))
    return Component(**_with_defaults(name, component, logger.model_dump(), settings, "logger"))


def _with_defaults(
    name: str,
    component: Any,
    given: dict[str, Any],
    settings: Sequence[Setting],
    kind: ComponentKind,
    *key: str,
) -> dict[str, Any]:
    options = {option: value for option, value in given.items() if option != "name"}
    Component(name=name, **options).secret_paths(kind)
    validated = validate(component.Config, options, settings, (*path_of(kind), *key))
    hidden = {key: one.get_secret_value() for key, one in validated if isinstance(one, SecretStr)}
    try:
        return {"name": name, **validated.model_dump(mode="json"), **hidden}
    except PydanticSerializationError as error:
        raise InputError(
            f"The options of the {kind} {name} should be plain values, which can be stored "
            f"({error}). Put other objects in its class."
        ) from None
