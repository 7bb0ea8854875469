"""A log's scalars as whole series: read from its files, and chosen as its returns."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from rltrack.errors import InputError
from rltrack.log_formats.base import FileReader, Log, Series, SkippedRow
from rltrack.log_formats.follow import RunReader
from rltrack.log_formats.returns import EPISODE_RETURNS, WINDOW, Returns, usual_among
from rltrack.text import count

_NAMES = {"r": "episode_return", "l": "episode_length"}


def read_series(readers: Sequence[FileReader]) -> Log:
    """Of one run's files in one format. Raises InputError if they hold no scalar.

    A file that was begun after the others had ended, as by a resume, replaces the steps that it
    logs again. The pause before it is left out of the clock.
    """
    files = [(reader, _read_file(reader)) for reader in readers]
    skipped = [row for reader in readers for row in reader.skipped]
    if not (files := sorted((one for one in files if one[1]), key=lambda f: f[0].t_start or 0)):
        why = [f"line {row.line}: {row.reason}" if row.line else row.reason for row in skipped]
        raise InputError(
            f"{readers[0].path}: nothing could be read as {readers[0].format_name} "
            f"({why[0] if why else 'it holds no scalars'})."
        )

    metrics: dict[str, Series] = {}
    t_start = files[0][0].t_start
    clock, ended_at = 0.0, t_start or 0.0
    for reader, own in files:
        pause = (reader.t_start or 0.0) - ended_at
        start, repeated = clock + min(pause, 0), 0
        for tag, new in own.items():
            old = metrics.get(tag, new.at(slice(0)))
            if pause >= 0 and len(old.step) and new.step[-1] >= old.step[0]:
                repeated += int((old.step >= new.step[0]).sum())
                old = old.at(old.step < new.step[0])
            metrics[tag] = _joined(old, new._replace(seconds=new.seconds + start))
        seconds = max(np.nanmax(series.seconds, initial=0) for series in own.values())
        clock, ended_at = max(clock, start + seconds), ended_at + max(pause + seconds, 0)
        if repeated:
            reason = f"{count(repeated, 'point')} of earlier files, whose steps it logs again"
            skipped.append(SkippedRow(reader.path, None, reason))
    env_id = next(filter(None, (reader.env_id for reader in readers)), None)
    formats = (readers[0].format_name,)
    return Log(_rows(None), env_id, t_start, skipped, formats=formats, metrics=metrics)


def merge(log: Log, other: Log) -> Log:
    """Two logs of one run. Of a tag in both, the other only adds later steps."""
    metrics = dict(log.metrics)
    for tag, new in other.metrics.items():
        old = metrics.get(tag)
        metrics[tag] = _joined(old, new.at(new.step > old.step[-1])) if old else new
    return Log(
        episodes=other.episodes if log.episodes.empty else log.episodes,
        env_id=log.env_id or other.env_id,
        t_start=log.t_start or other.t_start,
        skipped=[*log.skipped, *other.skipped],
        files=log.files | other.files,
        formats=tuple(dict.fromkeys(log.formats + other.formats)),
        metrics=metrics,
    )


def count_points(log: Log) -> dict[str, int]:
    """Of each tag that could be its returns."""
    return {tag: len(series.step) for tag, series in (log.metrics | _columns(log)).items()}


def with_returns(log: Log, returns: Returns | None, place: Path) -> Log:
    """With that series in the place of a monitor file's episodes."""
    if returns is None or (returns == EPISODE_RETURNS and len(log.episodes)):
        return replace(log, returns=returns)
    metrics, skipped = log.metrics | _columns(log), list(log.skipped)
    series, lengths = metrics[returns.tag], metrics.get(returns.length_tag or "")
    rows = _rows(series)
    if lengths and np.array_equal(lengths.step, series.step) and (lengths.value >= 0).all():
        rows["l"] = lengths.value.clip(max=2**52).astype(int)
    is_finite = np.isfinite(series.value)
    # Means begin with NaN until an episode has ended, which is no fault.
    if lost := int((~is_finite[is_finite.argmax() :]).sum()):
        reason = f"{count(lost, 'point')} of {returns.tag}, for being NaN or infinite"
        end = "" if is_finite[-1] else ". The last is among them, so the run may have diverged"
        skipped.append(SkippedRow(place, None, reason + end))
    rows = rows[is_finite].reset_index(drop=True)
    return replace(log, episodes=rows, skipped=skipped, metrics=metrics, returns=returns)


def all_series(log: Log) -> dict[str, Series]:
    """Its own, and its returns and evaluations under the names that rltrack's runs use."""
    series = dict(log.metrics)
    if tested := next((one for one in usual_among(series) if not one.is_training), None):
        series[tested.metric] = series[tested.tag]
    if log.returns is None or log.episodes.empty:
        return series
    window = 1 if log.returns.is_mean else WINDOW
    curve = _column(log.episodes, log.episodes["r"].rolling(window, 1).mean())
    columns = {} if log.returns.is_mean else _columns(log)
    return {**series, **columns, log.returns.metric: curve}


def repeats(log: Log, other: Log, returns: Returns) -> bool:
    """Whether these means are another log's too, or are those of its episodes."""
    if returns.tag in other.metrics:
        known = other.metrics[returns.tag].value
    elif returns.kind == "means":
        known = other.episodes["r"].rolling(WINDOW, 1).mean().to_numpy(float)
    else:
        return False
    values, known = (
        np.unique(one[np.isfinite(one)]) for one in (log.metrics[returns.tag].value, known)
    )
    if len(values) < 3 or not len(known):  # equal by chance, as at a task's highest return
        return False
    slack = 1e-6 * (1 + abs(values))  # event files hold 32 bits
    is_found = known.searchsorted(values - slack) < known.searchsorted(values + slack)
    # Workers that end episodes at the same step may be in another order.
    return bool(is_found.mean() >= 0.9)


def _read_file(reader: FileReader) -> dict[str, Series]:
    numbers: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
    for scalar in RunReader().read_file(reader, is_complete=True):
        numbers[scalar.tag].extend(scalar[1:])
    found = {}
    for tag, own in numbers.items():
        step, value, seconds = np.frombuffer(own).reshape(-1, 3).T
        if len(step) > 1 and not step.any():  # they were logged without one
            step = np.arange(1.0, len(step) + 1)
        found[tag] = _joined(Series(step.clip(0, 2**53).astype(int), value, seconds))
    return found


def _joined(*parts: Series) -> Series:
    series = Series(*map(np.concatenate, zip(*parts, strict=True)))
    return series.at(series.step.argsort(kind="stable"))


def _rows(series: Series | None) -> pd.DataFrame:
    step, value, seconds = series or Series(np.empty(0, int), np.empty(0), np.empty(0))
    clock = pd.Series(seconds).ffill().fillna(0).round(6)
    return pd.DataFrame({"r": value, "l": np.diff(step, prepend=0), "t": clock, "step": step})


def _columns(log: Log) -> dict[str, Series]:
    """The episodes' columns of numbers."""
    table = log.episodes.select_dtypes(["number", "bool"]).drop(columns=["t", "step"])
    return {
        f"train/{_NAMES.get(name, name)}": _column(log.episodes, table[name])
        for name in (table if len(table) else ())
    }


def _column(episodes: pd.DataFrame, values: pd.Series) -> Series:
    return Series(episodes["step"].to_numpy(), values.to_numpy(float), episodes["t"].to_numpy())
