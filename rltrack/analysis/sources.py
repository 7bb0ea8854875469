"""What can be plotted and compared: runs by name, glob, part or MLflow id; or other tools' logs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import pandas as pd

from rltrack.analysis.lookup import find_parts_of_any, find_run, not_found
from rltrack.analysis.param_differences import (
    Settings,
    complete,
    differing_params,
    name_env,
    settings_of,
    what_sets_apart,
)
from rltrack.analysis.trials import cell_number, is_minimized, rank, read_trials, trial_folder
from rltrack.config.env_names import short_name
from rltrack.core.episode import TEST_SET
from rltrack.core.tags import Tag
from rltrack.errors import InputError
from rltrack.log_formats.base import Log, Series, SkippedRow
from rltrack.log_formats.monitor import files_of, read_monitor
from rltrack.log_formats.returns import WINDOW, Returns, no_returns
from rltrack.log_formats.runs import distinct, read_logs
from rltrack.log_formats.series import all_series
from rltrack.storage.home import Home, is_glob
from rltrack.storage.labels import counted
from rltrack.storage.record import RunRecord, is_started, returns_file
from rltrack.storage.summary import Summary, WinnerSummary
from rltrack.text import cell, count


def registered_threshold(env_id: str | None) -> float | None:
    spec = gymnasium.registry.get(env_id or "")
    return spec.reward_threshold if spec else None


def threshold_of(seed: RunRecord) -> float | None:
    """As its summary has it, or else its params, or else Gymnasium."""
    params = seed.info.params
    known = [seed.summary.threshold, params.get("stop.threshold")]
    registered = registered_threshold(short_name(str(params.get("env.id"))))
    return next((one for one in known if one is not None), registered)


def first_solved(episodes: pd.DataFrame, threshold: float | None) -> dict[str, int] | None:
    """The episode and the step at which a full window first reached the threshold."""
    if threshold is None:
        return None
    reached = (episodes["r"].rolling(WINDOW).mean() >= threshold).to_numpy()
    if not reached.any():
        return None
    index = int(reached.argmax())
    return {"episode": index + 1, "step": int(episodes["step"].iloc[index])}


def last_rolling_return(episodes: pd.DataFrame) -> float | None:
    return float(episodes["r"].tail(WINDOW).mean()) if len(episodes) else None


def facts_of(log: Log, threshold: float | None) -> dict[str, Any]:
    """The fields of a Summary that another tool's log tells."""
    rows, returns = log.episodes, log.returns
    series = log.metrics.values()
    facts = {
        "steps": int(max([rows["step"].max() if len(rows) else 0, *(s.step[-1] for s in series)])),
        "seconds": float(np.nanmax([0, *rows["t"].nlargest(1), *(s.seconds[-1] for s in series)])),
        "episodes": 0,
        "threshold": threshold,
    }
    if returns is None or rows.empty:
        return facts
    score = float(rows["r"].iloc[-1]) if returns.is_mean else last_rolling_return(rows)
    # A mean does not say how many episodes it is of, so it cannot show a full window.
    solved = None if returns.is_mean else first_solved(rows, threshold)
    return facts | returns.summary(len(rows), score) | {"solved": solved}


UNKNOWN_ENV = "Unknown env"
_MOST_SKIPS_NAMED = 20


@dataclass(frozen=True, eq=False)
class Seed:
    name: str
    files: frozenset[Path]
    returns: pd.DataFrame
    """Its episodes, or the means that it logged in their place."""
    summary: Summary
    run: RunRecord | None = None
    """None for another tool's log."""
    series: Mapping[str, Series] = field(default_factory=dict)
    """The metrics of such a log."""

    @property
    def episodes(self) -> pd.DataFrame:
        return self.returns.iloc[: 0 if self.summary.has_mean_returns else None]

    def metrics(self) -> dict[str, pd.Series]:
        if self.run:
            return self.run.metrics()
        return {key: pd.Series(one.value, one.step).dropna() for key, one in self.series.items()}

    def why_no_returns(self) -> str | None:
        """If it is another tool's log, and has only other metrics."""
        is_foreign = not self.run or self.run.info.tags.get(Tag.ORIGIN) == "import"
        if not is_foreign or len(self.returns) or not (tags := self.metrics()):
            return None
        again = " when you import it" if self.run else ""
        return f"{str(no_returns(tags)).removesuffix('.').replace('It', 'it', 1)}{again}."


