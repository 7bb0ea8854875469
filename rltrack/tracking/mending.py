"""Mending a journal that has lost its end, from the other files of its run."""

import math
from collections.abc import Iterator
from contextlib import suppress

from rltrack.errors import InputError
from rltrack.store.journal import Event, Journal
from rltrack.store.mlflow_models import MODEL_FILE
from rltrack.store.reader import EPISODES, RunReader
from rltrack.tracking.cursor import CURSORS, Cursor
from rltrack.tracking.episodes import MOST_POINTS
from rltrack.tracking.writer import JOURNAL_CUT, amend_record

_ARTIFACTS = (
    *("config.yaml", "run.log", EPISODES, "best.yaml", "trials.csv", "report.html"),
    *("checkpoints/[!.]*", "videos/[!.]*", "plots/[!.]*", MODEL_FILE),
    "artifacts/**/[!.]*",
)


def mend_journal(run: RunReader) -> str | None:
    """Says what was wrong, if anything. The run must be held."""
    journal, has_ended = Journal(run.folder), run.status != "RUNNING"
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
    amend_record(run.folder, summary=run.summary | {JOURNAL_CUT: True})
    journal.append({"event": "tags", "tags": {f"rltrack.{JOURNAL_CUT}": "true"}})
    for path in (path for pattern in _ARTIFACTS for path in run.folder.glob(pattern)):
        if path.is_file():
            journal.append({"event": "artifact", "name": path.relative_to(run.folder).as_posix()})
    if has_ended:
        journal.append({"event": "finish", "status": run.status, "error": run.error})
    return (
        f"{journal.path} was cut short. Episodes, scores, files and the status have been recovered "
        "from the folder; any other metrics past the cut are lost."
    )


def _lost_metrics(run: RunReader) -> Iterator[Event]:
    last = {key: max(curve) for key, curve in Journal(run.folder).points().items()}
    for step, values in _known_elsewhere(run):
        lost = {k: v for k, v in values.items() if step > last.get(k, -1) and math.isfinite(v)}
        if lost:
            last |= dict.fromkeys(lost, step)
            yield {"event": "metrics", "step": step, "time": run.info.start_time, "values": lost}


def _known_elsewhere(run: RunReader) -> Iterator[tuple[int, dict[str, float]]]:
    with suppress(InputError, OSError):  # a parent has no monitor file
        episodes = run.episodes()
        rolling = episodes["r"].rolling(run.info.params.get("stop.window", 100), 1).mean()
        rows = list(zip(episodes["step"], episodes["r"], episodes["l"], rolling, strict=True))
        keys = ("train/episode_return", "train/episode_length", "train/rolling_return")
        for step, *values in rows[:: len(rows) // MOST_POINTS + 1]:
            yield int(step), dict(zip(keys, map(float, values), strict=True))
    for step, score in run.summary.get("evaluations", []):
        yield step, {"eval/return_mean": score}
    for name in ("final_return", "best_return"):
        if run.summary.get(name) is not None:
            yield run.summary.get("steps", 0), {f"test/{name}": run.summary[name]}
