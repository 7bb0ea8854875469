"""`--resume`: whether a command asks for the work that already has its name."""

from typing import Any

from rltrack.config.settings import dotted
from rltrack.storage.manifest import Data, Manifest
from rltrack.text import param

_WHERE_IT_RUNS = ("workers", "together", "scheduler", "slurm")
"""These may differ from one start to the next, and the latest count."""
_MOST_SHOWN = 10


def differences(stored: Manifest, asked: Manifest) -> list[str]:
    """A line for each. A value that the work has had before it was amended counts as equal."""
    if stored.kind != asked.kind:
        return [f"kind: {stored.kind} -> {asked.kind}"]
    ours, theirs = _settings(stored), _settings(asked)
    if ours.get("cells") != theirs.get("cells"):
        return [f"cells: {ours['cells']} -> {theirs['cells']}"]
    keys = [
        key
        for key in ours | theirs
        if theirs.get(key) not in [ours.get(key), *stored.earlier.get(key, ())]
        and not _follows_the_machine(key, ours, theirs)
    ]
    lines = [
        *dict.fromkeys(
            f"{key.rpartition('#')[2]}: {_shown(ours, key)} -> {_shown(theirs, key)}"
            for key in keys
        ),
        *(
            f"${{env:{name}}} has another value"
            for name, mark in stored.variables.items()
            if asked.variables.get(name, mark) != mark
        ),
    ]
    rest = len(lines) - _MOST_SHOWN
    return lines[:_MOST_SHOWN] + ([f"and {rest} more"] if rest > 0 else [])


def amended(manifest: Manifest, **fields: Any) -> Manifest:
    """It remembers the values that it replaces, so that the command which began it still fits."""
    new = manifest.model_copy(update=fields)
    before, after = _settings(manifest), _settings(new)
    earlier = {
        key: [*manifest.earlier.get(key, ()), before.get(key)]
        for key in before | after
        if before.get(key) != after.get(key)
    }
    return new.model_copy(update={"earlier": manifest.earlier | earlier}) if earlier else new


def placed_like(stored: Manifest, asked: Manifest) -> Manifest:
    """With the workers and the cluster of the latest command."""

    def placed(own: Data, given: Data) -> Data:
        kept = {key: one for key, one in own.items() if key not in _WHERE_IT_RUNS}
        return kept | {key: given[key] for key in _WHERE_IT_RUNS if key in given}

    data = placed(stored.as_data(), asked.as_data())
    if stored.kind == "sweep":
        data["sweep"] = placed(stored.sweep, asked.sweep)
    if stored.kind == "study":
        data["definition"]["tune"] = placed(stored.definition.tune, asked.definition.tune)
    return Manifest.model_validate(data)


def _settings(manifest: Manifest) -> Data:
    """By dotted key. A cell's keys begin with its number and `#`."""
    if manifest.kind == "study":
        definition = manifest.definition
        tune = {key: one for key, one in definition.tune.items() if key not in _WHERE_IT_RUNS}
        return _flat(definition.base | {"tune": tune}, definition.pinned, None)
    if manifest.kind != "sweep":
        return _flat(manifest.config, manifest.pinned, manifest.total_steps)
    return {"cells": len(manifest.cells)} | {
        f"{number}#{key}": value
        for number, cell in enumerate(manifest.cells)
        for key, value in _flat(cell.config, cell.pinned, manifest.total_steps).items()
    }


def _flat(config: Data, pinned: Data, total_steps: int | None) -> Data:
    values = dotted(config) | pinned | ({"steps": total_steps} if total_steps else {})
    return {
        key: value
        for key, value in values.items()
        if value not in (None, [], {}) and not key.endswith(("import_paths", "init_keeps"))
    }


def _follows_the_machine(key: str, ours: Data, theirs: Data) -> bool:
    """`auto` is stored as it was resolved, and a job may come back on a node with a GPU."""
    cell, mark, name = key.rpartition("#")
    devices = {one.get(f"{cell}{mark}device") for one in (ours, theirs)}
    return name in ("device", "engine") and "auto" in devices and len(devices) > 1


def _shown(values: Data, key: str) -> str:
    return param(values[key]) if key in values else "unset"
