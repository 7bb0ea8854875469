"""Finding the runs under a path, and reading each one whole.

One run often has several logs, in several folders. Each counts once, or a comparison would have
more seeds than were trained.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import TypeVar, get_args

from rltrack.errors import InputError
from rltrack.log_formats.base import Log, SkippedRow
from rltrack.log_formats.follow import EVALUATION_NAME, Format, format_of, reader_for
from rltrack.log_formats.monitor import is_monitor, read_workers
from rltrack.log_formats.returns import Returns, choose_returns, no_returns
from rltrack.log_formats.series import count_points, merge, read_series, repeats, with_returns

Run = TypeVar("Run")
Files = dict[Format, list[Path]]

_BY_PURPOSE = re.compile(r"(train|tb|tensorboard|summaries|monitors?|csv|logs?)(_logs?)?")
_BY_TIME = re.compile(r"\d{10}\.\d+")  # as `add_hparams` names its folder


def read_logs(paths: Iterable[Path], asked: str | None = None) -> tuple[dict[Path, Log], list[str]]:
    """Every run at or under `paths`, once each, and notes on what was joined or left out.

    `asked` is the tag of the returns.
    """
    named = list(paths)
    runs = {run: files for path in named for run, files in find_runs(path).items()}
    resolved = {
        run: frozenset(file.resolve() for own in files.values() for file in own)
        for run, files in runs.items()
    }
    logs, unreadable = {}, []
    for run in distinct(resolved):
        try:
            if run not in named and _is_evaluation(run) and run.parent in runs:
                _drop_evaluation_episodes(run, runs[run])
            logs[run] = replace(_read_run(runs[run], asked), files=resolved[run])
        except InputError as error:
            unreadable.append(str(error))
    if not logs:
        raise InputError("\n".join(unreadable))
    notes = [f"Skipped {reason}" for reason in unreadable]
    _join_subfolders(logs, asked)
    notes += _join_repeats(logs, asked)
    notes += _join_outer_logs(logs, asked)
    return _with_common_returns(logs, asked, notes), notes


def distinct(runs: Mapping[Run, frozenset[Path]]) -> list[Run]:
    """Without the runs whose files are all another's. Of equals, the first stays."""
    firsts: dict[frozenset[Path], Run] = {}
    for run, files in runs.items():
        firsts.setdefault(files, run)
    return [run for files, run in firsts.items() if not any(files < other for other in firsts)]


