"""Logs that log_formats has read, as runs with the same records that training writes."""

import hashlib
import json
import os
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rltrack.analysis.results import score_of
from rltrack.analysis.sources import (
    UNKNOWN_ENV,
    WINDOW,
    first_solved,
    last_rolling_return,
    registered_threshold,
)
from rltrack.core.logger import Kind
from rltrack.core.tags import Tag, solved_tags
from rltrack.errors import InputError
from rltrack.integrations.mlflow.reader import run_id_of
from rltrack.log_formats.base import Log
from rltrack.log_formats.runs import read_logs
from rltrack.media.curves import rolling_curve
from rltrack.storage.files import write_atomically
from rltrack.storage.home import Home
from rltrack.storage.manifest import Manifest
from rltrack.storage.record import EPISODES, RunRecord, is_finished
from rltrack.system import interrupts
from rltrack.text import cell, count, csv_text
from rltrack.tracking.artifacts import log_plots
from rltrack.tracking.code import provenance
from rltrack.tracking.external import checked_loggers, manifest_of
from rltrack.tracking.shipping import shipping
from rltrack.tracking.writer import RunWriter

_METRICS = {"r": "episode_return", "l": "episode_length"}
_MOST_POINTS = 2_000  # more than a chart has pixels for; each costs MLflow 0.2 ms


def import_logs(
    paths: Sequence[Path],
    name: str,
    home: Home,
    *,
    env: str | None = None,
    experiment: str | None = None,
) -> dict[str, Any]:
    """What `import --json` prints. The same episodes under the same name change nothing."""
    folder = home.folder(name)
    logs, unreadable = read_logs(paths)
    envs = {path: cell(env or log.env_id or UNKNOWN_ENV) for path, log in logs.items()}
    digest = _digest(logs, envs)
    loggers = checked_loggers()
    if not home.has(name):
        home.create(name, name, manifest_of("import", loggers, digest=digest))
    elif Manifest.read(folder).digest != digest:
        raise InputError(f"The name {name!r} is taken by other episodes. Choose another --name.")

    with home.hold(name), shipping(folder, loggers), interrupts.deferred(), interrupts.immediate():
        is_new = not is_finished(folder)
        if is_new:
            _Import(folder, logs, envs, experiment).write()
    run = RunRecord.read(folder)
    return {
        "name": folder.name,
        "run_id": run_id_of(run),
        "is_new": is_new,
        "runs": [
            _describe(seed, path, log)
            for seed, (path, log) in zip(run.seeds(), logs.items(), strict=True)
        ],
        "notes": [*(f"Skipped {reason}" for reason in unreadable), *_split_workers(list(logs))],
    }


