"""Reading the monitor files of OpenAI Baselines, Stable-Baselines3 and rltrack."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from rltrack.errors import InputError
from rltrack.log_formats.base import Log, SkippedRow, UnreadableFile
from rltrack.log_formats.monitor_parser import parse_file

_ENDINGS = ("monitor.csv", "monitor.json")


def read_monitor(path: Path) -> Log:
    """The episodes of one file, or of a folder whose files are the workers of one run.

    They come in the order they ended, with the columns r, l, t, step and any others that were
    logged. Damaged rows, and a folder's files that are something else, are listed in `skipped`.
    """
    if not path.is_dir():
        return _merge([parse_file(path)], [])
    if not (files := _worker_files(path)):
        raise InputError(f"{path} holds no *monitor.csv or *monitor.json file.")
    return read_workers(files)


def read_workers(files: Sequence[Path]) -> Log:
    workers, unreadable = [], []
    for file in files:
        try:
            workers.append(parse_file(file))
        except UnreadableFile as error:
            unreadable.append(error.args[0])
    if not workers:
        raise InputError("\n".join(map(str, unreadable)))
    return _merge(workers, unreadable)


def files_of(run: Path) -> frozenset[Path]:
    """What a run is read from, however it was named."""
    return frozenset(file.resolve() for file in _worker_files(run) or [run])


def _worker_files(folder: Path) -> list[Path]:
    return _monitor_files(folder) or _monitor_files(folder / "train")


def is_monitor(name: str) -> bool:
    # macOS leaves a hidden `._name` beside each file that it copies or archives.
    return name.lower().endswith(_ENDINGS) and not name.startswith("._")


def _monitor_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if is_monitor(path.name) and not path.is_dir())


def _merge(workers: Sequence[Log], unreadable: Sequence[SkippedRow]) -> Log:
    t_start = min((w.t_start for w in workers if w.t_start is not None), default=None)
    tables = [_timed_from(t_start, w) for w in workers if len(w.episodes)] or [workers[0].episodes]
    rows = pd.concat(tables, keys=range(len(tables)))
    if len(tables) == 1 and _has_steps(rows):
        rows = rows.astype({"step": int}).sort_values("step", kind="stable")
    else:
        rows = rows.sort_values("t", kind="stable")
        rows["step"] = rows["l"].cumsum()
    if {"lives", "rrr"} <= set(rows):
        rows = _whole_games(rows)

    first = ["r", "l", "t", "step"]
    return Log(
        episodes=rows[first + [name for name in rows if name not in first]].reset_index(drop=True),
        env_id="+".join(sorted({w.env_id for w in workers if w.env_id})) or None,
        t_start=t_start,
        skipped=[*unreadable, *(row for worker in workers for row in worker.skipped)],
    )


def _timed_from(t_start: float | None, worker: Log) -> pd.DataFrame:
    """A worker's episodes on the run's clock. Without a start of its own, it has the run's."""
    if t_start is None or worker.t_start is None:
        return worker.episodes
    return worker.episodes.assign(t=worker.episodes["t"] + (worker.t_start - t_start))


def _has_steps(rows: pd.DataFrame) -> bool:
    steps = rows.get("step")
    return steps is not None and steps.dtype.kind in "if" and bool((steps % 1 == 0).all())


def _whole_games(lives: pd.DataFrame) -> pd.DataFrame:
    """Turn Atari's row per life, indexed by worker first, into a row per game."""
    score = pd.to_numeric(lives["rrr"], errors="coerce")
    # Rows that lack these columns come from a worker that logged whole games.
    is_over = pd.to_numeric(lives["lives"], errors="coerce").fillna(0) == 0
    played = lives["l"].groupby(level=0).cumsum()[is_over]
    length = played - played.groupby(level=0).shift(fill_value=0)
    return lives.assign(r=score.fillna(lives["r"]))[is_over].assign(l=length)
