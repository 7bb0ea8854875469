"""Cutting an imported run's ties to other servers, and to files outside its folder."""

from copy import deepcopy
from pathlib import Path, PureWindowsPath
from typing import Any

from rltrack.config.yaml_io import dump_yaml, read_yaml
from rltrack.errors import InputError
from rltrack.policies.stored_code import ON_STORED_CODE
from rltrack.store.files import read_json, write_atomically, write_json
from rltrack.store.home import MANIFEST
from rltrack.store.journal import JOURNAL, Journal
from rltrack.store.reader import RunReader
from rltrack.tracking.code import INDEX, IS_LOGGED

_HARMLESS_LOGGERS = ("mlflow", "console")


def disarm(folder: Path) -> None:
    manifest = read_json(folder / MANIFEST)
    if not manifest.keys() & {"config", "definition"}:
        raise LookupError("its manifest has no config")
    manifest.pop(ON_STORED_CODE, None)
    _cut_ties(manifest)
    write_json(folder / MANIFEST, manifest)
    for path in [*folder.rglob("config.yaml"), *folder.rglob("best.yaml")]:
        config = read_yaml(path).data
        before = deepcopy(config)
        _cut_ties(config)
        if config != before:
            write_atomically(path, dump_yaml(config).encode())

    for journal in folder.rglob(JOURNAL):  # or a logger would send whatever file it names
        for event, _ in Journal(journal.parent).read():
            check_inside(str(event.get("name", "")))
    for run in RunReader.read(folder).family():
        check_inside(run.summary.get("representative") or "")
    index = read_json(folder / INDEX) if (folder / INDEX).exists() else {"files": {}}
    for stored_file in index["files"].values():
        check_inside(stored_file)
    if index.get(IS_LOGGED):
        write_json(folder / INDEX, index | {IS_LOGGED: False})


def check_inside(name: str) -> None:
    if (path := PureWindowsPath(name)).anchor or ".." in path.parts:
        raise InputError(f"The archive is refused: {name!r} lies outside its run's folder.")


def _cut_ties(data: Any) -> None:
    """At any depth and in any spelling, so that no second layout can hide one."""
    for item in data if isinstance(data, list) else ():
        _cut_ties(item)
    for key, value in data.items() if isinstance(data, dict) else ():
        words = [word.strip().lower() for word in str(key).split(".")]
        if words[0] == "loggers":
            names = [one.get("name") if isinstance(one, dict) else one for one in value]
            data[key] = [{"name": name} for name in _HARMLESS_LOGGERS if name in names]
        elif words == ["log_code"]:  # a rerun would send the diff of this user's repository
            data[key] = False
        elif words[-1] in ("storage", "scheduler") and words[0] != "agent":
            data[key] = None
        elif words[0] not in ("env", "eval", "agent", "buffer", "noise", "callbacks", "space"):
            _cut_ties(value)
