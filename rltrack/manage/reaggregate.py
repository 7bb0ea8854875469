"""Computing a group's or a sweep's means again, once a seed is deleted or restored in MLflow."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from rltrack.analysis.results import score_of
from rltrack.integrations.mlflow.reserved_tags import DESCRIPTION
from rltrack.integrations.mlflow.store import external_uri
from rltrack.storage.home import Home
from rltrack.storage.journal import Event, Journal, Points
from rltrack.storage.labels import Labels, counted
from rltrack.storage.record import RunRecord
from rltrack.text import count, markdown
from rltrack.tracking.artifacts import log_median_videos, log_plots
from rltrack.tracking.means import mean_curve
from rltrack.tracking.writer import RunWriter


def needs_reaggregating(folder: Path) -> bool:
    return _is_stale(RunRecord.read(folder), Labels.read(folder).deleted_parts)


def reaggregate(folder: Path, home: Home) -> bool:
    """Whether anything was logged. A run that is running waits for the next time."""
    if not needs_reaggregating(folder) or home.is_held(folder.name):
        return False
    with home.hold(folder.name):
        top, deleted = RunRecord.read(folder), Labels.read(folder).deleted_parts
        if top.info.kind != "sweep":
            _reaggregate(top, deleted)
            return True
        for cell in counted(top.children()):
            inside = f"{cell.folder.name}/"
            if _is_stale(cell, own := [part for part in deleted if part.startswith(inside)]):
                _reaggregate(cell, own)
        _reaggregate(top, deleted)
    return True


def _is_stale(run: RunRecord, deleted: Sequence[str]) -> bool:
    if run.info.kind == "study" or not run.has_ended:
        return False
    last = run.summary.counted_without or {"parts": []}
    return last["parts"] != deleted or bool(deleted and last["attempt"] != run.attempts)


def _reaggregate(run: RunRecord, deleted: Sequence[str]) -> None:
    ended_at, writer = Journal(run.folder).last_time(), RunWriter(run.folder, reopens=False)
    if run.info.kind == "sweep":
        from rltrack.experiments.sweep_report import log_report

        log_report(writer)
    else:
        seeds = counted(run.seeds())
        Journal(run.folder).append(*_corrected_means(run, seeds))
        writer.tags({DESCRIPTION: _describe(run, seeds)})
        log_median_videos(writer, seeds)
        if seeds and run.file("plots/rolling_reward.png"):
            window = run.info.params.get("stop.window", 100)
            log_plots(writer, seeds, window, seeds[0].summary.threshold)
    writer.finish(run.status, run.error, ended_at)
    writer.summarize(counted_without={"parts": deleted, "attempt": run.attempts})


def _describe(run: RunRecord, seeds: Sequence[RunRecord]) -> str:
    every, text = run.seeds(), run.info.description
    if not (gone := [seed.folder.name for seed in every if seed not in seeds]):
        return text
    text = text.replace(f"mean of {len(every)} seeds", f"mean of {count(len(seeds), 'seed')}")
    where = " of the last point of each curve" if external_uri(run.info.home) else ""
    return f"{text} Deleted, and left out{where}: {markdown(', '.join(gone))}.".strip()


def _corrected_means(run: RunRecord, seeds: Sequence[RunRecord]) -> Iterator[Event]:
    """The parent's means again, at the steps and times that they had."""
    steps, times = defaultdict[str, set[int]](set), dict[int, float]()
    for event, _ in Journal(run.folder).read():
        if event["event"] == "metrics":  # also those that were retracted before
            times.setdefault(event["step"], event["time"])
            for key in event["values"]:
                steps[key].add(event["step"])
    points = {seed.folder: Journal(seed.folder).points() for seed in run.seeds()}
    means: Points = {
        key: mean_curve([(seed, points[seed.folder]) for seed in seeds], key, sorted(own))
        for key, own in steps.items()
        if any(key in of_seed for of_seed in points.values())
    }
    if "score" in steps:
        means["score"] = {} if (score := score_of(run)) is None else {max(steps["score"]): score}
    if external_uri(run.info.home) and seeds:
        # A server deletes no point, but shows the latest of those at the highest step.
        means = {key: {max(own): own[max(own)]} for key, own in means.items() if own}
        times = dict.fromkeys(times, time.time())
    elif means:
        yield {"event": "retract", "steps": dict.fromkeys(means, 0)}
    for step in sorted(times):
        if values := {key: own[step] for key, own in means.items() if step in own}:
            yield {"event": "metrics", "step": step, "time": times[step], "values": values}