@dataclass(frozen=True, eq=False)
class Source:
    """Seeds of one method on one env."""

    label: str
    env_id: str
    seeds: Sequence[Seed]
    threshold: float | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    is_labelled: bool = False
    """Whether the user chose its label."""
    is_matched: bool = False
    """Whether it came by a glob or as a part, so that its name may say little."""
    sweep: str | None = None
    """The one that it is a cell of."""
    cell_number: int | None = None
    env_name: str | None = None
    """Tells its env from others of the same id, beside which it is shown."""
    winner: WinnerSummary = field(default_factory=lambda: WinnerSummary())
    """Of the study that it stands for."""

    @property
    def env(self) -> str:
        return self.env_name or self.env_id

    @property
    def is_baseline(self) -> bool:
        return all(seed.run and seed.run.summary.is_baseline for seed in self.seeds)

    @property
    def was_trained_here(self) -> bool:
        """If so, its params say all there is to say about its env."""
        return all(seed.run and Tag.ORIGIN not in seed.run.info.tags for seed in self.seeds)


def find_sources(
    texts: Iterable[str | Path], home: Home, returns: str | None = None, metric: str | None = None
) -> tuple[list[Source], list[str]]:
    """The sources, and a line about each thing that is left out of them.

    `LABEL=SOURCE` renames one, and those that share a label and an env pool their seeds.
    `returns` is the tag to read from other tools' logs. Test sets tell envs apart only if the
    `metric` that is wanted comes from them.
    """
    notes: list[str] = []
    named = dict.fromkeys(map(str, texts))
    parts = [part for text in named for part in _find(text, home, notes, returns)]
    if returns and all(seed.run for part in parts for seed in part.seeds):
        tag = Returns.parse(returns).tag
        if any(seed.summary.returns_tag != tag for part in parts for seed in part.seeds):
            raise InputError(
                "--returns chooses among the tags of log files, and a stored run keeps its "
                f"returns. Use `plot --metric` or `compare --score` for its {tag}."
            )
    on_test_set = TEST_SET in (metric or "")
    parts = _tell_envs_apart(_guess_unknown_envs(parts, notes), notes, on_test_set=on_test_set)
    sources = _pool(_label_by_differences(_tell_sweeps_apart(parts)), notes)
    return sources, list(dict.fromkeys(map(cell, notes)))


def sources_of_run(run: RunRecord, notes: list[str], name: str | None = None) -> list[Source]:
    """One source, unless its seeds were imported from several envs. `name` is for the notes."""
    parts, seeds = [], run.seeds()
    kept = counted(seeds)
    for seed in seeds:
        who = f"seed {seed.seed} of {name}" if name else seed.info.name
        if seed not in kept:
            notes.append(f"Left out {who}: it is deleted in MLflow.")
            continue
        if not (path := seed.file(returns_file(seed.summary.returns_kind))):
            notes.append(f"Left out {who}: it has logged no episodes.")
            continue
        log, params = read_monitor(path), seed.info.params
        if seed.has_ended:  # whose last row may be on its way
            notes += describe_skips(log.skipped)
        env = short_name(str(params.get("env.id") or UNKNOWN_ENV))
        own = Seed(who, files_of(path), log.episodes, seed.summary, seed)
        source = Source(cell(run.info.name), cell(env), [own], threshold_of(seed), params)
        parts.append(replace(source, winner=run.summary.winner))
    notes += _health_notes(name or run.info.name, kept)
    return _pool(_guess_unknown_envs(parts, notes), notes)


def by_env(sources: Iterable[Source]) -> dict[str, list[Source]]:
    grouped: dict[str, list[Source]] = {}
    for source in sources:
        grouped.setdefault(source.env, []).append(source)
    return grouped


def describe_skips(skipped: Sequence[SkippedRow]) -> list[str]:
    lines = [f"Skipped {row}" for row in skipped[:_MOST_SKIPS_NAMED]]
    if rest := len(skipped) - len(lines):
        lines.append(f"Skipped {count(rest, 'more row')}; `rltrack import --json` lists them all.")
    return lines


def _health_notes(name: str, seeds: Sequence[RunRecord]) -> list[str]:
    """A warning holds for the seeds that gave it, and its numbers for the first of those."""
    by_kind: dict[str, list[RunRecord]] = {}
    for seed in seeds:
        for kind in seed.summary.health:
            by_kind.setdefault(kind, []).append(seed)
    notes = []
    for kind, (first, *others) in by_kind.items():
        where = name if len(seeds) == 1 else f"seed {first.seed} of {name}"
        note = f"In {where}, {first.summary.health[kind]}"
        if others:
            note += f" {len(others) + 1} of its {len(seeds)} seeds have this warning."
        elif len(seeds) > 1:
            note += f" Only 1 of its {len(seeds)} seeds has this warning."
        notes.append(note)
    return notes