def find_runs(path: Path) -> dict[Path, Files]:
    """By names alone. A folder such as `tb` or `train` stands in for the one above it."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not path.is_dir():
        guess: Format = "evaluations" if path.suffix.lower() == ".npz" else "monitor"
        return {path: {format_of(path.name) or guess: [path]}}
    runs: defaultdict[Path, Files] = defaultdict(dict)
    for folder, files in _log_folders(path):
        for log_format, own in files.items():
            run = folder
            while run != path and log_format not in runs.get(run.parent, ()):
                is_expected = log_format == "evaluations" and _is_evaluation(run)
                if not (is_expected or _BY_PURPOSE.fullmatch(run.name.lower())):
                    break
                run = run.parent
            runs[run][log_format] = own
    if not runs:
        raise InputError(
            f"{path} holds no *monitor.csv, *monitor.json, TensorBoard event file, progress.csv, "
            "progress.txt or evaluations.npz."
        )
    return dict(sorted(runs.items()))


def _log_folders(root: Path) -> Iterator[tuple[Path, Files]]:
    """Parents first. Runs are often gathered by links, so those are followed, but never upwards."""
    seen = set(root.resolve().parents)
    for place, folders, names in os.walk(root, followlinks=True):
        if (target := Path(place).resolve()) in seen:
            folders.clear()
            continue
        seen.add(target)
        folders.sort(key=lambda name: (Path(place, name).is_symlink(), name))
        files: Files = {}
        for name in sorted(names):
            if log_format := "monitor" if is_monitor(name) else format_of(name):
                files.setdefault(log_format, []).append(Path(place, name))
        yield Path(place), files


def _is_evaluation(path: Path) -> bool:
    return bool(EVALUATION_NAME.fullmatch(path.name.lower())) or path.name == "test"


def _drop_evaluation_episodes(run: Path, files: Files) -> None:
    if files.pop("monitor", None) and not files:
        raise InputError(f"{run}: it holds the evaluations of the run beside it.")


def _read_run(files: Files, asked: str | None) -> Log:
    """A format that cannot be read costs only itself."""
    logs, problems = [], []
    for log_format in filter(files.__contains__, get_args(Format)):
        own = files[log_format]
        try:
            if log_format == "monitor":
                logs.append(_read_monitors(own, asked))
            else:
                logs.append(read_series([reader_for(file, log_format) for file in own]))
        except InputError as error:
            problems.append((own[0], str(error)))
    if not logs:
        raise InputError("\n".join(message for _, message in problems))
    log = reduce(merge, logs)
    lost = [SkippedRow(file, None, text.removeprefix(f"{file}: ")) for file, text in problems]
    return replace(log, skipped=[*lost, *log.skipped])


def _read_monitors(files: Sequence[Path], asked: str | None) -> Log:
    workers = [file for file in files if not _is_evaluation(file)] or files
    try:
        log = read_workers(workers)
    except InputError:
        if not is_monitor(files[0].name):  # it may be a progress.csv under another name
            with suppress(InputError):
                log = read_series([reader_for(files[0], "progress")])
                if asked or _returns_of(log, asked):
                    return log
        raise
    reason = "it holds the evaluations of the run beside it"
    others = [SkippedRow(file, None, reason) for file in files if file not in workers]
    return replace(log, skipped=[*others, *log.skipped])


def _returns_of(log: Log, asked: str | None) -> Returns | None:
    counts = count_points(log)
    return choose_returns(counts, asked) or choose_returns(counts)


def _join_subfolders(logs: dict[Path, Log], asked: str | None) -> None:
    """A script may have more writers, and `add_scalars` makes a folder for each of its lines."""
    for place in sorted(logs, reverse=True):
        log, outer = logs[place], next(filter(logs.__contains__, place.parents), None)
        if outer is None or "monitor files" in log.formats:
            continue
        name = place.relative_to(outer).as_posix()
        if (
            _is_evaluation(place)
            or _BY_TIME.fullmatch(name)
            or all(name.startswith(f"{tag.replace('/', '_')}_") for tag in log.metrics)
            or _has_only_others(log, logs[outer], asked)
        ):
            tags = {f"{name}/{t.removeprefix(f'{name}/')}": one for t, one in log.metrics.items()}
            logs[outer] = merge(logs[outer], replace(logs.pop(place), metrics=tags))


def _has_only_others(log: Log, outer: Log, asked: str | None) -> bool:
    """Whether the outer log has the returns, and this one in the same format has none."""
    is_alike = set(log.formats) <= set(outer.formats)
    return is_alike and not _returns_of(log, asked) and bool(_returns_of(outer, asked))


def _join_repeats(logs: dict[Path, Log], asked: str | None) -> Iterator[str]:
    """RL Zoo, for one, keeps a run's event files and its monitor files in two trees."""
    for place in list(logs):
        log = logs[place]
        if not (returns := _returns_of(log, asked)) or returns.tag not in log.metrics:
            continue
        for twin, other in logs.items():
            if set(log.formats).isdisjoint(other.formats) and repeats(log, other, returns):
                logs[twin] = merge(other, logs.pop(place))
                yield f"{place} has the same returns as {twin}, so they count as one run."
                break


def _join_outer_logs(logs: dict[Path, Log], asked: str | None) -> Iterator[str]:
    """A log above one run in another format is that run's. Above several, it is no seed's."""
    for place in sorted(logs, reverse=True):
        if not (inner := [one for one in logs if place in one.parents]):
            continue
        log, returns = logs[place], _returns_of(logs[place], asked)
        if len(inner) == 1 and set(log.formats).isdisjoint(logs[inner[0]].formats):
            logs[place] = merge(log, logs.pop(inner[0]))
        elif not (returns and returns.is_training) and any(
            _returns_of(logs[one], asked) for one in inner
        ):
            del logs[place]
            yield f"Skipped the {' and '.join(log.formats)} of {place}, which holds other runs."


def _with_common_returns(
    logs: Mapping[Path, Log], asked: str | None, notes: list[str]
) -> dict[Path, Log]:
    """Seeds are scored by one tag, if there is any that they all have."""
    counts = {place: count_points(log) for place, log in logs.items()}
    chosen = {place: choose_returns(own, asked) for place, own in counts.items()}
    scored = [counts[place] for place in logs if chosen[place]]
    if asked and not scored:
        raise no_returns({tag for own in counts.values() for tag in own}, asked)
    totals = sum(map(Counter, scored), Counter[str]())
    shared = {tag: total for tag, total in totals.items() if all(tag in own for own in scored)}
    if common := choose_returns(shared, asked):
        chosen = {place: own and common for place, own in chosen.items()}
    elif scored:
        tags = {returns.tag: place for place, returns in chosen.items() if returns}
        examples = ", ".join(f"{tag} in {place}" for tag, place in tags.items())
        notes.append(f"These runs have no returns in common, so each has its own: {examples}.")
    return {place: with_returns(log, chosen[place], place) for place, log in logs.items()}
