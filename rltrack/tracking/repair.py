"""Repairing records whose journal has lost its end, or whose folder was copied or moved.

A copy has its original's uids and links, with which it would overwrite the original in MLflow and
in Optuna. So it gets new ones before anything is sent. A folder that was only moved keeps them.
"""

import logging
import math
import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from rltrack.core.tags import Tag
from rltrack.errors import InputError
from rltrack.integrations.mlflow.models import MODEL_FILE
from rltrack.integrations.mlflow.store import LINKS, external_uri
from rltrack.storage.files import read_json, write_atomically
from rltrack.storage.journal import CURSORS, Cursor, Event, Journal
from rltrack.storage.manifest import MANIFEST
from rltrack.storage.record import EPISODES, RECORD, RunRecord, has_same_uid, read_identity
from rltrack.tracking.episodes import MOST_POINTS
from rltrack.tracking.writer import amend_record, amend_summary

_ARTIFACTS = (
    *("config.yaml", "run.log", EPISODES, "best.yaml", "trials.csv", "report.html"),
    *("checkpoints/[!.]*", "videos/[!.]*", "plots/[!.]*", MODEL_FILE),
    "artifacts/**/[!.]*",
)


def repair_journal(run: RunRecord) -> str | None:
    """Says what was wrong, if anything. The caller must hold the run's lock."""
    journal, has_ended = Journal(run.folder), run.has_ended
    size, cursors = journal.size(), run.folder / CURSORS
    paths = cursors.iterdir() if cursors.is_dir() else ()
    ahead = [path for path in paths if Cursor.read(path).reached > size]
    if not ahead and (not has_ended or journal.has_ended()):
        return None

    journal.end_torn_line()
    for event in _lost_metrics(run):
        journal.append(event)
    for path in ahead:  # these loggers have the originals, and would now pass over new events
        Cursor(journal.size(), journal.size()).write(path)
    amend_summary(run.folder, journal_cut=True)
    journal.append({"event": "tags", "tags": {Tag.JOURNAL_CUT: "true"}})
    for path in (path for pattern in _ARTIFACTS for path in run.folder.glob(pattern)):
        if path.is_file():
            journal.append({"event": "artifact", "name": path.relative_to(run.folder).as_posix()})
    if has_ended:
        journal.append({"event": "finish", "status": run.status, "error": run.error})
    return (
        f"{journal.path} was cut short. Episodes, scores, files and the status have been recovered "
        "from the folder; any other metrics past the cut are lost."
    )


def _lost_metrics(run: RunRecord) -> Iterator[Event]:
    last = {key: max(curve) for key, curve in Journal(run.folder).points().items()}
    for step, values in _recoverable_metrics(run):
        lost = {k: v for k, v in values.items() if step > last.get(k, -1) and math.isfinite(v)}
        if lost:
            last |= dict.fromkeys(lost, step)
            yield {"event": "metrics", "step": step, "time": run.info.start_time, "values": lost}