def _find(text: str, home: Home, notes: list[str], returns: str | None) -> list[Source]:
    """A label and a source may both contain `=`, so the source is the longest end that is one."""
    starts = [0, *(index + 1 for index, char in enumerate(text) if index and char == "=")]
    refusals = []
    for start in starts:
        try:
            sources = _find_unlabelled(text[start:], home, notes, returns)
        except InputError as error:
            refusals.append(error)
            continue
        if sources is not None:
            label: dict[str, Any] = (
                {"label": cell(text[: start - 1]), "is_labelled": True} if start else {}
            )
            return [replace(source, **label) for source in sources]
    if refusals:
        raise refusals[-1]
    raise not_found("run, study or log", text[starts[-1] :] or text, home)


def _find_unlabelled(
    text: str, home: Home, notes: list[str], returns: str | None
) -> list[Source] | None:
    if not text:
        return None
    if not home.has(text) and _exists(Path(text).expanduser()):
        return _from_logs(Path(text).expanduser(), notes, returns)
    if matches := _matches(text, home):
        return [
            replace(source, is_matched=not source.sweep)
            for run in matches
            for source in _from_run(run, notes)
        ]
    run = find_run(text, home)
    return _from_run(run, notes) if run else None


def _from_run(run: RunRecord, notes: list[str]) -> list[Source]:
    if run.info.kind != "sweep":
        return _from_leading_trial(run, notes) or sources_of_run(run, notes)
    sources = []
    for part in counted(run.children()):
        number, label = cell_number(part), part.info.tags[Tag.CELL]
        name = label if number is None else f"cell {number} ({label})"
        if not (own := sources_of_run(part, notes, name)):
            notes.append(f"Left out {name}: none of its seeds has trained.")
        method = part.info.tags[Tag.METHOD]
        sources += [replace(o, label=method, sweep=run.info.name, cell_number=number) for o in own]
    return sources


def _tell_sweeps_apart(parts: Sequence[Source]) -> list[Source]:
    """A cell goes by its method, unless another source on its env has that label too."""
    owners = defaultdict(set)
    for part in parts:
        owners[part.label, part.env].add(part.sweep)
    clashing = {sweep for sweeps in owners.values() if len(sweeps) > 1 for sweep in sweeps}
    return [
        replace(part, label=cell(f"{part.sweep}: {part.label}"))
        if part.sweep and part.sweep in clashing and not part.is_labelled
        else part
        for part in parts
    ]


def _matches(text: str, home: Home) -> list[RunRecord]:
    """Of a glob, or of a path into a run."""
    pattern, _, part = text.partition("/")
    if not (is_glob(pattern) or (part and home.has(pattern))):
        return []
    names = home.matching(pattern, may_be_empty=True)
    if part:
        return find_parts_of_any(names, part, home)
    return [RunRecord.named(home, name) for name in names if is_started(home.folder(name))]


def _label_by_differences(parts: Sequence[Source]) -> list[Source]:
    labels = {}
    for own in by_env(part for part in parts if part.is_matched).values():
        apart = what_sets_apart({part.label: part.params for part in own})
        agents = {part.params.get("agent.name") for part in own}
        for part in own:
            words = apart[part.label]
            if len(agents) > 1 and "agent.name" in part.params:
                words = [short_name(part.params["agent.name"]), *words]
            if words and not part.is_labelled:
                labels[part] = cell(f"{part.label} ({', '.join(words)})")
    return [replace(part, label=labels.get(part, part.label)) for part in parts]


def _from_leading_trial(run: RunRecord, notes: list[str]) -> list[Source]:
    """What stands for a study that has complete trials but no winner yet. Otherwise nothing."""
    if run.info.kind != "study" or run.summary.winner:
        return []
    if not (ranking := rank(read_trials(run), minimize=is_minimized(run))):
        return []
    name, number = run.info.name, ranking[0]["number"]
    notes.append(
        f"The study {name} {run.summary.lack_of_winner} Its best trial so far, {number}, stands "
        "for it, on the seeds that chose it and so flatter it."
    )
    trial = RunRecord.read(run.info.folder / trial_folder(number), run.info)
    label = cell(f"{name} (trial {number}, best so far)")
    return [replace(source, label=label) for source in sources_of_run(trial, notes)]


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _from_logs(path: Path, notes: list[str], returns: str | None) -> list[Source]:
    logs, remarks = read_logs([path], returns)
    notes += remarks
    parts = []
    for place, log in logs.items():
        notes += describe_skips(log.skipped)
        threshold = registered_threshold(log.env_id)
        summary = Summary(**facts_of(log, threshold))
        seed = Seed(str(place), log.files, log.episodes, summary, series=all_series(log))
        parts.append(Source(cell(path), cell(log.env_id or UNKNOWN_ENV), [seed], threshold))
    return parts


