"""Finding the code that an untrusted config would run, beyond registered envs and plugins.

It is read from the stored data, since resolving a config already imports what it names. Keys may be
nested or dotted, in any letter case, and at any depth of a manifest or a record.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

from rltrack.config.ranges import parse_range
from rltrack.config.variables import ENV_ARGUMENTS
from rltrack.core.objects import FROM_PYTHON
from rltrack.core.references import BUILT_IN, MINARI
from rltrack.core.registry import registry
from rltrack.errors import InputError
from rltrack.escapes import printable
from rltrack.redaction import REFERENCE, STARS

_Path: TypeAlias = tuple[str | int, ...]

_COMPONENT = r"agent|agent\.encoder|buffer|noise|(loggers|callbacks)(\.[^.]+)?"
_FUNCTION = r"env|env\.id|env\.wrappers|eval|demos(\.source)?|tune\.(objective|envs|sampler|pruner)"
_NAME = re.compile(rf"(^|\.)(?P<key>(?P<component>{_COMPONENT})|{_FUNCTION})(\.name)?$")
_ARGUMENT = re.compile(r"(^|\.)(env\.kwargs|eval\.(test_)?env_kwargs)\.")
_OBJECT = re.compile(rf"{FROM_PYTHON}[\w.]+:\w+")
_WRITES_FILES = "RecordVideo"


def calls_in(data: Any) -> list[str]:
    """Describe each piece of such code in a line, such as `env: os:system(command='ls')`."""
    values = list(_values(data, ()))
    return list(dict.fromkeys(line for one in values for line in _calls(*one, values)))


def refuse(calls: Iterable[str], origin: str, remedy: str) -> None:
    if lines := "".join(f"\n  {call}" for call in dict.fromkeys(calls)):
        raise InputError(
            f"{origin}, and names more than registered envs and installed plugins:{lines}\n"
            f"Nothing was run. If you trust it, {remedy}."
        )


def _values(data: Any, path: _Path) -> Iterator[tuple[_Path, Any]]:
    """All that is no mapping: each list, and then its items."""
    if isinstance(data, dict):
        for key, inner in data.items():
            place = (*path, *(part.strip() for part in _text(key).split(".")))
            for encoded in _text(key).split(FROM_PYTHON)[1:]:  # a key may be an object too
                with suppress(ValueError):
                    yield from _values([json.JSONDecoder().raw_decode(encoded.strip())[0]], place)
            yield from _values(inner, place)
        return
    if isinstance(data, bytes):  # which validation takes for text
        data = _text(data)
    if isinstance(data, str) and "space" in _key(path).split("."):
        with suppress(InputError):
            data = parse_range(data).examples()
    yield path, data
    for index, item in enumerate(data) if isinstance(data, list | tuple | set) else ():
        yield from _values(item, (*path, index))


def _calls(path: _Path, text: Any, values: list[tuple[_Path, Any]]) -> Iterator[str]:
    key = _key(path)
    is_argument = bool(_ARGUMENT.search(key))
    if _key(path[-1:]) == "command" and not is_argument:
        words = text if isinstance(text, list | tuple | set) else [text]
        yield _line("command", f"runs {' '.join(map(str, words))}")
    if not isinstance(text, str):
        return
    name = None if is_argument else _NAME.search(key)
    if name and not _is_registered(text, name):
        yield _line(name["key"].removesuffix(".id"), f"{text}({_arguments(path, values)})")
    elif _OBJECT.search(text) or _could_spell_an_object(text):
        yield _line(_short(key), f"is given {text.removeprefix(FROM_PYTHON)}")
    elif variables := [m[3] for m in REFERENCE.finditer(text) if m[2].lower() == "env"]:
        yield _line(_short(key), f"reads your variable {', '.join(variables)}")
    elif not is_argument and key.endswith("env.python"):
        yield _line("env.python", f"starts {text}")
    elif not is_argument and key.endswith("import_paths"):
        yield _line("env.import_paths", f"imports from {text}")


def _is_registered(name: str, place: re.Match[str]) -> bool:
    if place["key"] == "tune.objective":
        name = re.sub("(?i)^m(in|ax):", "", name)
    if place["key"].startswith("demos"):
        name = name.removeprefix(MINARI)
    if place["component"] and name in (entry.reference for entry in registry().entries):
        return True
    is_plain = ":" not in name and STARS not in name and name != _WRITES_FILES
    return is_plain or bool(re.fullmatch(rf"{BUILT_IN}[a-z0-9_]+", name))


def _could_spell_an_object(text: str) -> bool:
    """Once its references are filled in."""
    is_spliced = "${secret:" in "".join(text.lower().split()) and not REFERENCE.fullmatch(text)
    return is_spliced and bool(re.fullmatch(r"[\w.@:]*", REFERENCE.sub("", text)))


def _arguments(path: _Path, values: list[tuple[_Path, Any]]) -> str:
    """Of what is named at `path`."""
    owners = [path[:-1]] if _key(path[-1:]) == "name" else []
    if _key(path[-2:]) == "env.id":
        owners = [(*path[:-2], *keys) for keys in ENV_ARGUMENTS]
    found = (
        (place[len(owner) :], value)
        for owner in owners
        for place, value in values
        if place != path and _key(place[: len(owner)], indices=True) == _key(owner, indices=True)
    )
    shown = {
        f"{'.'.join(map(str, keys))}={value!r}"
        for keys, value in found
        if keys and all(isinstance(one, str) for one in keys)
    }
    return ", ".join(sorted(shown))


def _key(path: _Path, *, indices: bool = False) -> str:
    return ".".join(str(one) for one in path if indices or isinstance(one, str)).lower()


def _short(key: str) -> str:
    """Without the way to the config in a manifest or a record."""
    return re.sub(r"^((info|params|cells|config|definition|base|pinned)\.)+", "", key)


def _line(key: str, what: str) -> str:
    return printable(" ".join(f"{key}: {what}".splitlines()))


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