def _recoverable_metrics(run: RunRecord) -> Iterator[tuple[int, dict[str, float]]]:
    with suppress(InputError, OSError):  # a parent has no monitor file
        episodes = run.episodes()
        rolling = episodes["r"].rolling(run.info.params.get("stop.window", 100), 1).mean()
        rows = list(zip(episodes["step"], episodes["r"], episodes["l"], rolling, strict=True))
        keys = ("train/episode_return", "train/episode_length", "train/rolling_return")
        for step, *values in rows[:: len(rows) // MOST_POINTS + 1]:
            yield int(step), dict(zip(keys, map(float, values), strict=True))
    for step, score in run.summary.evaluations:
        yield step, {"eval/return_mean": score}
    for name in ("final_return", "best_return"):
        if (value := getattr(run.summary, name)) is not None:
            yield run.summary.steps, {f"test/{name}": value}


def has_current_identity(run: RunRecord) -> bool:
    """Whether `update_identity` has nothing to do."""
    return run.attempts == _stored_start_count(run) and not (run.is_renamed or _has_moved(run))


def update_identity(folder: Path) -> RunRecord:
    """Give the records under `folder` its present name, and new uids if it is a copy.

    The caller must hold the run's lock.
    """
    if folder.is_symlink() and folder.resolve().parent == folder.parent:
        folder = folder.resolve()  # a link to a run does not rename it
    run = RunRecord.read(folder)
    is_copy = counts_as_copy(run)
    if is_copy or run.is_renamed or _has_moved(run):
        for member in reversed(run.family()):  # the top last, so that a crash leaves work to find
            _rewrite(member, as_copy=is_copy)
    if is_copy:
        logging.getLogger("rltrack").warning(
            "%s is a copy of another run's folder, so it is logged as a run of its own.",
            folder.name,
        )
    store_start_count(run := RunRecord.read(folder))
    return run


def make_independent(folder: Path) -> RunRecord:
    """Give the records under `folder` uids of their own, and its name."""
    for member in reversed(RunRecord.read(folder).family()):
        _rewrite(member, as_copy=True)
    return RunRecord.read(folder)


def store_start_count(run: RunRecord) -> None:
    """Count its starts outside the folder, so that a restored backup shows as an older copy."""
    if run.attempts > _stored_start_count(run):
        write_atomically(_count_file(run), str(run.attempts).encode(), durable=False)


def duplicates_of(folder: Path, uid: str | None) -> list[Path]:
    """The other folders beside it that have, or lately had, this uid."""
    by_uid = _folders_by_uid(folder.parent, folder.parent.stat().st_mtime_ns)
    return [one for one in by_uid.get(uid, []) if uid and not one.samefile(folder)]


def counts_as_copy(run: RunRecord) -> bool:
    return (
        run.is_copy
        or run.attempts < _stored_start_count(run)
        or (_has_moved(run) and has_same_uid(Path(run.place or run.folder), run.info))
        or (run.is_renamed and _has_older_duplicate(run))
    )


def _has_moved(run: RunRecord) -> bool:
    """A home's own stores are copied with it, so only a server can be shared with another home."""
    has_server = external_uri(run.info.home) or run.info.params.get("tune.storage")
    return bool(has_server) and run.place != str(run.folder)


def _stored_start_count(run: RunRecord) -> int:
    try:
        return int(_count_file(run).read_bytes())
    except (FileNotFoundError, ValueError):
        return 0


def _count_file(run: RunRecord) -> Path:
    return run.info.home.joinpath("attempts", Path(run.info.uid).name)


def _has_older_duplicate(run: RunRecord) -> bool:
    """Where the original has been renamed too. Renaming leaves its files' times alone."""

    def age_order(folder: Path) -> tuple[bool, int]:
        return read_identity(folder).name != folder.name, (folder / MANIFEST).stat().st_ctime_ns

    alike = duplicates_of(run.folder, run.info.uid)
    return any(
        has_same_uid(one, run.info) and age_order(one) < age_order(run.folder) for one in alike
    )


@lru_cache(maxsize=1)
def _folders_by_uid(runs: Path, version: int) -> dict[str | None, list[Path]]:
    folders = defaultdict(list)
    for manifest in runs.glob(f"*/{MANIFEST}"):
        folders[read_identity(manifest.parent).uid].append(manifest.parent)
    return folders


def _rewrite(run: RunRecord, *, as_copy: bool) -> None:
    info = read_json(run.folder / RECORD)["info"] | {"name": run.info.name, "tags": run.info.tags}
    if as_copy:
        (run.folder / LINKS).unlink(missing_ok=True)
        shutil.rmtree(run.folder / CURSORS, ignore_errors=True)
        tags = {**run.info.tags, Tag.COPIED_FROM: " ".join(run.uids)}
        info |= {"uid": uuid.uuid4().hex, "tags": tags}
    amend_record(run.folder, info=info, place=str(run.folder))
