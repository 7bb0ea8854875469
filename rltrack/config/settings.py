"""Settings: single values that remember where they came from, so errors can point there."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from rltrack.config.yaml_io import KeyPath, parse_yaml, read_yaml
from rltrack.errors import InputError
from rltrack.plugin.references import anchor

Layer: TypeAlias = Literal["preset", "file", "flag", "keyword", "trial"]

SPACE = ("tune", "space")
_SHORTHANDS: dict[KeyPath, str] = {
    ("env",): "id",
    ("agent",): "name",
    ("buffer",): "name",
    ("noise",): "name",
}
_LEAVES = {("loggers",), *((*path, key) for path, key in _SHORTHANDS.items())}


@dataclass(frozen=True)
class Setting:
    path: KeyPath
    value: Any
    origin: str
    layer: Layer

    @property
    def key(self) -> str:
        return ".".join(self.path)

    def error(self, problem: object) -> InputError:
        return InputError(f"{self.origin}: {problem}" if self.origin else str(problem))


def from_arguments(arguments: Sequence[str]) -> list[Setting]:
    """From `AGENT ENV` or `FILE`."""
    match arguments:
        case [agent, env]:
            return from_values({"agent": agent, "env": env}, "")
        case [file] if Path(file).suffix or Path(file).exists():
            return from_file(Path(file))
    raise InputError("Give an agent and an env, such as `dqn CartPole-v1`, or one YAML file.")


def from_file(path: Path) -> list[Setting]:
    document = read_yaml(path)
    if not isinstance(document.data, dict):
        raise InputError(f"{path} should hold keys and values, such as `agent: dqn`.")

    def origin(keys: KeyPath) -> str:
        return f"{path}, line {document.lines[keys]}" if keys in document.lines else str(path)

    settings = list(_flatten((), document.data, origin, "file", path.parent))
    seen: dict[KeyPath, Setting] = {}
    for setting in settings:
        if seen.setdefault(setting.path, setting) is not setting:
            raise setting.error(f"{setting.key} is already set in {seen[setting.path].origin}.")
    return settings


def from_values(values: Mapping[str, Any], origin: str, layer: Layer = "flag") -> list[Setting]:
    """From a mapping, whose keys may be nested or dotted."""
    return list(_flatten((), values, lambda _: origin, layer, Path.cwd()))


def from_assignment(text: str, flag: str) -> list[Setting]:
    """From `--set KEY=VALUE` or `--space KEY=RANGE`."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value):
        example = "'agent.lr=log(1e-4, 1e-2)'" if flag == "--space" else "agent.lr=1e-3"
        raise InputError(f"{flag} {text}: should be like {flag} {example}.")
    origin = f"{flag} {text}"
    if flag == "--space":
        return from_values({f"tune.space.{key}": value}, origin)
    return from_values({key: parse_yaml(value, origin).data}, origin)


def latest(settings: Iterable[Setting], *path: str) -> Setting | None:
    """The setting that decides `path`, or else the last one inside it or around it."""
    related = [s for s in settings if s.path[: len(path)] == path[: len(s.path)]]
    exact = [setting for setting in related if setting.path == path]
    return (exact or related)[-1] if related else None


def merge(settings: Iterable[Setting]) -> dict[str, Any]:
    """Nested mappings, in which later settings win."""
    tree: dict[str, Any] = {}
    for setting in settings:
        branch = tree
        for key in setting.path[:-1]:
            if not isinstance(branch.get(key), dict):
                branch[key] = {}
            branch = branch[key]
        if setting.value != {} or not isinstance(branch.get(setting.path[-1]), dict):
            branch[setting.path[-1]] = {} if setting.value == {} else setting.value
    return tree


def dotted(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        is_branch = isinstance(value, dict) and value
        flat |= dotted(value, f"{prefix}{key}.") if is_branch else {f"{prefix}{key}": value}
    return flat


def _flatten(
    keys: KeyPath, value: Any, origin: Callable[[KeyPath], str], layer: Layer, folder: Path
) -> Iterator[Setting]:
    if isinstance(value, Mapping) and (value or not keys):
        for key, inner in value.items():
            yield from _flatten((*keys, str(key)), inner, origin, layer, folder)
        return
    path = _normalize(keys)
    if any(path[:end] in _LEAVES for end in range(len(path))):
        raise Setting(path, value, origin(keys), layer).error(f"There is no key {'.'.join(path)}.")
    if path in _SHORTHANDS and value == {}:
        return
    if path in _SHORTHANDS:
        path = (*path, _SHORTHANDS[path])
    if path in (("loggers",), ("env", "wrappers")):
        items = value if isinstance(value, list | tuple) else [value]
        value = [
            _anchored(item if isinstance(item, dict) else {"name": item}, folder) for item in items
        ]
    elif _SHORTHANDS.get(path[:-1]) == path[-1] and isinstance(value, str):
        value = anchor(value.strip(), folder)
    yield Setting(path, value, origin(keys), layer)


def _normalize(keys: KeyPath) -> KeyPath:
    """Split dotted keys and fold their case, except in the env's own arguments."""
    parts = [part.strip() for part in ".".join(keys).split(".")]
    folded = [part.lower() for part in parts]
    if tuple(folded[:2]) == SPACE and len(parts) > 2:
        inner = _normalize(tuple(parts[2:]))
        return (*SPACE, ".".join((*inner, _SHORTHANDS[inner]) if inner in _SHORTHANDS else inner))
    return (*folded[:2], *parts[2:]) if folded[:2] == ["env", "kwargs"] else tuple(folded)


def _anchored(item: dict[str, Any], folder: Path) -> dict[str, Any]:
    name = item.get("name")
    return {**item, "name": anchor(name, folder)} if isinstance(name, str) else item
