"""`diff`: what sets two runs apart, in config, code and versions."""

import difflib
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rltrack.analysis.lookup import find_run, not_found, top_of
from rltrack.analysis.param_differences import differing_keys
from rltrack.core.tags import Tag
from rltrack.integrations.mlflow.reserved_tags import GIT_COMMIT
from rltrack.storage.files import read_json
from rltrack.storage.home import Home
from rltrack.storage.record import RunRecord
from rltrack.tracking.code import DIFF, INDEX, PACKAGES


class _File(NamedTuple):
    text: str | None
    """None if it has stayed in a folder that is not here."""
    sha256: str


_NO_FILE = _File("", "none")


@dataclass(frozen=True)
class _Side:
    config: Mapping[str, Any]
    versions: Mapping[str, str]
    files: Mapping[str, _File] | None
    """None if it has stored no code."""


def diff(a: str, b: str, *, home: str | Path | None = None) -> dict[str, Any]:
    """Return a dict of how two runs differ.

    `config` and `versions` map each key that differs to its values `a` and `b`. `code` maps each
    file that differs to a unified diff.

    Args:
        a: The name of one run.
        b: The name of the other.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.

    Example:
        print(rltrack.diff("first", "grid/cell-0")["config"])
    """
    one, other = (_read(name, Home(home)) for name in (a, b))
    uncoded = [name for name, side in ((a, one), (b, other)) if side.files is None]
    shared = one.versions.keys() & other.versions.keys()
    return {
        "a": a,
        "b": b,
        "config": _differences(one.config, other.config),
        "versions": {
            key: values
            for key, values in _differences(one.versions, other.versions).items()
            if key in shared or not uncoded
        },
        "code": {} if uncoded else _patches(a, one.files or {}, b, other.files or {}),
        "warnings": [f"{name} has stored no code, so code is not compared." for name in uncoded],
    }


def _read(name: str, home: Home) -> _Side:
    if not (run := find_run(name, home)):
        raise not_found("run or study", name, home)
    top, tags, config = top_of(run), run.info.tags, dict(run.info.params)
    versions = {
        k.removeprefix(Tag.VERSION_PREFIX): v
        for k, v in tags.items()
        if k.startswith(Tag.VERSION_PREFIX)
    }
    if commit := tags.get(GIT_COMMIT):
        versions["git commit"] = commit
    if not (path := top.file(INDEX)):
        return _Side(config, versions, None)
    index = read_json(path)
    packages = _file(top, PACKAGES, {}).text or ""
    versions |= dict(line.partition("==")[::2] for line in packages.splitlines())
    places = index["files"] | {"uncommitted changes": DIFF}
    files = {name: _file(top, stored, index.get("sha256", {})) for name, stored in places.items()}
    config["working folder"] = index["working_folder"]
    return _Side(config, versions, files)


def _file(run: RunRecord, name: str, hashes: Mapping[str, str]) -> _File:
    if not (path := run.file(name)):
        return _File(None, hashes[name]) if name in hashes else _NO_FILE
    content = path.read_bytes()
    return _File(content.decode("utf-8", "replace"), hashlib.sha256(content).hexdigest())


def _differences(a: Mapping[str, Any], b: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    keys = (key for key in differing_keys([a, b]) if a.get(key, b.get(key)) != {})
    return {key: {"a": a.get(key), "b": b.get(key)} for key in keys}


def _patches(
    a: str, of_a: Mapping[str, _File], b: str, of_b: Mapping[str, _File]
) -> dict[str, str]:
    patches = {}
    for name in {**of_a, **of_b}:
        pair = [files.get(name, _NO_FILE) for files in (of_a, of_b)]
        is_available = all(one.text is not None for one in pair)
        old, new = (
            str(one.text).splitlines() if is_available else [f"SHA-256 {one.sha256}"]
            for one in pair
        )
        lines = difflib.unified_diff(old, new, f"{a}: {name}", f"{b}: {name}", lineterm="")
        patches[name] = "\n".join(lines)
    return {name: patch for name, patch in patches.items() if patch}
