"""A run: one config, trained on one seed or several."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rltrack.commands.checks import check_command
from rltrack.config.command import CommandConfig, Config, headline, stored_config
from rltrack.config.python_objects import Objects
from rltrack.config.resolve import is_command, resolve_command
from rltrack.config.schema import RunConfig
from rltrack.config.settings import Setting, from_file, from_values, latest
from rltrack.config.source_files import checksums
from rltrack.config.variables import Secrets, read_secrets
from rltrack.config.zoo import with_zoo
from rltrack.demos.sources import files_for
from rltrack.errors import DiskFullError, InputError, RunFailedError
from rltrack.execution.cluster import Cluster, planning_for
from rltrack.execution.pool import ClusterError
from rltrack.execution.run_job import RunJob, job_for
from rltrack.experiments.extension import Extension, stretched
from rltrack.experiments.lifecycle import Draft, Experiment, Request, given_name, tags_for
from rltrack.experiments.origin import Origin, in_folder_of, origin_in
from rltrack.experiments.seeds import run_seeds
from rltrack.storage.home import Home, quote
from rltrack.storage.manifest import Manifest
from rltrack.storage.record import RunRecord, has_ended
from rltrack.system.machine import FOR_A_CLUSTER


@dataclass(frozen=True, kw_only=True)
class RunRequest(Request[Config]):
    from_study: str | None = None
    like: str | None = None
    fork: str | None = None
    from_zoo: str | Path | None = None
    stored_code: bool = False
    trust: bool = False
    objects: Objects | None = None
    workers: int | None = None
    scheduler: str | None = None

    @contextmanager
    def check(self, home: Home) -> Iterator[Draft[Config]]:
        with self._origin(home) as origin:
            settings = self.with_loggers(origin.settings)
            given = from_values({"scheduler": self.scheduler}, "--scheduler")
            if cluster := Cluster.of([*settings, *given], "scheduler"):
                settings = [*cluster.defaults, *settings]
            with planning_for(cluster):
                config = check_run(settings, home)
            _check_workers(self.workers, config)
            where: dict[str, Any] = {"workers": self.workers, "scheduler": self.scheduler}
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
                    **{key: value for key, value in where.items() if value},
                ),
                secrets=config.references.secrets,
                configs=[config],
                demos=files_for([config], home.path, trust=self.trust, kept_in=origin.demos_in),
                cluster=cluster,
            )

    def names_a_command(self) -> bool:
        with suppress(InputError):  # which is for `check` to raise
            return is_command(self.settings(trust=True))
        return False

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
    config: Config
    if is_command(settings):
        config = check_command(resolve_command(settings), is_local=not FOR_A_CLUSTER.get())
    else:
        from rltrack.experiments.train_agent import check_agent

        config = check_agent(settings, home)
    if stray:
        logging.getLogger("rltrack").warning(
            "This is a study: training its untuned config, without `tune`."
        )
    return config


def _check_workers(workers: int | None, config: Config) -> None:
    if workers is not None and workers < 1:
        raise InputError(f"workers should be at least 1, not {workers}.")
    if isinstance(config, RunConfig) and config.env.exclusive and (workers or 1) > 1:
        raise InputError(f"env.exclusive allows one instance, and so one worker, not {workers}.")


def _best_config(study: str, home: Home) -> Path:
    path = home.find(study) / "best.yaml"
    if home.manifest(study).kind != "study":
        raise InputError(f"{study!r} is a run, not a study. To start from its weights, use --init.")
    if (record := RunRecord.find(path.parent)) and record.summary.nearest:
        raise InputError(f"The study {study!r} {record.summary.lack_of_winner}")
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
        self.check_services()
        with planning_for(self.cluster):
            return self._fork(home, old)

    def _fork(self, home: Home, old: RunConfig) -> str:
        from rltrack.experiments.fork import adapted_state, write_fork
        from rltrack.experiments.train_agent import check_checkpoints

        state = adapted_state(self.source, old, self.checked)
        name = self.name or home.make_up_name(f"{self.source.info.name} fork")
        with home.drafting(name) as folder:
            self.full_manifest.with_plugins().write(folder)
            self.store_inputs(folder)
            job = _job(self.checked, folder, self.checked.steps)
            write_fork(job, self.source, state)
            check_checkpoints(job)
            return home.adopt(folder, name).name


@dataclass(kw_only=True)
class RunExperiment(Experiment):
    """It trains its seeds together in this process, unless they are to have a worker each."""

    steps: int | None = None
    seeds: Any = None
    """These two are new totals."""

    other_options = (
        "{name!r} is not a study. A run takes only --steps, --seeds, --workers and --scheduler."
    )

    @property
    def config(self) -> Config:
        return self.job.config

    def prepare(self) -> bool:
        before = self._job_of(self.manifest)
        self.extension = Extension.check(self.name, self.manifest, [before], self.seeds, self.steps)
        self.job = self._job_of(self.manifest.model_copy(update=self.extension.fields))
        if not self.extension.fields and self.job.has_ended():
            return False
        _check_workers(self.workers, self.config)
        self.workers = self.workers or self.manifest.workers
        if isinstance(self.config, RunConfig):
            from rltrack.experiments.train_agent import check_checkpoints

            check_checkpoints(_job(before.config, self.folder, self.job.total_steps))
        return True

    def work(self) -> None:
        job = self.job
        if self.extension.fields:
            self.extension.make_room()
            self.amend(**self.extension.fields)
        if "config" in self.extension.fields and isinstance(job.config, RunConfig):
            from rltrack.experiments.train_agent import sources_of_first_seed

            writer = job.open_writer()  # a new seed has no checkpoint that would show an edit
            writer.summarize(sources=sources_of_first_seed(job))
            self.warn_of_edited_code(writer, "Seeds", [job.config])
        if isinstance(job.config, CommandConfig):
            self._run_script()
        elif self.cluster or job.is_split() or (job.kind != "seed" and (self.workers or 1) > 1):
            self._run_seeds()
        else:
            from rltrack.experiments.train_agent import train_here

            train_here(job)

    def _job_of(self, manifest: Manifest) -> RunJob:
        config = _stored_config(manifest, self.secrets)
        return _job(config, self.folder, manifest.total_steps or config.steps)

    def _run_seeds(self) -> None:
        from rltrack.training.pool_sizing import default_workers

        if not self.cluster:
            self.workers = min(self.workers or default_workers(self.config), len(self.config.seeds))
        run_seeds(self.job, self.open_pool())

    def _run_script(self) -> None:
        """A seed that fails does so alone, and its record says why."""
        writer = self.job.open_writer()
        if self.job.kind == "seed":  # it starts afresh, but may get more seeds later
            writer.summarize(sources=checksums(self.config))
        else:
            self.warn_of_edited_code(writer, "Seeds", [self.config])
        try:
            if self.job.kind == "seed" and not self.cluster:
                self.job.model_copy(update={"is_alone": True}).run()
            else:
                self._run_seeds()
        except RunFailedError as error:
            if isinstance(error, DiskFullError | ClusterError) or not has_ended(self.folder):
                raise


def _has_no_state(name: str) -> InputError:
    return InputError(
        f"{name!r} ran a script, so rltrack has no state to go on from. To run it afresh, use "
        f"`rltrack train --like {quote(name)} --steps N`."
    )


def _stored_config(manifest: Manifest, secrets: Secrets) -> Config:
    return stored_config(manifest.config, secrets, manifest.pinned)


def _job(config: Config, folder: Path, total_steps: int) -> RunJob:
    # A kill may have come between making a lone seed's record a parent and adding the others.
    is_parent = (run := RunRecord.find(folder)) and run.info.kind == "group"
    device = None
    if isinstance(config, RunConfig):
        from rltrack.engines.devices import device_for_resuming

        device = device_for_resuming(config.device)
    return job_for(
        stretched(config, total_steps),
        folder=folder,
        title=folder.name,
        kind="group" if is_parent or len(config.seeds) > 1 else "seed",
        total_steps=total_steps,
        device=device,
        tags=tags_for(folder.name),
    )
