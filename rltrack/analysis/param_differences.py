"""The params in which runs differ, and what makes two envs of one id different envs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, TypeAlias, TypeVar

from rltrack.config.env_names import short_name
from rltrack.config.secrets import variable_checksum
from rltrack.redaction import REFERENCE
from rltrack.storage.migrations import migrate_checksum
from rltrack.text import cell

Key = TypeVar("Key")

_BOOKKEEPING = (
    *("seeds", "loggers", "log_code", "experiment", "preset", "env.import_paths"),
    *("video.", "checkpoint.", "import."),
)


def differing_keys(mappings: Sequence[Mapping[str, Any]]) -> list[str]:
    """Those that all have come first, then those that some lack."""
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    shared = [key for key in keys if all(key in mapping for mapping in mappings)]
    unequal = [key for key in shared if any(one[key] != mappings[0][key] for one in mappings)]
    return [*unequal, *(key for key in keys if key not in shared)]


def differing_params(params: Mapping[Key, Mapping[str, Any]]) -> dict[str, dict[Key, Any]]:
    """From each one's params, each one's value by param. One that lacks a param has no value.

    Monitor files say nothing of how they were trained, which is no difference.
    """
    telling = {
        name: {key: value for key, value in own.items() if not key.startswith(_BOOKKEEPING)}
        for name, own in params.items()
    }
    telling = {name: own for name, own in telling.items() if own.keys() - {"env.id"}}
    table = {
        key: {name: own[key] for name, own in telling.items() if key in own}
        for key in differing_keys(list(telling.values()))
    }
    return {
        key: values
        for key, values in table.items()
        if any(value not in ({}, [], None) for value in values.values())
    }


def what_sets_apart(params: Mapping[Key, Mapping[str, Any]]) -> dict[Key, list[str]]:
    """For each, words such as `agent.lr=0.01`, which tell it from the others of its agent."""
    by_agent: dict[Any, dict[Key, Mapping[str, Any]]] = {}
    for name, own in params.items():
        by_agent.setdefault(own.get("agent.name"), {})[name] = own
    words = {}
    for alike in by_agent.values():
        differences = differing_params(alike)
        # A buffer's name says enough: its own options would only lengthen the words.
        shared = [key for key, values in differences.items() if len(values) == len(alike)]
        for name, own in alike.items():
            words[name] = [f"{key}={cell(own[key])}" for key in shared or differences if key in own]
    return words


Settings: TypeAlias = Mapping[str, Any]

_KWARGS = "env.kwargs."
_VALIDATION, _TEST_SET = {"eval.env_kwargs.": "eval."}, {"eval.test_env_kwargs.": "test."}


def settings_of(params: Mapping[str, Any], *, on_test_set: bool = False) -> Settings:
    """What a run's params say of its env, but for its id. Paths are left out, as folders move."""
    settings = {
        key.removeprefix(_KWARGS): value
        for key, value in params.items()
        if key.startswith(_KWARGS) and key != f"{_KWARGS}render_mode"
    }
    settings |= {  # its scores are from there
        short + key.removeprefix(prefix): value
        for prefix, short in (_VALIDATION | _TEST_SET if on_test_set else _VALIDATION).items()
        for key, value in params.items()
        if key.startswith(prefix)
    }
    if source := _source_of(str(params.get("env.id"))):
        settings["from"] = source
    if params.get("env.atari_preprocessing") is False:
        settings["atari_preprocessing"] = False
    wrappers = params.get("env.wrappers")
    settings |= _of_wrappers(wrappers if isinstance(wrappers, list) else [])
    names = (name for *_, name in REFERENCE.findall(str(settings)))
    return settings | {
        f"${n}": migrate_checksum(params[f"variables.{n}"], variable_checksum)
        for n in names
        if f"variables.{n}" in params
    }


def complete(partial: Settings, known: Sequence[Settings]) -> Settings:
    """The only one of `known` that agrees with all that `partial` says; else `partial` itself."""
    fitting = [one for one in known if all(item in one.items() for item in partial.items())]
    return fitting[0] if fitting and all(one == fitting[0] for one in fitting) else partial


def name_env(env_id: str, own: Settings, everyones: Sequence[Settings]) -> str:
    """The id, with whatever sets this env apart from the others of that id."""
    spelling = next(one for one in everyones if one == own)  # 1 and 1.0 get one name
    keys = [key for key in differing_keys(everyones) if key in own and _tells(key, everyones)]
    apart = [f"{key}={_show(spelling[key])}" for key in keys]
    return cell(f"{env_id} ({', '.join(apart)})") if apart else env_id


def _source_of(reference: str) -> str | None:
    """The name of its file or module, or the fingerprint of an object from Python."""
    source, _, name = reference.rpartition(":")
    if source and source != "unity" and name.isidentifier():
        return PurePath(source).name.removesuffix(".py").rpartition(".")[2]
    return None


def _tells(key: str, everyones: Sequence[Settings]) -> bool:
    """Where a wrapper comes from is worth saying only beside a namesake from elsewhere."""
    wrapper = key.removesuffix(".from").partition("#")[0]
    users = [one for one in everyones if wrapper in str(one.get("wrappers")).split("+")]
    return not (key.endswith(".from") and users) or key in differing_keys(users)


def _of_wrappers(wrappers: Sequence[Any]) -> dict[str, Any]:
    names, uses = [], Counter[str]()
    arguments: dict[str, Any] = {}
    for wrapper in wrappers:
        own = dict(wrapper) if isinstance(wrapper, dict) else {"name": wrapper}
        reference = str(own.pop("name", ""))
        names.append(name := short_name(reference))
        if not reference.startswith("gymnasium.") and (source := _source_of(reference)):
            own["from"] = source
        uses[name] += 1
        prefix = name if uses[name] == 1 else f"{name}#{uses[name]}"
        arguments |= {f"{prefix}.{key}": value for key, value in own.items()}
    return {"wrappers": "+".join(names), **arguments} if names else {}


def _show(value: Any) -> str:
    """In full, or two envs could share a name."""
    is_word = isinstance(value, str) and value.isprintable() and value[:1].isalpha()
    return value if is_word else repr(value)
