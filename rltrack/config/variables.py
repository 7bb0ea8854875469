"""Filling in `${env:NAME}` and `${secret:KEY}`, and the file in which a run keeps its secrets."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import quote, unquote

from rltrack.config.yaml_io import KeyPath
from rltrack.core.references import is_from_archive
from rltrack.errors import InputError
from rltrack.redaction import (
    REFERENCE,
    STARS,
    is_secret_name,
    remember,
    remember_variable,
    secrets_in_urls,
)
from rltrack.storage.files import write_atomically
from rltrack.storage.manifest import MANIFEST, Manifest
from rltrack.storage.migrations import is_starred, secrets_in_manifest

Secrets: TypeAlias = Mapping[str, Any]

_UNCLOSED = re.compile(r"(?<!\$)\$\{\s*env\s*:[^}]*(\$\{|$)", re.IGNORECASE)
_BEARER = re.compile(r"(authorization:\s*)?bearer\s+\S{8,}$", re.IGNORECASE)
_RANDOM = re.compile(r"(?=[a-z]*\d)[a-z\d]{16}|[\da-f]{8}(-[\da-f]{4}){3}-", re.IGNORECASE)
_CHOICE = re.compile(r"\s*choice\s*\(", re.IGNORECASE)
ENV_ARGUMENTS = (("env", "kwargs"), ("eval", "env_kwargs"), ("eval", "test_env_kwargs"))
_PASSED_ON = re.compile(
    r"(agent|buffer|noise)\.(?!(encoder\.)?name$)|loggers|callbacks|slurm|command|params"
    r"|env\.(kwargs|wrappers|python)|eval\.(test_)?env_kwargs"
    r"|tune\.(storage|scheduler)|sweep\.scheduler"
)


def is_pinned(path: KeyPath) -> bool:
    """Whether a run keeps the value that it began with, as for `steps`, `seeds` or `env.id`.

    Results are computed from these. What is only passed on is read anew each time, and never kept.
    """
    return not _PASSED_ON.match(".".join(path))


def leaves(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(value, dict | list | tuple):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, (*path, str(key)))
    else:
        yield path, value


def map_leaves(change: Callable[[KeyPath, Any], Any], value: Any, path: KeyPath = ()) -> Any:
    if isinstance(value, dict):
        return {key: map_leaves(change, one, (*path, str(key))) for key, one in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_leaves(change, one, (*path, str(i))) for i, one in enumerate(value))
    return change(path, value)


def has_reference(value: Any) -> bool:
    return isinstance(value, str) and bool(REFERENCE.search(value))


def is_choice(path: KeyPath, value: Any) -> bool:
    """Whether it is a study's choice among references, which each trial fills in for itself."""
    return path[:2] == ("tune", "space") and isinstance(value, str) and bool(_CHOICE.match(value))


def is_secret(path: KeyPath, value: Any) -> bool:
    """Whether its key's name marks it as a secret. A flag or a small number is never one."""
    could_be = value != "" if isinstance(value, str) else type(value) is int and value >= 1000
    return could_be and (any(map(is_secret_name, path)) or _is_random_key(path, value))


def _is_random_key(path: KeyPath, value: Any) -> bool:
    """`wandb_key` and `sort_key` differ only by their values."""
    is_key = bool(path) and path[-1].lower().endswith(("key", "bearer"))
    return bool(_BEARER.match(str(value)) or (is_key and _RANDOM.search(str(value))))


def is_secret_variable(name: str, path: KeyPath) -> bool:
    """Whether its name or its key's marks it as a secret. PWD is a folder, not a password."""
    return any(map(is_secret_name, path if name == "PWD" else (*path, name)))


def remember_secrets(value: Any, path: KeyPath, *, is_declared: bool = False) -> None:
    """Redact the secrets in `value` from all messages. With `is_declared`, all of it is secret."""
    for place, leaf in leaves(value, path):
        if isinstance(leaf, str):
            for _, part in secrets_in_urls(leaf):
                remember(leaf[part])
        is_text = isinstance(leaf, str | int | float) and not isinstance(leaf, bool)
        if is_text and (is_declared or is_secret(place, leaf)) and not has_reference(leaf):
            remember(str(leaf))


def fill(written: Any, path: KeyPath, secrets: Secrets) -> Any:
    """Replace each reference by its value. If it has none, raise InputError with the key."""
    value = map_leaves(lambda place, leaf: _fill(leaf, place, secrets), written, path)
    remember_secrets(value, path)
    return value


def spread(written: str, path: KeyPath, secrets: Secrets) -> Any:
    """The list that a reference stands for, with references such as `${env:NAME/0/url}` in it.

    Its components' names, its numbers and its switches become values.
    """
    value = fill(written, path, secrets)
    value = read_json_or_text(value) if isinstance(value, str) else value
    whole = REFERENCE.fullmatch(written)
    if not whole or whole[2].lower() != "env":
        return value

    def refer(place: KeyPath, leaf: Any) -> Any:
        is_name = place[isinstance(value, list) :] in ((), ("name",))
        if is_name or not isinstance(leaf, str) or has_reference(leaf):
            return leaf
        return f"${{env:{'/'.join((whole[3], *(quote(key, safe='') for key in place)))}}}"

    return map_leaves(refer, value)


