"""Telling a folder that was copied from one that was only moved or renamed.

A copy has its original's uids and links, and with them would write over the original in MLflow
and in Optuna. So it gets new ones before anything is delivered.
"""

import logging
import shutil
import uuid
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

from rltrack.store.files import read_json, write_atomically
from rltrack.store.home import MANIFEST
from rltrack.store.mlflow_store import LINKS, external_uri
from rltrack.store.reader import COPIED_FROM, RECORD, RunReader, is_twin, read_identity
from rltrack.tracking.cursor import CURSORS
from rltrack.tracking.writer import amend_record


def is_settled(run: RunReader) -> bool:
    return run.attempts == _known_attempts(run) and not (run.is_renamed or _has_moved(run))


def settle_identity(folder: Path) -> RunReader:
    """Make the records under `folder`, which must be held, say who they are now."""
    if folder.is_symlink() and folder.resolve().parent == folder.parent:
        folder = folder.resolve()  # a second name is no new name
    run = RunReader.read(folder)
    is_copy = counts_as_copy(run)
    if is_copy or run.is_renamed or _has_moved(run):
        for member in reversed(run.family()):  # the top last, so that a crash leaves it unsettled
            _rewrite(member, as_copy=is_copy)
    if is_copy:
        logging.getLogger("rltrack").warning(
            "%s is a copy of another run's folder, so it is logged as a run of its own.",
            folder.name,
        )
    note_attempts(run := RunReader.read(folder))
    return run


def make_independent(folder: Path) -> RunReader:
    """Give the records under `folder` uids of their own, and its name."""
    for member in reversed(RunReader.read(folder).family()):
        _rewrite(member, as_copy=True)
    return RunReader.read(folder)


def note_attempts(run: RunReader) -> None:
    """Keep count outside the folder, so that a backup which takes its place shows as older."""
    if run.attempts > _known_attempts(run):
        write_atomically(_count_of(run), str(run.attempts).encode(), durable=False)


def twins_of(folder: Path, uid: str | None) -> list[Path]:
    """The other folders beside it that have, or lately had, this uid."""
    by_uid = _folders_by_uid(folder.parent, folder.parent.stat().st_mtime_ns)
    return [one for one in by_uid.get(uid, []) if uid and not one.samefile(folder)]


def counts_as_copy(run: RunReader) -> bool:
    return (
        run.is_copy
        or run.attempts < _known_attempts(run)
        or (_has_moved(run) and is_twin(Path(run.place or run.folder), run.info))
        or (run.is_renamed and _has_older_twin(run))
    )


def _has_moved(run: RunReader) -> bool:
    """A home's own stores are copied with it, so only a server can be shared with another home."""
    has_server = external_uri(run.info.home) or run.info.params.get("tune.storage")
    return bool(has_server) and run.place != str(run.folder)


def _known_attempts(run: RunReader) -> int:
    try:
        return int(_count_of(run).read_bytes())
    except (FileNotFoundError, ValueError):
        return 0


def _count_of(run: RunReader) -> Path:
    return run.info.home.joinpath("attempts", Path(run.info.uid).name)


def _has_older_twin(run: RunReader) -> bool:
    """Where the original has been renamed too. Renaming leaves its files' times alone."""

    def seniority(folder: Path) -> tuple[bool, int]:
        return read_identity(folder).name != folder.name, (folder / MANIFEST).stat().st_ctime_ns

    alike = twins_of(run.folder, run.info.uid)
    return any(is_twin(one, run.info) and seniority(one) < seniority(run.folder) for one in alike)


@lru_cache(maxsize=1)
def _folders_by_uid(runs: Path, version: int) -> dict[str | None, list[Path]]:
    folders = defaultdict(list)
    for manifest in runs.glob(f"*/{MANIFEST}"):
        folders[read_identity(manifest.parent).uid].append(manifest.parent)
    return folders


def _rewrite(run: RunReader, *, as_copy: bool) -> None:
    info = read_json(run.folder / RECORD)["info"] | {"name": run.info.name, "tags": run.info.tags}
    if as_copy:
        (run.folder / LINKS).unlink(missing_ok=True)
        shutil.rmtree(run.folder / CURSORS, ignore_errors=True)
        tags = {**run.info.tags, COPIED_FROM: " ".join(run.uids)}
        info |= {"uid": uuid.uuid4().hex, "tags": tags}
    amend_record(run.folder, info=info, place=str(run.folder))
