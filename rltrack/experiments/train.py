"""A run: one config, trained in this process on one seed or several."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rltrack.commands.checks import check_command
from rltrack.config.command import CommandConfig, Config, headline, stored_config
from rltrack.config.python_objects import Objects
from rltrack.config.resolve import is_command, resolve, resolve_command, with_preset
from rltrack.config.schema import RunConfig, check_counts
from rltrack.config.settings import Setting, from_file, latest
from rltrack.config.user_code import pack
from rltrack.config.variables import Secrets, read_secrets
from rltrack.config.zoo import with_zoo
from rltrack.engines.devices import device_for_resuming, is_device_fault
from rltrack.errors import DiskFullError, InputError, RunFailedError
from rltrack.execution.job import JobResult
from rltrack.execution.pool import Assignment, dispatch, open_pool
from rltrack.execution.run_job import RunJob, job_for
from rltrack.experiments.fork import (
    Origin,
    adapted_state,
    horizon_when_extended,
    in_folder_of,
    origin_in,
    write_fork,
)
from rltrack.experiments.lifecycle import Draft, Experiment, Request, given_name, tags_for
from rltrack.experiments.seeds import run_seeds
from rltrack.storage.home import Home, quote
from rltrack.storage.manifest import Manifest
from rltrack.storage.record import RunRecord, has_ended
from rltrack.tracking.writer import RunWriter
from rltrack.training.checks import exclusive_if_needed, warn_if_no_update
from rltrack.training.gpu_placement import place
from rltrack.training.job import TrainingJob
from rltrack.training.plan import Plan, warn_of
from rltrack.training.pool_sizing import default_workers, pool_for
from rltrack.training.resume import check_resumable
from rltrack.training.runner import run_job
from rltrack.training.warm_start import check_warm_start, shaped_like_init, with_given_options


@dataclass(frozen=True, kw_only=True)
class RunRequest(Request[Config]):
    from_study: str | None = None
    like: str | None = None
    fork: str | None = None
    from_zoo: str | Path | None = None
    stored_code: bool = False
    trust: bool = False
    objects: Objects | None = None

    @contextmanager
    def check(self, home: Home) -> Iterator[Draft[Config]]:
        with self._origin(home) as origin:
            settings = self.with_loggers(origin.settings)
            config = check_run(settings, home)
            draft = partial(_ForkDraft, source=origin.forked) if origin.forked else Draft
            yield draft(
                experiment=RunExperiment,
                checked=config,
                name=given_name(settings),
                stem=headline(config).replace(" on ", " "),
                manifest=Manifest(
                    kind="run",
                    config=config.as_data(),
                    total_steps=config.steps,
                    pinned=config.references.pinned(),
                    stored_code=origin.stored_code,
                ),
                secrets=config.references.secrets,
                configs=[config],
            )

    @contextmanager
    def _origin(self, home: Home) -> Iterator[Origin]:
        """The settings; and in the block, the code and working folder of a run that gave them."""
        if sum(map(bool, (self.target, self.from_study, self.like, self.fork))) > 1:
            raise InputError(
                "Give --from-study, --like, --fork, an agent and an env, or a file; "
                "not two of them."
            )
        if name := self.like or self.fork:
            with origin_in(
                name,
                with_zoo(self.overrides, self.from_zoo),
                home,
                is_fork=bool(self.fork),
                stored_code=self.stored_code,
                trust=self.trust,
                objects=self.objects,
            ) as origin:
                yield origin
        elif self.stored_code:
            raise InputError("--stored-code needs --like or --fork, to say whose code.")
        elif self.from_study:
            best = from_file(_best_config(self.from_study, home), trust=self.trust)
            given = with_zoo([*best, *self.overrides], self.from_zoo)
            with in_folder_of(RunRecord.named(home, self.from_study), given):
                yield Origin(given)
        else:
            yield Origin(with_zoo(self.settings(trust=self.trust), self.from_zoo))


def check_run(settings: Sequence[Setting], home: Home) -> Config:
    """The resolved config, once everything that can be checked without training has been."""
    if (stray := latest(settings, "tune")) and stray.layer != "file":
        raise stray.error("the keys under tune are for `rltrack tune`.")
    is_script = is_command(settings)
    config = check_command(resolve_command(settings)) if is_script else _check_agent(settings, home)
    if stray:
        logging.getLogger("rltrack").warning(
            "This is a study: training its untuned config, without `tune`."
        )
    return config


def _check_agent(settings: Sequence[Setting], home: Home) -> RunConfig:
    settings = shaped_like_init(settings, home)
    plan = exclusive_if_needed(Plan(resolve(with_preset(settings))))
    check_counts(plan.config)
    check_warm_start(plan, home)
    if plan.config.env.subprocesses:
        pack(plan.config.env)  # what cannot reach them is refused now
    warn_of(plan.ignored)
    warn_if_no_update(plan)
    plan = place(plan)
    return with_given_options(plan, settings).model_copy(update={"engine": plan.engine()})


def _best_config(study: str, home: Home) -> Path:
    path = home.find(study) / "best.yaml"
    if home.manifest(study).kind != "study":
        raise InputError(f"{study!r} is a run, not a study. To start from its weights, use --init.")
    if not path.exists():
        raise InputError(f"The study {study!r} has no winner yet. `rltrack resume` finishes it.")
    return path


@dataclass(frozen=True, kw_only=True)
class _ForkDraft(Draft[Any]):
    source: RunRecord

    def create(self, home: Home) -> str:
        """Its folder appears whole, and only if the source's state can take the new config."""
        old = _stored_config(Manifest.read(self.source.folder), read_secrets(self.source.folder))
        if isinstance(old, CommandConfig):
            raise _has_no_state(self.source.info.name)
        state = adapted_state(self.source, old, self.checked)
        name = self.name or home.make_up_name(f"{self.source.info.name} fork")
        with home.drafting(name) as folder:
            self.full_manifest.with_plugins().write(folder)
            self.store_secrets_and_code(folder)
            job = _job(self.checked, folder, self.checked.steps)
            assert isinstance(job, TrainingJob)
            write_fork(job, self.source, state)
            check_resumable(job)
            return home.adopt(folder, name).name


