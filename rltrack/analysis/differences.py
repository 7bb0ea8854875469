"""The params in which runs differ."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from rltrack.media.text import cell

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
