"""Starting and resuming a sweep, and its table and report."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from rltrack.analysis.differences import differing_keys
from rltrack.analysis.results import is_cut, score_of
from rltrack.analysis.trials import cell_folder
from rltrack.config.env_names import short_name
from rltrack.config.schema import Component, RunConfig
from rltrack.config.variables import fill, read_secrets, write_secrets
from rltrack.core.tags import Tag
from rltrack.errors import InputError, RunFailedError, naming_a_full_disk
from rltrack.execution.job import JobResult
from rltrack.execution.pool import Assignment, Pool, dispatch
from rltrack.experiments.lifecycle import ending, pool_at
from rltrack.experiments.sweep_grid import Cell, Request, Sweep, SweepConfig, define_sweep
from rltrack.experiments.train import given_name
from rltrack.integrations.mlflow.keys import DESCRIPTION
from rltrack.storage.home import Home
from rltrack.storage.journal import Journal
from rltrack.storage.labels import counted
from rltrack.storage.record import RunRecord, is_finished, is_started
from rltrack.system import crashes, interrupts
from rltrack.text import CUT_NOTE, cell, count, markdown, marked, param, span
from rltrack.tracking.artifacts import optional
from rltrack.tracking.code import log_code, provenance, store_code
from rltrack.tracking.shipping import shipping
from rltrack.tracking.writer import RunWriter, add_result
from rltrack.training.job import TrainingJob, experiment_of, params_of
from rltrack.tuning.edits import note_edits

_LINKS = {"report.html": "The report", "table.csv": "All cells"}
_MOST_ENVS = 10


class _Scored(NamedTuple):
    score: float
    returns: list[float]
    run: RunRecord

    @property
    def name(self) -> str:
        return markdown(f"{self.run.info.tags[Tag.CELL]} ({self.run.folder.name})")


def log_outputs(writer: RunWriter) -> None:
    # pandas and SciPy would put off the first step by two seconds.
    from rltrack.analysis.api import compare
    from rltrack.analysis.paper_table import as_csv

    # There is nothing to compare if every cell has failed.
    with optional(writer, "the sweep's table and report"), suppress(InputError):
        report = compare(writer.folder.name, home=writer.reader().info.home)
        writer.artifact("table.csv", as_csv(report))
        writer.artifact("report.html", report.html())
    writer.tags({DESCRIPTION: _describe(writer.reader())})


def _describe(sweep: RunRecord) -> str:
    """For MLflow's page, which folds away all but the first few lines."""
    by_env = _rank_on_each_env(sweep)
    if len(by_env) > 1 and all(len(ranked) == 1 for ranked in by_env):
        verdicts = [f"{_verdict('highest score', by_env[0])} Each cell has an env of its own."]
    else:
        title = "best cell" if len(by_env) == 1 else "best cell on its env"
        verdicts = [_verdict(title, ranked) for ranked in by_env[:_MOST_ENVS]]
        if rest := len(by_env[_MOST_ENVS:]):
            verdicts.append(f"The report has {count(rest, 'more env')}.")
    links = [f"[{text}](./{name})" for name, text in _LINKS.items() if sweep.file(name)]
    paragraphs = verdicts or ["No cell has a score."]
    if any(is_cut(one.run) for ranked in by_env for one in ranked):
        paragraphs.append(CUT_NOTE)
    return "\n\n".join(
        filter(None, [*paragraphs, " · ".join(links), markdown(sweep.info.description)])
    )


def _rank_on_each_env(sweep: RunRecord) -> list[list[_Scored]]:
    """The best first. A cell that has failed would be flattered by the seeds that are left."""
    cells = []
    for run in counted(sweep.children()):
        returns = [seed.summary.final_return for seed in counted(run.seeds())]
        if run.is_finished and (known := [one for one in returns if one is not None]):
            cells.append(_Scored(fmean(known), known, run))
    by_env = defaultdict(list)
    for one in sorted(cells, key=lambda one: -one.score):
        by_env[one.run.info.tags[Tag.CELL].removeprefix(one.run.info.tags[Tag.METHOD])].append(one)
    return list(by_env.values())


