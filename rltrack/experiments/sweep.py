"""A sweep: every combination of some agents, envs and values, each trained as one job."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from rltrack.analysis.param_differences import differing_keys
from rltrack.analysis.results import score_of
from rltrack.analysis.trials import cell_folder
from rltrack.config.command import (
    Config,
    agent_in,
    env_in,
    experiment_of,
    stored_config,
)
from rltrack.config.env_names import short_name
from rltrack.config.resolve import is_command
from rltrack.core.tags import Tag
from rltrack.demos.sources import files_for
from rltrack.errors import InputError, RunFailedError
from rltrack.execution.cluster import Cluster, planning_for
from rltrack.execution.job import JobResult
from rltrack.execution.pool import Assignment, Pool, dispatch
from rltrack.execution.run_job import RunJob, job_for, params_of
from rltrack.execution.seeds import seed_assignments
from rltrack.experiments.extension import Extension, stretched
from rltrack.experiments.lifecycle import Draft, PoolExperiment, Request, given_name
from rltrack.experiments.sweep_grid import Cell, Grid, Sweep, SweepConfig, define_sweep
from rltrack.experiments.sweep_report import log_report
from rltrack.storage.home import Home
from rltrack.storage.journal import Journal
from rltrack.storage.manifest import Manifest, StoredCell
from rltrack.storage.record import RunRecord, is_finished
from rltrack.text import cell, count, markdown, param
from rltrack.tracking.writer import RunWriter, add_result

_LONGEST_NAME = 150  # with the sweep's and a seed's, within the 250 that MLflow takes


@dataclass(frozen=True, kw_only=True)
class SweepRequest(Request[Sweep]):
    vary: Mapping[str, Any] | Sequence[str] = ()
    workers: int | None = None
    together: int | str | None = None
    scheduler: str | None = None

    @contextmanager
    def check(self, home: Home) -> Iterator[Draft[Sweep]]:
        grid = Grid.of(self.target, has_command=is_command(self.overrides))
        grid.shared = self.with_loggers([*grid.shared, *self.overrides])
        grid.run_on(workers=self.workers, together=self.together, scheduler=self.scheduler)
        grid.vary(self.vary)
        if cluster := Cluster.of(grid.shared, "sweep", "scheduler"):
            grid.shared = [*cluster.defaults, *grid.shared]
        with planning_for(cluster):
            sweep = define_sweep(grid, home)
        configs = [one.config for one in sweep.cells]
        yield Draft(
            experiment=SweepExperiment,
            checked=sweep,
            name=given_name(grid.shared),
            stem="sweep",
            manifest=Manifest(
                kind="sweep",
                config={"loggers": configs[0].as_data()["loggers"]},
                sweep=sweep.config.as_params(),
                cells=[_as_stored(one) for one in sweep.cells],
            ),
            secrets=_secrets_of(configs) | sweep.config.references.secrets,
            configs=configs,
            demos=files_for(configs, home.path),
            cluster=cluster,
        )


def _secrets_of(configs: Sequence[Config]) -> dict[str, Any]:
    secrets = {key: one for config in configs for key, one in config.references.secrets.items()}
    if any(config.references.secrets.items() - secrets.items() for config in configs):
        raise InputError("A sweep can vary a secret only through variables, as in ${env:TOKEN_A}.")
    return secrets


def _as_stored(made: Cell) -> StoredCell:
    return StoredCell(
        label=made.label,
        method=made.method,
        varied=made.varied,
        config=made.config.as_data(),
        pinned=made.config.references.pinned(),
    )


@dataclass(kw_only=True)
class SweepExperiment(PoolExperiment):
    """It trains the cells that have not ended, those that hit an error among them."""

    steps: int | None = None
    seeds: Any = None
    """These two are new totals, for every cell."""

    other_options = (
        "{name!r} is a sweep, which takes only --steps, --seeds, --workers and --scheduler."
    )
    job_noun = "Cells"

    def prepare(self) -> bool:
        stored = SweepConfig(**self.manifest.sweep)
        before = self._jobs(self.manifest)
        self.extension = Extension.check(self.name, self.manifest, before, self.seeds, self.steps)
        self.jobs = self._jobs(self.manifest.model_copy(update=self.extension.fields))
        for job in before if "total_steps" in self.extension.fields else ():
            if job.total_steps != self.steps and _has_lost_its_state(job):
                raise InputError(
                    f"{self.name}/{job.folder.name} has no checkpoint to go on from: `gc --states` "
                    "deletes them, and sweeps before 0.3.0 kept none. It still takes more --seeds."
                )
        self.workers = self.workers or stored.workers
        self.together = 1 if stored.together == "auto" else stored.together  # auto only if remote
        return bool(self.extension.fields) or not is_finished(self.folder)

    @property
    def config(self) -> Config:
        return self.jobs[0].config

    def open_writer(self) -> RunWriter:
        """Its params are those that all cells share, and the lists of its agents and envs."""
        configs = [job.config for job in self.jobs]
        each = [params_of(config.as_params()) for config in configs]
        differing = set(differing_keys(each))
        params = {key: each[0][key] for key in each[0] if key not in differing}
        for key in ("agent.name", "env.id"):
            params[key] = ", ".join(dict.fromkeys(short_name(own[key]) for own in each))
        size = f"{count(len(configs), 'cell')} of {count(len(configs[0].seeds), 'seed')}"
        what = " on ".join(filter(None, (params["agent.name"], params["env.id"])))
        writer = self.open_record(
            kind="sweep",
            experiment=experiment_of(configs[0]),
            description=f"Sweeps {what}: {size}.",
            params=params,
        )
        if self.extension.fields:  # only now, so that no kill leaves it extended and finished
            self.extension.make_room()
            self.amend(**self.extension.fields)
        return writer

    def code(self) -> tuple[Sequence[Config], Sequence[str]]:
        return [job.config for job in self.jobs], ()

    def work(self) -> None:
        with suppress(_CellsFailedError):
            super().work()

    def run_jobs(self, pool: Pool, writer: RunWriter) -> None:
        ended, failures, stopped = [], [], []

        def on_end(job: RunJob, result: JobResult) -> None:
            ended.append(job)
            if result.outcome == "stopped":
                stopped.append(job.folder.name)
                outcome = "was stopped."
            elif result.error:
                reason = result.error.strip().splitlines()[-1]
                failures.append(f"{job.folder.name}, {job.tags[Tag.CELL]}: {reason}")
                outcome = f"failed. {reason}"
            else:
                outcome = f"scores {cell(_log_score(RunRecord.read(job.folder)))}."
            writer.say(f"{len(ended)}/{len(self.jobs)} {job.tags[Tag.CELL]} {outcome}")

        def assignments_of(job: RunJob) -> Iterator[Assignment]:
            end = partial(on_end, job)
            return seed_assignments(job, end) if job.is_split() else job.assignments(end)

        if pool.together > 1:
            writer.say(f"Each worker trains up to {pool.together} cells together.")
        dispatch(chain.from_iterable(map(assignments_of, self.jobs)), pool, writer)
        log_report(writer)
        if stopped:
            interruption = KeyboardInterrupt()
            interruption.add_note(f"All has ended but {', '.join(stopped)}, which you stopped.")
            raise interruption
        if failures:
            raise _CellsFailedError("\n".join(failures))

    def stop_part(self, pool: Pool, part: str) -> str:
        if not (job := next((one for one in self.jobs if one.folder.name == part), None)):
            raise InputError(f"{self.name!r} has cell-0 to {self.jobs[-1].folder.name}, no {part}.")
        if job.has_ended():
            raise InputError(f"{self.name}/{part} has ended already.")
        pool.stopped.add(job.folder)
        return "It is stopping."

    def _jobs(self, manifest: Manifest) -> list[RunJob]:
        cells = manifest.cells
        configs = [
            stretched(stored_config(one.config, self.secrets, one.pinned), manifest.total_steps)
            for one in cells
        ]
        # MLflow nests runs only within one experiment.
        experiment = configs[0].experiment
        if len({experiment_of(config) for config in configs}) > 1:
            record = RunRecord.find(self.folder)
            experiment = record.info.experiment if record else self.name
        names = _names(cells)
        return [
            job_for(
                config.model_copy(update={"experiment": experiment}),
                folder=self.folder / cell_folder(number),
                title=f"{self.name} {names[number]}",
                kind="group",
                total_steps=config.steps,
                tags=self.tags | {Tag.CELL: stored.label, Tag.METHOD: stored.method},
                description=f"Cell {number}: {markdown(stored.label)}.",
                is_standalone=False,
            )
            for number, (stored, config) in enumerate(zip(cells, configs, strict=True))
        ]


class _CellsFailedError(RunFailedError):
    """The sweep ran to its end, so this fails its record but does not reach the caller."""


def _has_lost_its_state(job: RunJob) -> bool:
    seeds = filter(None, map(RunRecord.find, job.seed_folders()))
    ended = [seed.folder for seed in seeds if seed.is_finished]
    return not all(any((one / "state").is_dir() for one in (seed, job.folder)) for seed in ended)


def _log_score(run: RunRecord) -> float | None:
    """So that MLflow can sort the cells."""
    score = score_of(run)
    if score is not None and Journal(run.folder).last("score") != score:
        add_result(run, run.summary.ended_at or 0, {"score": score}, ())
    return score


def _names(cells: Sequence[StoredCell]) -> list[str]:
    """By what varies, such as `agent.lr=0.001`, or `ppo on Acrobot-v1`."""
    agents = [short_name(agent_in(one.config)) for one in cells]
    envs = [short_name(env_in(one.config)) for one in cells]
    has_agents, has_envs = len(set(agents)) > 1, len(set(envs)) > 1
    names = []
    for agent, env, one in zip(agents, envs, cells, strict=True):
        what = " on ".join([agent] * has_agents + [env] * has_envs)
        values = [
            f"{key}={short_name(value) if key.endswith('.name') else param(value)}"
            for key, value in one.varied.items()
        ]
        names.append(cell(" ".join([what, *values]).strip() or one.label)[:_LONGEST_NAME])
    return [
        name if names.count(name) == 1 else f"{name} (cell {number})"
        for number, name in enumerate(names)
    ]
