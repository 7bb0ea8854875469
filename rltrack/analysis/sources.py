"""What can be plotted: a run or study by name, an MLflow run id, or monitor files."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from rltrack.config.env_names import short_name
from rltrack.errors import InputError
from rltrack.store.home import Home
from rltrack.store.mlflow_store import read_link
from rltrack.store.monitor import find_monitor_runs, read_monitor
from rltrack.store.stored import EPISODES, RECORD, StoredRun


@dataclass(frozen=True)
class Seed:
    episodes: pd.DataFrame
    metrics: Callable[[], dict[str, pd.Series]] = dict


@dataclass(frozen=True)
class Source:
    label: str
    env: str
    seeds: list[Seed]
    threshold: float | None = None
    notes: list[str] = field(default_factory=list)
    """What was left out."""


def find_source(text: str, home: Home) -> Source:
    if home.has(text):
        return _from_run(StoredRun.named(home, text))
    if Path(text).exists():
        return _from_monitors(Path(text))
    if re.fullmatch(r"[0-9a-f]{32}", text):
        for record in home.path.glob(f"runs/**/{RECORD}"):
            if read_link(record.parent).get("run_id") == text:
                return _from_run(StoredRun.read(record.parent))
    try:
        return _from_run(StoredRun.named(home, text))
    except InputError as error:
        raise InputError(f"{error} Nor is it a run id or a monitor file.") from None


def _from_run(run: StoredRun) -> Source:
    seeds = [seed for seed in run.seeds() if (seed.folder / EPISODES).exists()]
    return Source(
        label=run.info.name,
        env=short_name(run.info.params["env.id"]),
        seeds=[Seed(seed.episodes(), seed.metrics) for seed in seeds],
        threshold=seeds[0].summary.get("threshold") if seeds else None,
    )


def _from_monitors(path: Path) -> Source:
    logs = [read_monitor(run) for run in find_monitor_runs(path) or [path]]
    return Source(
        label=str(path),
        env=logs[0].env_id or "Unknown env",
        seeds=[Seed(log.episodes) for log in logs],
        notes=[f"Skipped {row}" for log in logs for row in log.skipped],
    )