class _Import:
    """One log is a lone seed; several are a group. What an earlier attempt wrote is kept."""

    def __init__(
        self,
        folder: Path,
        logs: Mapping[Path, Log],
        envs: Mapping[Path, str],
        experiment: str | None,
    ) -> None:
        self._folder = folder
        self._logs = logs
        self._envs = envs
        self._shared_env = min(envs.values()) if len(set(envs.values())) == 1 else None
        self._experiment = (experiment or self._shared_env or "Imported")[:250]
        self._tags = {Tag.NAME: folder.name, Tag.ORIGIN: "import", **provenance()}

    def write(self) -> None:
        name, env = self._folder.name, self._shared_env
        if len(self._logs) == 1:
            self._write_seed(self._folder, name, 0, *self._logs)
            return
        formats = " and ".join(sorted({log.format_name for log in self._logs.values()}))
        about = f"{count(len(self._logs), 'run')} from {formats}{', averaged' if env else ''}."
        params = {"env.id": env} if env else {}
        with self._writer(self._folder, name, "group", about, params, {}) as group:
            root = os.path.commonpath([path.resolve().parent for path in self._logs])
            for number, path in enumerate(self._logs):
                title = cell(f"{name} {path.resolve().relative_to(root).as_posix()}")
                self._write_seed(self._folder / f"seed-{number}", title, number, path)
            if env:  # a mean over different envs says nothing
                curve = rolling_curve("", [log.episodes for log in self._logs.values()])
                for step, value in zip(curve.x, curve.value, strict=True):
                    group.metrics(step, {"train/rolling_return": value})
                log_plots(group, group.reader().children(), WINDOW, registered_threshold(env))

    def _write_seed(self, folder: Path, name: str, number: int, path: Path) -> None:
        log, env = self._logs[path], self._envs[path]
        episodes, threshold = log.episodes, registered_threshold(env)
        about = f"{count(len(episodes), 'episode')} from {log.format_name}."
        params = {"env.id": env, "import.path": cell(path.resolve())}
        tags = {Tag.SEED: str(number)}
        with self._writer(folder, name, "seed", about, params, tags) as writer:
            # A comma in this line would start a cell, and a spreadsheet might run it.
            env_id = json.dumps(env).replace(",", "\\u002c").replace(";", "\\u003b")
            first_line = f'#{{"t_start": {log.t_start or 0.0}, "env_id": {env_id}}}\n'
            write_atomically(folder / EPISODES, (first_line + csv_text(episodes)).encode())
            writer.artifact(EPISODES)
            for row in log.skipped:
                writer.note(cell(f"Skipped {row}"))
            _log_episodes(writer, episodes)
            if solved := first_solved(episodes, threshold):
                writer.tags(solved_tags(solved))
            writer.summarize(
                steps=int(episodes["step"].max()) if len(episodes) else 0,
                episodes=len(episodes),
                seconds=float(episodes["t"].max()) if len(episodes) else 0.0,
                rolling_return=last_rolling_return(episodes),
                solved=solved,
                threshold=threshold,
            )
            log_plots(writer, [writer.reader()], WINDOW, threshold)

    @contextmanager
    def _writer(
        self,
        folder: Path,
        name: str,
        kind: Kind,
        description: str,
        params: Mapping[str, Any],
        tags: Mapping[str, str],
    ) -> Iterator[RunWriter]:
        writer = RunWriter.open(
            folder,
            name=name,
            kind=kind,
            experiment=self._experiment,
            description=description,
            params=params,
            tags={**self._tags, **tags},
        )
        try:
            yield writer
            if folder == self._folder and (score := score_of(writer.reader())) is not None:
                writer.metrics(0, {"score": score})
        except KeyboardInterrupt:
            writer.finish("KILLED", "Interrupted. Import the same files again to complete it.")
            raise
        except Exception:
            writer.finish("FAILED", traceback.format_exc())
            raise
        writer.finish("FINISHED")


def _log_episodes(writer: RunWriter, episodes: pd.DataFrame) -> None:
    """Every column of numbers, thinned evenly. The monitor file keeps all the episodes."""
    table = episodes.select_dtypes(["number", "bool"]).drop(columns=["t", "step"], errors="ignore")
    table = table.rename(columns=_METRICS).astype(float)
    table["rolling_return"] = episodes["r"].rolling(WINDOW, min_periods=1).mean()
    kept = np.linspace(0, len(table) - 1, min(len(table), _MOST_POINTS)).round().astype(int)
    rows = table.add_prefix("train/").iloc[kept].to_dict("records")
    for step, values in zip(episodes["step"].iloc[kept], rows, strict=True):
        writer.metrics(step, values)


def _digest(logs: Mapping[Path, Log], envs: Mapping[Path, str]) -> str:
    """Of what was read, so that files may move between two imports."""
    digest = hashlib.sha256()
    for path, log in logs.items():
        digest.update(f"{envs[path]!r} {len(log.episodes)}".encode())
        digest.update(log.episodes[["r", "l", "step"]].to_numpy(float).tobytes())
    return digest.hexdigest()


def _describe(seed: RunRecord, path: Path, log: Log) -> dict[str, Any]:
    return {
        "run_id": run_id_of(seed),
        "path": str(path),
        "env": seed.info.params["env.id"],
        **{fact: getattr(seed.summary, fact) for fact in ("episodes", "steps", "rolling_return")},
        "skipped_rows": len(log.skipped),
        "skipped": [
            {"file": str(row.path), "line": row.line, "reason": row.reason} for row in log.skipped
        ],
    }


def _split_workers(runs: Sequence[Path]) -> list[str]:
    folders = [run.parent for run in runs if run.is_file()]
    return [
        f"Each file given from {folder} is a run of its own. If they are the workers of one run, "
        "import the folder instead."
        for folder in dict.fromkeys(folders)
        if folders.count(folder) > 1
    ]
