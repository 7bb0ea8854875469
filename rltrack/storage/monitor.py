"""Reading the monitor files of OpenAI Baselines, Stable-Baselines3 and rltrack."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import pandas as pd

from rltrack.errors import InputError
from rltrack.storage.monitor_parser import MonitorLog, SkippedRow, UnreadableFile, parse_file

Run = TypeVar("Run")

_ENDINGS = ("monitor.csv", "monitor.json")


def read_monitor(path: Path) -> MonitorLog:
    """The episodes of one file, or of a folder whose files are the workers of one run.

    They come in the order they ended, with the columns r, l, t, step and any others that were
    logged. Damaged rows, and a folder's files that are something else, are listed in `skipped`.
    """
    if not path.is_dir():
        return _merge([parse_file(path)], [])

    workers, unreadable = [], []
    for file in _worker_files(path):
        try:
            workers.append(parse_file(file))
        except UnreadableFile as error:
            unreadable.append(error.args[0])
    if not workers:
        nothing = f"{path} holds no *monitor.csv or *monitor.json file."
        raise InputError("\n".join(map(str, unreadable)) or nothing)
    return _merge(workers, unreadable)


def find_monitor_runs(path: Path) -> list[Path]:
    """Every run at or under `path`, each fit for `read_monitor`. Files are told by name alone."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not path.is_dir():
        return [path]
    folders = {Path(folder) for folder, _, names in os.walk(path) if any(map(_is_monitor, names))}

    def run_of(folder: Path) -> Path:
        stands_in = folder.name == "train" and folder != path and folder.parent not in folders
        return folder.parent if stands_in else folder

    return sorted(map(run_of, folders))


def read_monitor_runs(paths: Iterable[Path]) -> tuple[dict[Path, MonitorLog], list[str]]:
    """Every run at or under `paths`, once each, and why the others could not be read."""
    named = list(paths)
    runs = {run: files_of(run) for path in named for run in find_monitor_runs(path) or [path]}
    logs, unreadable = {}, []
    for run in distinct(runs):
        if _is_evaluation(run.resolve()) and run not in named:
            unreadable.append(f"{run}: it holds the evaluations of the run beside it.")
            continue
        try:
            logs[run] = read_monitor(run)
        except InputError as error:
            unreadable.append(str(error))
    if not logs:
        raise InputError("\n".join(unreadable))
    return logs, unreadable


def files_of(run: Path) -> frozenset[Path]:
    """What a run is read from, however it was named."""
    return frozenset(file.resolve() for file in _worker_files(run) or [run])


def distinct(runs: Mapping[Run, frozenset[Path]]) -> list[Run]:
    """Without the runs whose files are all another's. Of equals, the first stays."""
    firsts: dict[frozenset[Path], Run] = {}
    for run, files in runs.items():
        firsts.setdefault(files, run)
    return [run for files, run in firsts.items() if not any(files < other for other in firsts)]


def _worker_files(folder: Path) -> list[Path]:
    return _monitor_files(folder) or _monitor_files(folder / "train")


def _is_monitor(name: str) -> bool:
    # macOS leaves a hidden twin, `._name`, beside each file that it copies or archives.
    return name.lower().endswith(_ENDINGS) and not name.startswith("._")


def _monitor_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if _is_monitor(path.name) and not path.is_dir())


def _merge(workers: Sequence[MonitorLog], unreadable: Sequence[SkippedRow]) -> MonitorLog:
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
    return MonitorLog(
        episodes=rows[first + [name for name in rows if name not in first]].reset_index(drop=True),
        env_id="+".join(sorted({w.env_id for w in workers if w.env_id})) or None,
        t_start=t_start,
        skipped=[*unreadable, *(row for worker in workers for row in worker.skipped)],
    )


def _timed_from(t_start: float | None, worker: MonitorLog) -> pd.DataFrame:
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


def _is_evaluation(folder: Path) -> bool:
    return folder.name in ("eval", "test") and bool(_worker_files(folder.parent))