def _verdict(title: str, ranked: Sequence[_Scored]) -> str:
    from rltrack import stats

    best = ranked[0]
    text = (
        f"**The {title}: {best.name}, with {marked(best.score, is_cut(best.run))}**, "
        f"the mean final return of {count(len(best.returns), 'seed')}"
    )
    if interval := stats.mean_interval(best.returns):
        text += f" (95% interval {span(interval)})"
    if len(ranked) == 1:
        return f"{text}."
    if level := sum(one.score == best.score for one in ranked[1:]):
        return f"{text}. It is level with {count(level, 'other cell')}."
    second = ranked[1]
    gap = stats.difference_interval(best.returns, second.returns)
    doubt = "" if gap and gap[0] > 0 else ", and the gap may be luck"
    return f"{text}. Next is {second.name}, with {marked(second.score, is_cut(second.run))}{doubt}."


_LONGEST_NAME = 150  # with the sweep's and a seed's, within the 250 that MLflow takes


def check_sweep(request: Request, home: Home) -> Sweep:
    if name := given_name(request.shared):
        home.check_unused(name)
    return define_sweep(request, home)


def create_sweep(sweep: Sweep, name: str | None, home: Home) -> str:
    configs = [one.config for one in sweep.cells]
    pool_at(sweep.config.scheduler, configs[0], 1).close()  # a cluster that is down creates nothing
    secrets = {key: one for config in configs for key, one in config.references.secrets.items()}
    if any(config.references.secrets.items() - secrets.items() for config in configs):
        raise InputError("A sweep can vary a secret only through variables, as in ${env:TOKEN_A}.")
    manifest = {
        "kind": "sweep",
        "config": {"loggers": configs[0].as_data()["loggers"]},
        "sweep": sweep.config.as_params(),
        "cells": [_as_stored(one) for one in sweep.cells],
    }
    name = home.create(name, "sweep", manifest)
    write_secrets(home.folder(name), secrets | sweep.config.references.secrets)
    store_code(home.folder(name), *configs)
    return name


def continue_sweep(
    name: str, home: Home, *, workers: int | None = None, scheduler: str | None = None
) -> None:
    """Train the cells that have not ended, those that hit an error among them."""
    folder, manifest = home.find(name), home.manifest(name)
    config, secrets = SweepConfig(**manifest["sweep"]), read_secrets(folder)
    loggers = [
        Component(**one) for one in fill(manifest["config"]["loggers"], ("loggers",), secrets)
    ]
    with naming_a_full_disk(), interrupts.may_close(), home.hold(name):
        tags = {Tag.NAME: name, **provenance()}
        jobs = _jobs(manifest["cells"], folder, tags)
        has_ended = is_finished(folder)
        address = fill(scheduler or config.scheduler, ("sweep", "scheduler"), secrets)
        together = 1 if config.together == "auto" else config.together  # it was settled, if local
        pool = partial(pool_at, address, jobs[0].config, workers or config.workers, together)
        if is_started(folder) and not has_ended:
            pool().close()  # a resume that is refused changes nothing
        with crashes.logged(folder), shipping(folder, loggers), interrupts.deferred():
            if has_ended:
                return
            writer = _open_writer(folder, jobs, tags)
            note_edits(writer, [job.config for job in jobs], "Cells")
            with suppress(_CellsFailedError), ending(writer), closing(pool()) as opened:
                _train(jobs, opened, writer)


class _CellsFailedError(RunFailedError):
    """The sweep has run its course, so its result says which."""


