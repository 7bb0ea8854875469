"""Finding the runs under a path, and reading each one whole."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from rltrack.errors import InputError
from rltrack.log_formats.base import Log, LogFormat
from rltrack.log_formats.monitor import MONITOR

Run = TypeVar("Run")

FORMATS = (MONITOR,)
"""The first format that finds a run reads it. Monitor files may have any name, so come last."""


def read_logs(paths: Iterable[Path]) -> tuple[dict[Path, Log], list[str]]:
    """Every run at or under `paths`, once each, and why the others could not be read."""
    named = list(paths)
    formats = {run: found for path in named for run, found in _find_runs(path).items()}
    files = {run: log_format.files_of(run) for run, log_format in formats.items()}
    logs, unreadable = {}, []
    for run in distinct(files):
        if formats[run].is_evaluation(run.resolve()) and run not in named:
            unreadable.append(f"{run}: it holds the evaluations of the run beside it.")
            continue
        try:
            logs[run] = replace(
                formats[run].read(run), files=files[run], format_name=formats[run].name
            )
        except InputError as error:
            unreadable.append(str(error))
    if not logs:
        raise InputError("\n".join(unreadable))
    return logs, unreadable


def distinct(runs: Mapping[Run, frozenset[Path]]) -> list[Run]:
    """Without the runs whose files are all another's. Of equals, the first stays."""
    firsts: dict[frozenset[Path], Run] = {}
    for run, files in runs.items():
        firsts.setdefault(files, run)
    return [run for files, run in firsts.items() if not any(files < other for other in firsts)]


def _find_runs(path: Path) -> dict[Path, LogFormat]:
    found: dict[Path, LogFormat] = {}
    for log_format in FORMATS:
        for run in log_format.find_runs(path):
            found.setdefault(run, log_format)
    return found or {path: MONITOR}  # whose reader then says what is missing
