"""Refusing a run from an archive or a server that would call more than the user has installed.

Each command checks just what it is about to read, unless it was given --trust or --stored-code.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rltrack.config.python_objects import modules_named
from rltrack.config.trust import calls_in, refuse
from rltrack.config.variables import has_reference, is_pinned, map_leaves
from rltrack.config.yaml_io import KeyPath, read_yaml
from rltrack.core.references import IMPORTED, is_untrusted
from rltrack.errors import InputError
from rltrack.storage.files import read_json
from rltrack.storage.manifest import MANIFEST
from rltrack.storage.record import RECORD, TRIALS, RunRecord, is_started

_REMEDY = "add --trust, or --stored-code to run the copies of its files"
_CUT_ON_IMPORT = ("loggers", "tune.storage", "tune.scheduler")


def check_folder(folder: Path) -> None:
    """Before a run, a study or a sweep goes on, which may read any of its files."""
    if is_untrusted(folder):
        refuse(calls_in_folder(folder), f"{folder.name!r} came in an archive", _REMEDY)


def check_config(run: RunRecord, config: Any) -> None:
    """`config` is what has been taken from the run."""
    if origin := _origin_of(run):
        refuse(calls_in(config), origin, _REMEDY)


def check_checkpoint(run: RunRecord, path: Path, *, with_env: bool) -> None:
    """Loading a policy builds only its agent, and evaluating it reads the run's whole config."""
    if origin := _origin_of(run):
        config = run.file("config.yaml") if with_env else None
        documents = [_as_it_began(read_yaml(config).data, run)] if config else []
        refuse(_calls_of([*documents, _agent_in(path)]), origin, _REMEDY)


def check_policy_file(path: Path) -> None:
    """One that lies in no run's folder may be from anywhere, and nobody has read it."""
    above = (*path.absolute().parents, *path.resolve().parents)
    runs = [folder for folder in above if is_started(folder)]
    if is_untrusted(path) or not any(folder.parent.name == "runs" for folder in runs):
        refuse(calls_in(_agent_in(path)), f"{path} is from no run of yours", "add --trust")


def calls_in_folder(folder: Path) -> list[str]:
    """Files are read raw, since a call may hide under any key, also one that no type has."""
    documents = []
    for pattern, read in _READERS.items():
        for path in sorted(folder.rglob(pattern)):
            with suppress(InputError, OSError):  # what cannot be read calls nothing
                documents.append(read(path))
    return _calls_of(documents)


def _calls_of(documents: Iterable[Any]) -> list[str]:
    return list(dict.fromkeys(call for one in documents for call in calls_in(one)))


def _origin_of(run: RunRecord) -> str | None:
    if not run.is_local:
        return f"{run.info.name!r} is read from MLflow"
    return f"{run.info.name!r} came in an archive" if is_untrusted(run.folder) else None


def _as_it_began(config: Any, run: RunRecord) -> Any:
    """With the values that a run keeps in place of their references, as `from_stored` has it."""

    def settle(path: KeyPath, leaf: Any) -> Any:
        is_settled = has_reference(leaf) and is_pinned(path)
        return run.info.params.get(".".join(path), leaf) if is_settled else leaf

    return map_leaves(settle, config)


def _agent_in(path: Path) -> dict[str, Any]:
    from rltrack.policies.policy import read_snapshot  # which brings torch

    snapshot = read_snapshot(path)
    needs = {"agent": snapshot.get("agent")}
    if any(modules_named(needs)):
        needs["import_paths"] = snapshot["env"].get("import_paths")
    return needs


def _configs_in_record(path: Path) -> dict[str, Any]:
    """Not read as a `RunRecord`: one that failed its validation would then escape the check."""
    record = read_json(path)
    params = record.get("info", {}).get("params", {})
    used = {key: value for key, value in params.items() if key not in _CUT_ON_IMPORT}
    return {"params": used, "summary": record.get("summary")}


_READERS: dict[str, Callable[[Path], Any]] = {
    **dict.fromkeys((MANIFEST, IMPORTED, TRIALS), read_json),
    **dict.fromkeys(("config.yaml", "best.yaml"), lambda path: read_yaml(path).data),
    **dict.fromkeys(("best.pt", "final.pt"), _agent_in),
    RECORD: _configs_in_record,
}