def _train(jobs: Sequence[TrainingJob], pool: Pool, writer: RunWriter) -> None:
    ended, failures = [], []

    def on_end(job: TrainingJob, result: JobResult) -> None:
        ended.append(job)
        if result.error:
            reason = result.error.strip().splitlines()[-1]
            failures.append(f"{job.folder.name}, {job.tags[Tag.CELL]}: {reason}")
            outcome = f"failed. {reason}"
        else:
            outcome = f"scores {cell(_log_score(RunRecord.read(job.folder)))}."
        writer.say(f"{len(ended)}/{len(jobs)} {job.tags[Tag.CELL]} {outcome}")

    if pool.together > 1:
        writer.say(f"Each worker trains up to {pool.together} cells together.")
    dispatch((Assignment(job, partial(on_end, job)) for job in jobs), pool, writer)
    log_outputs(writer)
    if failures:
        raise _CellsFailedError("\n".join(failures))


def _log_score(run: RunRecord) -> float | None:
    """So that MLflow can sort the cells."""
    score = score_of(run)
    if score is not None and Journal(run.folder).last("score") is None:
        add_result(run, run.summary.ended_at or 0, {"score": score}, ())
    return score


def _as_stored(made: Cell) -> dict[str, Any]:
    return {
        "label": made.label,
        "method": made.method,
        "varied": made.varied,
        "config": made.config.as_data(),
        "pinned": made.config.references.pinned(),
    }


def _jobs(cells: Sequence[dict[str, Any]], folder: Path, tags: dict[str, str]) -> list[TrainingJob]:
    secrets = read_secrets(folder)
    configs = [RunConfig.from_stored(one["config"], secrets, one["pinned"]) for one in cells]
    # MLflow nests runs only within one experiment.
    experiment = configs[0].experiment
    if len({experiment_of(config) for config in configs}) > 1:
        has_started = is_started(folder)
        experiment = RunRecord.read(folder).info.experiment if has_started else folder.name
    names = _names(cells)
    return [
        TrainingJob(
            config=config.model_copy(update={"experiment": experiment}),
            folder=folder / cell_folder(number),
            title=f"{folder.name} {names[number]}",
            kind="group",
            total_steps=config.steps,
            tags=tags | {Tag.CELL: stored["label"], Tag.METHOD: stored["method"]},
            description=f"Cell {number}: {markdown(stored['label'])}.",
            keeps_state=False,
            is_standalone=False,
        )
        for number, (stored, config) in enumerate(zip(cells, configs, strict=True))
    ]


def _names(cells: Sequence[dict[str, Any]]) -> list[str]:
    """By what varies, such as `agent.lr=0.001`, or `ppo on Acrobot-v1`."""
    agents = [short_name(one["config"]["agent"]["name"]) for one in cells]
    envs = [short_name(one["config"]["env"]["id"]) for one in cells]
    has_agents, has_envs = len(set(agents)) > 1, len(set(envs)) > 1
    names = []
    for agent, env, one in zip(agents, envs, cells, strict=True):
        what = " on ".join([agent] * has_agents + [env] * has_envs)
        values = [
            f"{key}={short_name(value) if key.endswith('.name') else param(value)}"
            for key, value in one["varied"].items()
        ]
        names.append(cell(" ".join([what, *values]).strip() or one["label"])[:_LONGEST_NAME])
    return [
        name if names.count(name) == 1 else f"{name} (cell {number})"
        for number, name in enumerate(names)
    ]


def _open_writer(folder: Path, jobs: Sequence[TrainingJob], tags: dict[str, str]) -> RunWriter:
    """Its params are those that all cells share, and the lists of its agents and envs."""
    each = [params_of(job.config.as_params()) for job in jobs]
    differing = set(differing_keys(each))
    params = {key: each[0][key] for key in each[0] if key not in differing}
    for key in ("agent.name", "env.id"):
        params[key] = ", ".join(dict.fromkeys(short_name(own[key]) for own in each))
    size = f"{count(len(jobs), 'cell')} of {count(len(jobs[0].config.seeds), 'seed')}"
    is_new = not is_started(folder)
    writer = RunWriter.open(
        folder,
        name=folder.name,
        kind="sweep",
        experiment=experiment_of(jobs[0].config),
        description=f"Sweeps {params['agent.name']} on {params['env.id']}: {size}.",
        params=params,
        tags=tags,
    )
    if is_new:
        log_code(writer)
    return writer