def read_variable(name: str) -> str | None:
    """`NAME/0/url` is a text inside the JSON that NAME holds."""
    variable, *keys = name.split("/")
    if name in os.environ or variable not in os.environ:
        return os.environ.get(name)
    found = dict(leaves(read_json_or_text(os.environ[variable]))).get(tuple(map(unquote, keys)))
    return found if isinstance(found, str) else None


def read_json_or_text(text: str) -> Any:
    """For a place that has no type. Unlike YAML, JSON leaves `007`, `no` and `a: b` as text."""
    with suppress(ValueError):
        is_word = text.lower() in ("true", "false", "null")
        return json.loads(text.lower() if is_word else text, parse_constant=str)
    return text


def could_stand_for(stored: str, value: str) -> bool:
    """Whether they differ only where `stored` has references or stars."""
    certain = REFERENCE.sub(STARS, stored).split(STARS)
    return bool(re.fullmatch(".*".join(map(re.escape, certain)), value))


def _fill(text: Any, path: KeyPath, secrets: Secrets) -> Any:
    is_in_a_try = path[:2] == ("tune", "tries") and len(path) > 2  # its trial's config fills it in
    if not isinstance(text, str) or is_choice(path, text) or is_in_a_try:
        return text
    key = ".".join(path)
    if _UNCLOSED.search(text):
        raise InputError(f"{key} has a reference with no end. Write it as ${{env:NAME}}.")
    if is_starred(text, partial(is_secret, path)):
        return _behind_stars(text, key, secrets)

    def value_of(reference: re.Match[str]) -> Any:
        is_escaped, source, name = reference.groups()
        if is_escaped:
            return reference[0][1:]
        return _variable(name, path) if source.lower() == "env" else _secret(name, key, secrets)

    if not (whole := REFERENCE.fullmatch(text)):
        return REFERENCE.sub(lambda reference: str(value_of(reference)), text)
    value = value_of(whole)
    has_no_type = path[:2] in (*ENV_ARGUMENTS, ("env", "wrappers"))
    is_text = "/" in whole[3] or is_secret_variable(whole[3], path)
    if has_no_type and whole[2].lower() == "env" and not is_text:
        return read_json_or_text(value)
    return value


def _variable(name: str, path: KeyPath) -> str:
    value = read_variable(name)
    is_sensitive = is_secret_variable(name, path)
    if value is None or (is_sensitive and not value):
        state = "not set" if value is None else "empty"
        raise InputError(
            f"{'.'.join(path)} needs the environment variable {name}, which is {state}."
        )
    if is_sensitive:
        remember(value)
    if not is_pinned(path):
        remember_variable(name, value)
    elif is_secret_variable(name, ()) or any(secrets_in_urls(value)) or _BEARER.match(value):
        raise InputError(
            f"{'.'.join(path)} is stored and logged by its value, and the variable {name} looks "
            "like a secret. Pass it in env.kwargs, or if it is none, copy it to another variable."
        )
    return value


def _secret(name: str, key: str, secrets: Secrets) -> Any:
    variable = f"RLTRACK_SECRET_{re.sub(r'[^0-9A-Z]', '_', name.upper())}"
    value = secrets[name] if name in secrets else os.environ.get(variable) or None
    if value is None:
        flag = "--storage" if key == "tune.storage" else f"--set {key}=VALUE in a new run"
        raise InputError(
            f"{key} needs a secret that is not here: a run keeps its own in secrets.json, which "
            f"is never logged. Give it again in the variable {variable}, or with {flag}."
        )
    remember(str(value))
    return value


def _behind_stars(text: str, key: str, secrets: Secrets) -> Any:
    """The run's own secret if it fits the text, or else one that is given again."""
    value = str(secrets.get(key))
    if key in secrets and STARS not in value and could_stand_for(text, value):
        return value
    return _secret(key, key, {})


SECRETS = "secrets.json"
_UNREADABLE = (OSError, ValueError, LookupError, TypeError)


def write_secrets(folder: Path, secrets: Secrets) -> None:
    if secrets:
        text = json.dumps({"format": 1, "secrets": dict(secrets)}, indent=1)
        write_atomically(folder / SECRETS, text.encode(), private=True)


def read_secrets(path: Path) -> Secrets:
    """Read the secrets of the run around `path`. A missing one fails only when it is needed."""
    # A link may lead into a run, or from a home to a larger disk.
    places = (path.resolve(), Path(os.path.normpath(path.absolute())))
    for folder in (one for place in places for one in (place, *place.parents)):
        is_run = folder.parent.name in ("runs", "trash") and (folder / MANIFEST).exists()
        if is_run and not is_from_archive(folder.parent):
            found: dict[str, Any] = {}
            with suppress(*_UNREADABLE):
                if not is_from_archive(folder):  # an archive could hide a function's name there
                    found |= secrets_in_manifest(Manifest.read(folder), leaves)
            with suppress(*_UNREADABLE):
                found |= json.loads((folder / SECRETS).read_bytes())["secrets"]
            return found
    return {}