def _guess_unknown_envs(parts: Sequence[Source], notes: list[str]) -> list[Source]:
    """Stable-Baselines3 often records no env. Beside a single known one, that is surely it."""
    known = {part.env_id for part in parts} - {UNKNOWN_ENV}
    if len(known) != 1:
        return list(parts)
    [env] = known
    unknown = dict.fromkeys(part.label for part in parts if part.env_id == UNKNOWN_ENV)
    notes += [f"{label} names no env, so it is taken as {env}." for label in unknown]
    return [replace(part, env_id=env) for part in parts]


def _tell_envs_apart(
    parts: Sequence[Source], notes: list[str], *, on_test_set: bool
) -> list[Source]:
    names: dict[Source, str] = {}
    for env_id in dict.fromkeys(part.env_id for part in parts):
        settings = {
            part: settings_of(part.params, on_test_set=on_test_set)
            for part in parts
            if part.env_id == env_id
        }
        settings = _with_known_defaults(settings)
        trained = _unique(own for part, own in settings.items() if part.was_trained_here)
        for part, own in settings.items():
            if not part.was_trained_here:
                settings[part] = complete(own, trained)
                if (settings[part].keys() - own.keys()) - {"from"}:
                    notes.append(
                        f"{part.label} does not say how {env_id} was set up, so it is taken to "
                        "have the kwargs and wrappers of the others."
                    )
        everyones = _unique(settings.values())
        names |= {part: name_env(env_id, own, everyones) for part, own in settings.items()}
        if len(envs := dict.fromkeys(names[part] for part in settings)) > 1:
            notes.append(
                f"{env_id} was set up in {len(envs)} ways, so each counts as an env of its own: "
                f"{'; '.join(envs)}."
            )
    return [replace(part, env_name=names[part]) for part in parts]


def _with_known_defaults(settings: dict[Source, Settings]) -> dict[Source, Settings]:
    """A run that leaves a kwarg out has the default, which another run may have spelled out."""
    completed = dict(settings)
    for part, own in settings.items():
        for name in part.seeds[0].summary.default_kwargs:
            default = {key: one for key, one in own.items() if key.partition(".")[0] == name}
            for other, theirs in completed.items():
                lacks_it = all(key.partition(".")[0] != name for key in theirs)
                if lacks_it and other.was_trained_here and theirs.get("from") == own.get("from"):
                    completed[other] = {**theirs, **default}
    return completed


def _unique(settings: Iterable[Settings]) -> list[Settings]:
    return list({repr(one): one for one in settings}.values())


def _pool(parts: Sequence[Source], notes: list[str]) -> list[Source]:
    pools: dict[tuple[str, str], list[Source]] = {}
    for part in parts:
        pools.setdefault((part.label, part.env), []).append(part)
    pooled = []
    for (label, env), own in pools.items():
        if keys := differing_params({str(i): part.params for i, part in enumerate(own)}):
            notes.append(f"{label} pools runs on {env} that differ in {', '.join(keys)}.")
        # A seed that is named twice would narrow the intervals.
        seeds = distinct({seed: seed.files for part in own for seed in part.seeds})
        for seed in list(seeds):
            if original := next((o for o in seeds[: seeds.index(seed)] if _is_copy(seed, o)), None):
                notes.append(
                    f"{seed.name} is a copy of {original.name}, so it counts once in {label}."
                )
                seeds.remove(seed)
        pooled.append(replace(own[0], seeds=seeds))
    return pooled


def _is_copy(a: Seed, b: Seed) -> bool:
    """One is the other's copied or unpacked folder, or was imported from the other's files."""
    if a.run and b.run:
        is_related = bool(set(a.run.uids) & set(b.run.uids) - {""})
    else:
        is_related = bool(a.run or b.run) and len(a.returns) > 0
    columns = ["r", "l", "t"]
    return (
        is_related
        and len(a.returns) == len(b.returns)
        and np.allclose(a.returns[columns], b.returns[columns], rtol=0, atol=1e-5)
    )
