"""A training job: one config to train for all its seeds."""

import logging
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from typing import Self

import torch
from pydantic import Field

from rltrack.config.python_objects import modules_named
from rltrack.config.schema import RunConfig
from rltrack.config.user_code import UserCode, pack
from rltrack.core.registry import PluginNames, registry
from rltrack.demos.sources import stored_for
from rltrack.engines.devices import is_device_fault, is_gpu_busy, is_out_of_memory
from rltrack.envs.rendering import RENDERER
from rltrack.errors import InputError, explain
from rltrack.execution.job import (
    GpuError,
    JobQueue,
    JobResult,
    ShouldContinue,
    thread_limits,
)
from rltrack.execution.run_job import RunJob
from rltrack.policies.checkpoints import choose_checkpoint
from rltrack.policies.logged_model import log_model
from rltrack.storage.record import RunRecord, is_started
from rltrack.tracking.artifacts import optional, switches
from rltrack.tracking.writer import RunWriter
from rltrack.training.checkpoints import Checkpoints

_log = logging.getLogger("rltrack")

_RUNNER = "rltrack.training.runner"


class TrainingJob(RunJob, frozen=True, ser_json_bytes="base64", val_json_bytes="base64"):
    config: RunConfig
    plugins: PluginNames = Field(default_factory=lambda: registry().plugin_names())
    """So that its names mean in a worker what they meant where it was made."""
    demos: bytes | None = Field(
        default_factory=lambda job: stored_for(job["config"], job["folder"]), repr=False
    )
    """What its experiment has recorded for this config, so that no worker needs the source."""

    preload = (_RUNNER, "rltrack.media.figures", "matplotlib.backends.backend_agg")

    def run(self, should_continue: ShouldContinue | None = None) -> JobResult:
        from rltrack.training.runner import run_job

        with _naming_gpu_errors():
            return run_job(self, should_continue)

    def run_together(self, queue: JobQueue) -> None:
        from rltrack.training.concurrent import run_jobs

        with _naming_gpu_errors():
            run_jobs(self, queue)

    @classmethod
    def worker_context(cls) -> AbstractContextManager[object]:
        """A worker's jobs share one process for filming."""
        import_module(_RUNNER)
        return RENDERER.kept_open()

    def variables(self) -> dict[str, str]:
        return thread_limits(self.config.threads) | switches()

    def user_code(self) -> UserCode:
        return pack(self._to_import)

    def user_modules(self) -> list[str]:
        return list(modules_named(self._to_import.model_dump(exclude={"loggers"})))

    @property
    def _to_import(self) -> RunConfig:
        return self.config.model_copy(update={"demos": None}) if self.demos else self.config

    def can_share_a_worker(self) -> bool:
        return can_share_a_worker(self.config)

    def sharing_key(self) -> Hashable:
        """A process sets its watchdog and its threads once."""
        return self.config.env.id, self.config.env.step_timeout, self.config.threads

    def affinity(self) -> object:
        return shape_of(self.config)

    @property
    def avoids_graphs(self) -> bool:
        """A fault that comes again in a new process may be the compiled engine's doing."""
        return self.device_faults >= 2

    def discard_state(self) -> None:
        if not self.keeps_state:
            Checkpoints(self.folder).discard()

    def is_split(self) -> bool:
        parts = [] if self.kind == "seed" else self.seed_folders()
        return any(Checkpoints(folder).exist() for folder in parts) or super().is_split()

    def parts(self) -> list[Self]:
        """The jobs that hold its checkpoints: itself, or one for each seed."""
        is_whole = Checkpoints(self.folder).exist() or not self.is_split()
        return [self] if is_whole else self.seed_jobs()

    def split(self) -> None:
        """A seed gives the same bits alone as in a group, so each takes its part of the state."""
        shared = Checkpoints(self.folder)
        if self.kind != "seed" and (state := shared.load(torch.device("cpu"), _log.warning)):
            for folder, member in zip(self.seed_folders(), state["members"], strict=True):
                step = member["step"]
                Checkpoints(folder).save(state | {"members": [member], "step": step}, step)
            shared.discard()
        super().split()

    def log_model(self, writer: RunWriter) -> None:
        with optional(writer, "the MLflow model"):
            # Exporting takes seconds, so it is done only for a logger that has a use for it.
            loggers = [] if self.config.agent.load("agent")[0].is_baseline else self.config.loggers
            if any(one.load("logger")[0].takes_models for one in loggers):
                log_model(writer, choose_checkpoint(writer.reader(), "best"))

    def has_saved(self) -> bool:
        """Whether it has ever come as far as a checkpoint, even one that is now lost."""
        started = [folder for folder in self.seed_folders() if is_started(folder)]
        return Checkpoints(self.folder).exist() or any(
            "steps" in RunRecord.read(folder).summary.model_fields_set for folder in started
        )

    def has_best_weights(self) -> bool:
        return any((folder / "checkpoints/best.pt").exists() for folder in self.seed_folders())


def can_share_a_worker(config: RunConfig) -> bool:
    """Not if its env allows one instance, or its agent has no graph to share."""
    try:
        parts = [config.agent.load("agent")[0]]
        if encoder := config.agent.chosen_encoder():
            parts.append(encoder.load("encoder")[0])
    except InputError:  # which is for the job to report
        return False
    return not config.env.exclusive and all(part.traceable for part in parts)


def shape_of(config: RunConfig) -> tuple[object, ...]:
    """Jobs that agree in this are likely to share graphs. Only their worker can be sure."""
    options = config.agent.model_dump().items()
    return config.env.id, *((key, value) for key, value in options if not isinstance(value, float))


@contextmanager
def _naming_gpu_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if result := gpu_failure(error):
            raise GpuError(result) from error
        raise


def gpu_failure(error: Exception) -> JobResult | None:
    """The result of the jobs in a process whose GPU has raised `error`. None for other errors."""
    if is_out_of_memory(error):
        return JobResult(outcome="out of memory", error=explain(error))
    if is_gpu_busy(error):
        return JobResult(outcome="gpu busy", error=explain(error))
    if is_device_fault(error):
        return JobResult(outcome="lost", error=explain(error), is_device_fault=True)
    return None