@dataclass(kw_only=True)
class RunExperiment(Experiment):
    """Its one job writes its record, and so also its final status."""

    steps: int | None = None
    """A new total."""

    other_options = "{name!r} is not a study. A run takes only --steps."

    def prepare(self) -> bool:
        config = _stored_config(self.manifest, self.secrets)
        total = self.manifest.total_steps or config.steps
        if self.steps is not None and self.steps < total:
            raise InputError(
                f"--steps is the new total, and {self.name!r} is already set to {total:,}."
            )
        if isinstance(config, CommandConfig) and self.steps not in (None, total):
            raise _has_no_state(self.name)
        self.job = _job(config, self.folder, self.steps or total)
        if self.job.has_ended():
            return False
        if isinstance(self.job, TrainingJob):
            check_resumable(self.job)
        return True

    def work(self) -> None:
        if not isinstance(self.job, TrainingJob):
            _run_script(self.job)
            return
        if self.job.total_steps != self.manifest.total_steps:
            self.amend(total_steps=self.job.total_steps)
        try:
            run_job(self.job)
        except RunFailedError as error:
            if not is_device_fault(error):
                raise
            _go_on_in_a_worker(self.job, error)


def _run_script(job: RunJob) -> None:
    """A seed that fails does so alone, and its record says why."""
    try:
        if job.kind == "seed":
            job.model_copy(update={"is_alone": True}).run()
        else:
            workers = min(default_workers(job.config), len(job.config.seeds))
            run_seeds(job, pool_for(None, job.config, workers))
    except RunFailedError as error:
        if isinstance(error, DiskFullError) or not has_ended(job.folder):
            raise


def _has_no_state(name: str) -> InputError:
    return InputError(
        f"{name!r} ran a script, so rltrack has no state to go on from. To run it afresh, use "
        f"`rltrack train --like {quote(name)} --steps N`."
    )


def _go_on_in_a_worker(job: TrainingJob, fault: RunFailedError) -> None:
    """A process whose GPU has failed cannot use it again."""
    try:
        job.user_code()
    except InputError:  # it holds an object that cannot be sent
        raise fault from fault.__cause__
    writer = RunWriter(job.folder, reopens=False)
    writer.say(f"{job.title} goes on in a new process. {fault}")
    results: list[JobResult] = []
    assignment = Assignment(job.model_copy(update={"device_faults": 1}), results.append)
    with closing(open_pool(None, 1, device=job.device or job.config.device)) as pool:
        dispatch(iter([assignment]), pool, writer)
    if results[0].is_cut_short:
        raise RunFailedError(results[0].error)


def _stored_config(manifest: Manifest, secrets: Secrets) -> Config:
    return stored_config(manifest.config, secrets, manifest.pinned)


def _job(config: Config, folder: Path, total_steps: int) -> RunJob:
    if isinstance(config, RunConfig) and total_steps > config.steps:
        horizon = horizon_when_extended(config.horizon, total_steps)
        config = config.model_copy(update={"steps": total_steps, "horizon": horizon})
    return job_for(
        config,
        folder=folder,
        title=folder.name,
        kind="seed" if len(config.seeds) == 1 else "group",
        total_steps=total_steps,
        device=device_for_resuming(config.device),
        tags=tags_for(folder.name),
    )
