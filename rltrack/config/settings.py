"""Settings: single values that remember where they came from, so errors can point there."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeAlias

from rltrack.config.python_objects import as_text, is_argument
from rltrack.config.trust import calls_in, refuse
from rltrack.config.typed_values import key_among, readable_key
from rltrack.config.variables import (
    ENV_ARGUMENTS,
    Secrets,
    fill,
    has_reference,
    read_secrets,
    remember_secrets,
    spread,
)
from rltrack.config.yaml_io import KeyPath, parse_yaml, read_yaml
from rltrack.core.references import anchor, is_untrusted
from rltrack.errors import InputError
from rltrack.redaction import redact_arguments

Layer: TypeAlias = Literal["preset", "file", "flag", "keyword", "trial"]

SPACE = ("tune", "space")
ENCODER = ("agent", "encoder")
ENCODER_NAME = (*ENCODER, "name")
_SHORTHANDS: dict[KeyPath, str] = {
    ("env",): "id",
    ("agent",): "name",
    ("buffer",): "name",
    ("noise",): "name",
    ("demos",): "source",
}
_LEAVES = {("loggers",), *((*path, key) for path, key in _SHORTHANDS.items())}


@dataclass(frozen=True)
class Setting:
    path: KeyPath
    written: Any = field(repr=False)
    """As it was given, perhaps with references such as `${env:NAME}`."""
    origin: str
    layer: Layer
    folder: Path = field(default_factory=Path.cwd)
    """Where a relative path begins."""
    secrets: Secrets = field(default_factory=dict, repr=False)
    """Of the run that it comes from."""

    @cached_property
    def value(self) -> Any:
        """Resolve the value lazily, so that an overridden setting needs no variable."""
        try:
            value = fill(self.written, self.path, self.secrets)
        except InputError as error:
            raise self.error(error) from None
        is_name = _SHORTHANDS.get(self.path[:-1]) == self.path[-1] or self.path == ENCODER_NAME
        return anchor(value.strip(), self.folder) if is_name and isinstance(value, str) else value

    @property
    def key(self) -> str:
        return ".".join(self.path)

    def error(self, problem: object) -> InputError:
        return InputError(f"{self.origin}: {problem}" if self.origin else str(problem))


def from_arguments(arguments: Sequence[Any], *, trust: bool = False) -> list[Setting]:
    """From `AGENT ENV` or `FILE`."""
    match arguments:
        case [agent, env]:
            return from_values({"agent": agent, "env": env}, "")
        case [str() | Path() as file] if Path(file).suffix or Path(file).exists():
            return from_file(Path(file), trust=trust)
    raise InputError("Give an agent and an env, such as `dqn CartPole-v1`, or one YAML file.")


def from_file(path: Path, *, trust: bool = False) -> list[Setting]:
    document = read_yaml(path)
    if not trust and is_untrusted(path):
        remedy = "add --trust to `train`, or import the archive with --trust"
        refuse(calls_in(document.data), f"{path} came in an archive", remedy)
    if not isinstance(document.data, dict):
        raise InputError(f"{path} should hold keys and values, such as `agent: dqn`.")

    def origin(keys: KeyPath) -> str:
        line = document.lines.get(tuple(map(readable_key, keys)))
        return f"{path}, line {line}" if line else str(path)

    data = as_text(document.data)
    settings = list(_flatten((), data, origin, "file", path.parent, read_secrets(path)))
    seen: dict[KeyPath, Setting] = {}
    for setting in settings:
        if seen.setdefault(setting.path, setting) is not setting:
            raise setting.error(f"{setting.key} is already set in {seen[setting.path].origin}.")
    return settings


def from_values(
    values: Mapping[str, Any], origin: str, layer: Layer = "flag", secrets: Secrets | None = None
) -> list[Setting]:
    """From a mapping, whose keys may be nested or dotted, and whose values may be objects."""
    return list(_flatten((), as_text(values), lambda _: origin, layer, Path.cwd(), secrets or {}))


def from_assignment(text: str, flag: str) -> list[Setting]:
    """From `--set KEY=VALUE` or `--space KEY=RANGE`."""
    key, equals, value = (part.strip() for part in text.partition("="))
    origin = f"{flag} {redact_arguments([text])[0]}"
    if not (key and equals and value):
        example = "'agent.lr=log(1e-4, 1e-2)'" if flag == "--space" else "agent.lr=1e-3"
        raise InputError(f"{origin}: should be like {flag} {example}.")
    if flag == "--space":
        return from_values({f"tune.space.{key}": value}, origin)
    return from_values({key: parse_yaml(value, origin).data}, origin)


def latest(settings: Iterable[Setting], *path: str) -> Setting | None:
    """The setting that decides `path`, or else the last one inside it or around it."""
    related = [s for s in settings if s.path[: len(path)] == path[: len(s.path)]]
    exact = [setting for setting in related if setting.path == path]
    return (exact or related)[-1] if related else None


def merge(settings: Iterable[Setting], *, as_written: bool = False) -> dict[str, Any]:
    """Nested mappings, in which later settings win."""
    tree: dict[str, Any] = {}
    for setting in settings:
        branch = tree
        for part in setting.path[:-1]:
            key = key_among(branch, part)
            if not isinstance(branch.get(key), dict):
                branch[key] = {}
            branch = branch[key]
        last = key_among(branch, setting.path[-1])
        if setting.written != {} or not isinstance(branch.get(last), dict):
            branch[last] = {} if setting.written == {} else setting

    def read(node: Setting | dict[str, Any]) -> Any:
        if isinstance(node, dict):
            return {key: read(inner) for key, inner in node.items()}
        return node.written if as_written else node.value

    return read(tree)


def secrets_of(settings: Iterable[Setting]) -> Secrets:
    """Return the values of the settings' `${secret:KEY}` references."""
    return next((setting.secrets for setting in settings if setting.secrets), {})


