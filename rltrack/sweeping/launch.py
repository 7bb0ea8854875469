"""Starting and resuming a named sweep. Its cells are jobs on a study's kind of workers."""

from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from rltrack import crashes, interrupts, terminal
from rltrack.analysis.differences import differing_keys
from rltrack.analysis.run_score import score_of
from rltrack.analysis.sweeps import LABEL, METHOD, cell_folder
from rltrack.config.env_names import short_name
from rltrack.config.schema import Component, RunConfig
from rltrack.config.secrets_file import read_secrets, write_secrets
from rltrack.config.variables import fill
from rltrack.errors import InputError, RunFailedError, naming_a_full_disk
from rltrack.media.text import cell, count, markdown, param
from rltrack.store.home import Home
from rltrack.store.journal import Journal
from rltrack.store.reader import RECORD, RunReader
from rltrack.sweeping.cells import Cell, Sweep, SweepConfig, define_sweep
from rltrack.sweeping.outputs import log_outputs
from rltrack.sweeping.request import Request
from rltrack.tracking.code import log_code, store_code
from rltrack.tracking.provenance import provenance
from rltrack.tracking.shipping import shipping
from rltrack.tracking.writer import RunWriter, add_result
from rltrack.training.job import Job, JobResult, experiment_of, params_of
from rltrack.training.launch import given_name
from rltrack.tuning.dispatch import Assignment, dispatch
from rltrack.tuning.edits import note_edits
from rltrack.tuning.pool import Pool
from rltrack.tuning.sitting import ending, pool_at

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
    with naming_a_full_disk(), terminal.may_close(), home.hold(name):
        tags = {"rltrack.name": name, **provenance()}
        jobs = _jobs(manifest["cells"], folder, tags)
        has_ended = (folder / RECORD).exists() and RunReader.read(folder).status == "FINISHED"
        address = fill(scheduler or config.scheduler, ("sweep", "scheduler"), secrets)
        together = 1 if config.together == "auto" else config.together  # it was settled, if local
        pool = partial(pool_at, address, jobs[0].config, workers or config.workers, together)
        if (folder / RECORD).exists() and not has_ended:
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


def _train(jobs: Sequence[Job], pool: Pool, writer: RunWriter) -> None:
    ended, failures = [], []

    def on_end(job: Job, result: JobResult) -> None:
        ended.append(job)
        if result.error:
            reason = result.error.strip().splitlines()[-1]
            failures.append(f"{job.folder.name}, {job.tags[LABEL]}: {reason}")
            outcome = f"failed. {reason}"
        else:
            outcome = f"scores {cell(_log_score(RunReader.read(job.folder)))}."
        writer.say(f"{len(ended)}/{len(jobs)} {job.tags[LABEL]} {outcome}")

    if pool.together > 1:
        writer.say(f"Each worker trains up to {pool.together} cells together.")
    dispatch((Assignment(job, partial(on_end, job)) for job in jobs), pool, writer)
    log_outputs(writer)
    if failures:
        raise _CellsFailedError("\n".join(failures))


def _log_score(run: RunReader) -> float | None:
    """So that MLflow can sort the cells."""
    score = score_of(run)
    if score is not None and Journal(run.folder).last("score") is None:
        add_result(run, run.summary["ended_at"], {"score": score}, ())
    return score


def _as_stored(made: Cell) -> dict[str, Any]:
    return {
        "label": made.label,
        "method": made.method,
        "varied": made.varied,
        "config": made.config.as_data(),
        "pinned": made.config.references.pinned(),
    }


def _jobs(cells: Sequence[dict[str, Any]], folder: Path, tags: dict[str, str]) -> list[Job]:
    secrets = read_secrets(folder)
    configs = [RunConfig.from_stored(one["config"], secrets, one["pinned"]) for one in cells]
    # MLflow nests runs only within one experiment.
    experiment = configs[0].experiment
    if len({experiment_of(config) for config in configs}) > 1:
        is_started = (folder / RECORD).exists()
        experiment = RunReader.read(folder).info.experiment if is_started else folder.name
    names = _names(cells)
    return [
        Job(
            config=config.model_copy(update={"experiment": experiment}),
            folder=folder / cell_folder(number),
            title=f"{folder.name} {names[number]}",
            kind="group",
            total_steps=config.steps,
            tags=tags | {LABEL: stored["label"], METHOD: stored["method"]},
            description=f"Cell {number}: {markdown(stored['label'])}.",
            keeps_state=False,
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


def _open_writer(folder: Path, jobs: Sequence[Job], tags: dict[str, str]) -> RunWriter:
    """Its params are those that all cells share, and the lists of its agents and envs."""
    each = [params_of(job.config.as_params()) for job in jobs]
    differing = set(differing_keys(each))
    params = {key: each[0][key] for key in each[0] if key not in differing}
    for key in ("agent.name", "env.id"):
        params[key] = ", ".join(dict.fromkeys(short_name(own[key]) for own in each))
    size = f"{count(len(jobs), 'cell')} of {count(len(jobs[0].config.seeds), 'seed')}"
    is_new = not (folder / RECORD).exists()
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
