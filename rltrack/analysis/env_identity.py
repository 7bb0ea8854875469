"""What makes two envs of one id different envs: their kwargs, their wrappers and their code."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, TypeAlias

from rltrack.analysis.differences import differing_keys
from rltrack.config.concealing import as_fingerprint
from rltrack.config.env_names import short_name
from rltrack.media.text import cell
from rltrack.redaction import REFERENCE

Settings: TypeAlias = Mapping[str, Any]

_KWARGS, _EVAL_KWARGS = "env.kwargs.", "eval.env_kwargs."


def settings_of(params: Mapping[str, Any]) -> Settings:
    """What a run's params say of its env, but for its id. Paths are left out, as folders move."""
    settings = {
        key.removeprefix(_KWARGS): value
        for key, value in params.items()
        if key.startswith(_KWARGS) and key != f"{_KWARGS}render_mode"
    }
    settings |= {  # its scores are from there
        f"eval.{key.removeprefix(_EVAL_KWARGS)}": value
        for key, value in params.items()
        if key.startswith(_EVAL_KWARGS)
    }
    if source := _source_of(str(params.get("env.id"))):
        settings["from"] = source
    if params.get("env.atari_preprocessing") is False:
        settings["atari_preprocessing"] = False
    wrappers = params.get("env.wrappers")
    settings |= _of_wrappers(wrappers if isinstance(wrappers, list) else [])
    names = (name for *_, name in REFERENCE.findall(str(settings)))
    return settings | {
        f"${n}": as_fingerprint(params[f"variables.{n}"])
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