def callback_key(name: str) -> str:
    """Return a callback's name in dotted keys: `curriculum` for `./mine.py:Curriculum`."""
    return re.split("[:.]", name.strip())[-1].lower()


def dotted(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for stored, value in tree.items():
        key = readable_key(stored)
        if f"{prefix}{key}" == "callbacks" and value and isinstance(value, list):
            value = {callback_key(callback["name"]): callback for callback in value}
        is_branch = isinstance(value, dict) and value
        flat |= dotted(value, f"{prefix}{key}.") if is_branch else {f"{prefix}{key}": value}
    return flat


def _flatten(
    keys: KeyPath,
    value: Any,
    origin: Callable[[KeyPath], str],
    layer: Layer,
    folder: Path,
    secrets: Secrets,
) -> Iterator[Setting]:
    if isinstance(value, Mapping) and (value or not keys):
        # A list of callbacks starts afresh, so it goes before any dotted key that changes it.
        for key in sorted(value, key=lambda key: (*keys, key) != ("callbacks",)):
            yield from _flatten((*keys, str(key)), value[key], origin, layer, folder, secrets)
        return
    path = _normalize(keys)
    if any(path[:end] in _LEAVES for end in range(len(path))):
        raise Setting(path, value, origin(keys), layer).error(f"There is no key {'.'.join(path)}.")
    if path in _SHORTHANDS and value == {}:
        return
    if path in _SHORTHANDS:
        path = (*path, _SHORTHANDS[path])
    if path in (("loggers",), ("callbacks",), ("env", "wrappers")):
        if has_reference(value):  # a list is taken apart here, so it cannot stay one reference
            value = spread(value, path, secrets)
        items = value if isinstance(value, list | tuple) else [value]
        value = [_named(item, path, folder) for item in items]
    remember_secrets(value, path)
    setting = Setting(path, value, origin(keys), layer, folder, secrets)
    yield from _by_callback(setting) if path == ("callbacks",) else [setting]


def _by_callback(listing: Setting) -> Iterator[Setting]:
    """An empty list, then `callbacks.KEY.OPTION` for each option, which can be set again singly."""
    yield replace(listing, written=[])
    keys = set()
    for callback in listing.written:
        if not isinstance(callback.get("name"), str):
            raise listing.error("Each callback needs a name, as in [rnd, {name: early_stop}].")
        if (key := callback_key(callback["name"])) in keys:
            raise listing.error(f"There are two callbacks called {key}. Keep one, or rename one.")
        keys.add(key)
        for option, value in callback.items():
            yield replace(listing, path=("callbacks", key, str(option).lower()), written=value)


def _normalize(keys: KeyPath) -> KeyPath:
    """Split dotted keys and fold their case, except in the env's own arguments and info."""
    if len(keys) > 1 and is_argument(".".join(keys[:-1])):  # a key in the user's data, as "BRK.B"
        return (*_normalize(keys[:-1]), keys[-1])
    parts = [part.strip() for part in ".".join(keys).split(".")]
    folded = [part.lower() for part in parts]
    if tuple(folded[:2]) == SPACE and len(parts) > 2:
        inner = _normalize(tuple(parts[2:]))
        return (*SPACE, ".".join((*inner, _SHORTHANDS[inner]) if inner in _SHORTHANDS else inner))
    is_the_envs_own = tuple(folded[:2]) in (*ENV_ARGUMENTS, ("env", "info"))
    return (*folded[:2], *parts[2:]) if is_the_envs_own else tuple(folded)


def _named(given: Any, path: KeyPath, folder: Path) -> dict[str, Any]:
    item = given if isinstance(given, dict) else {"name": given}
    name = fill(item.get("name"), path, {})
    return {**item, "name": anchor(name, folder)} if isinstance(name, str) else item


def for_last_encoder(settings: Sequence[Setting]) -> list[Setting]:
    """Spell out `agent.encoder.name`, and drop the options of an encoder that was replaced.

    So a flag or a trial can choose another encoder than a file, which has all the options of its
    own. `_flatten` cannot do this: to an agent from a plugin, `encoder` may mean something else.
    """
    kept: list[Setting] = []
    for given in settings:
        is_name = given.path == ENCODER and given.written not in (None, {})
        setting = replace(given, path=ENCODER_NAME) if is_name else given
        if setting.path == ENCODER_NAME:
            names = [one for one in kept if one.path == ENCODER_NAME]
            outdone = {one.layer for one in names if _name(one) != _name(setting)} - {setting.layer}
            kept = [one for one in kept if not (one.path[:2] == ENCODER and one.layer in outdone)]
        kept.append(setting)
    return kept


def _name(setting: Setting) -> str:
    """As it is written, since one that is overridden needs no variable."""
    return anchor(str(setting.written).strip(), setting.folder).lower()
