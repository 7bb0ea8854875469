"""Logs that log_formats has read, as runs with the same records that training writes."""

import hashlib
import json
import os
import traceback
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rltrack.analysis.results import score_of
from rltrack.analysis.sources import UNKNOWN_ENV, facts_of, registered_threshold
from rltrack.core.logger import Kind
from rltrack.core.tags import Tag, solved_tags
from rltrack.errors import InputError
from rltrack.integrations.mlflow.reader import run_id_of
from rltrack.log_formats.base import Log, Series
from rltrack.log_formats.returns import WINDOW, no_returns
from rltrack.log_formats.runs import read_logs
from rltrack.log_formats.series import all_series, count_points
from rltrack.media.curves import metric_curve
from rltrack.storage.home import Home
from rltrack.storage.manifest import Manifest
from rltrack.storage.record import RunRecord, is_finished, returns_file
from rltrack.system import interrupts
from rltrack.text import cell, count, csv_text
from rltrack.tracking.artifacts import log_plots
from rltrack.tracking.code import provenance
from rltrack.tracking.external import checked_loggers, manifest_of
from rltrack.tracking.shipping import shipping
from rltrack.tracking.writer import RunWriter

_SCALARS = "scalars.csv"
_FACTS = ("episodes", "steps", "rolling_return", "final_return", "returns_tag", "returns_kind")
_KEYS_AT_ONCE = 8  # a batch rewrites pages of MLflow's indices for each key in it
_MOST_POINTS = (2_000, 1_000, 500, 250, 100)  # of one metric: the first that keeps to the total
_MOST_POINTS_IN_ALL = 250_000  # each costs a server 0.2 ms


def import_logs(
    paths: Sequence[Path],
    name: str,
    home: Home,
    *,
    env: str | None = None,
    experiment: str | None = None,
    returns: str | None = None,
) -> dict[str, Any]:
    """What `import --json` prints. The same logs under the same name change nothing."""
    folder = home.folder(name)
    logs, notes = read_logs(paths, returns)
    if not any(map(count_points, logs.values())):
        skipped = [f" Skipped {row}." for log in logs.values() for row in log.skipped]
        where = ", ".join(map(str, paths))
        raise InputError(f"{where}: the monitor files hold no episodes.{''.join(skipped[:3])}")
    for path, log in logs.items():
        if log.metrics and not log.returns:
            notes.append(f"{path} has metrics, but no returns. {no_returns(log.metrics, returns)}")
    envs = {path: cell(env or log.env_id or UNKNOWN_ENV) for path, log in logs.items()}
    digest = _digest(logs, envs)
    loggers = checked_loggers()
    if not home.has(name):
        home.create(name, name, manifest_of("import", loggers, digest=digest))
    elif Manifest.read(folder).digest != digest:
        raise InputError(
            f"The name {name!r} is taken by other logs or returns. Choose another --name."
        )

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
        "notes": [*notes, *_split_workers(list(logs))],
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
        self._most_points = _most_points(logs.values())
        self._tags = {Tag.NAME: folder.name, Tag.ORIGIN: "import", **provenance()}

    def write(self) -> None:
        name, env = self._folder.name, self._shared_env
        if len(self._logs) == 1:
            self._write_seed(self._folder, name, 0, *self._logs)
            return
        formats = " and ".join(sorted({one for log in self._logs.values() for one in log.formats}))
        about = f"{count(len(self._logs), 'run')} from {formats}{', averaged' if env else ''}."
        params = {"env.id": env} if env else {}
        with self._writer(self._folder, name, "group", about, params, {}) as group:
            root = os.path.commonpath([path.resolve().parent for path in self._logs])
            for number, path in enumerate(self._logs):
                title = cell(f"{name} {path.resolve().relative_to(root).as_posix()}")
                self._write_seed(self._folder / f"seed-{number}", title, number, path)
            if env:  # a mean over different envs says nothing
                self._write_mean(group)
                log_plots(group, group.reader().children(), WINDOW, registered_threshold(env))

    def _write_mean(self, group: RunWriter) -> None:
        curves = defaultdict(list)
        for log in self._logs.values():
            if log.returns and (one := all_series(log).get(log.returns.metric)):
                curves[log.returns.metric].append(pd.Series(one.value, one.step))
        for key, seeds in curves.items():
            curve = metric_curve("", seeds, band="none")
            group.history((x, {key: y}) for x, y in zip(curve.x, curve.value, strict=True))

    def _write_seed(self, folder: Path, name: str, number: int, path: Path) -> None:
        log, env = self._logs[path], self._envs[path]
        facts = facts_of(log, threshold := registered_threshold(env))
        size = (facts["episodes"], "episode") if facts["episodes"] else (len(log.metrics), "metric")
        about = f"{count(*size)} from {' and '.join(log.formats)}."
        params = {"env.id": env, "import.path": cell(path.resolve())}
        tags = {Tag.SEED: str(number)}
        with self._writer(folder, name, "seed", about, params, tags) as writer:
            # A comma in this line would start a cell, and a spreadsheet might run it.
            env_id = json.dumps(env).replace(",", "\\u002c").replace(";", "\\u003b")
            first_line = f'#{{"t_start": {log.t_start or 0.0}, "env_id": {env_id}}}\n'
            file = returns_file(facts.get("returns_kind"))
            writer.artifact(file, first_line + csv_text(log.episodes))
            if log.metrics:
                _save_scalars(writer, log.metrics)
            for row in log.skipped:
                writer.note(cell(f"Skipped {row}"))
            _log_series(writer, all_series(log), self._most_points)
            if solved := facts.get("solved"):
                writer.tags(solved_tags(solved))
            writer.summarize(**facts)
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


def _most_points(logs: Iterable[Log]) -> int:
    sizes = [size for log in logs for size in count_points(log).values()]
    fitting = (n for n in _MOST_POINTS if np.minimum(sizes, n).sum() <= _MOST_POINTS_IN_ALL)
    return next(fitting, _MOST_POINTS[-1])


def _log_series(writer: RunWriter, series: Mapping[str, Series], most: int) -> None:
    """Thinned evenly. Of the points of one step, the last stands."""
    keys = sorted(series)
    for first in range(0, len(keys), _KEYS_AT_ONCE):
        rows: defaultdict[int, dict[str, float]] = defaultdict(dict)
        for key in keys[first : first + _KEYS_AT_ONCE]:
            one = series[key].at(np.isfinite(series[key].value))
            kept = np.linspace(0, len(one.step) - 1, min(len(one.step), most)).round()
            one = one.at(kept.astype(int))
            for step, value in zip(one.step.tolist(), one.value.tolist(), strict=True):
                rows[step][key] = value
        writer.history(sorted(rows.items()))


def _save_scalars(writer: RunWriter, series: Mapping[str, Series]) -> None:
    """Every point, so that the logs themselves need not be kept."""
    step, value, _ = map(np.concatenate, zip(*series.values(), strict=True))
    codes = np.repeat(np.arange(len(series)), [len(one.step) for one in series.values()])
    tag = pd.Categorical.from_codes(codes, pd.Index(series))
    writer.artifact(_SCALARS, csv_text(pd.DataFrame({"tag": tag, "step": step, "value": value})))


def _digest(logs: Mapping[Path, Log], envs: Mapping[Path, str]) -> str:
    """Of what was read, so that files may move between two imports."""
    digest = hashlib.sha256()
    for path, log in logs.items():
        digest.update(f"{envs[path]!r} {len(log.episodes)}".encode())
        digest.update(log.episodes[["r", "l", "step"]].to_numpy(float).tobytes())
        for tag, one in sorted(log.metrics.items()):
            digest.update(f"{tag!r} {log.returns}".encode() + np.r_[one.step, one.value].tobytes())
    return digest.hexdigest()


def _describe(seed: RunRecord, path: Path, log: Log) -> dict[str, Any]:
    return {
        "run_id": run_id_of(seed),
        "path": str(path),
        "env": seed.info.params["env.id"],
        **{fact: getattr(seed.summary, fact) for fact in _FACTS},
        "formats": list(log.formats),
        "metrics": sorted(log.metrics),
        "skipped_rows": len(log.skipped),
        "skipped": [
            {"file": str(row.path), "line": row.line, "reason": row.reason} for row in log.skipped
        ],
    }


def _split_workers(runs: Sequence[Path]) -> list[str]:
    folders = [run.parent for run in runs if run.is_file()]
    return [
        f"Each file given from {folder} is a run of its own. If they belong to one run, "
        "import the folder instead."
        for folder in dict.fromkeys(folders)
        if folders.count(folder) > 1
    ]
