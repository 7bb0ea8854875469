"""A training job: one config to train for all its seeds, and the records that it writes."""

from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, TypeAdapter, field_serializer, field_validator

from rltrack.analysis.results import score_of
from rltrack.config.env_names import short_name
from rltrack.config.python_objects import modules_named
from rltrack.config.schema import RunConfig
from rltrack.config.secrets import References
from rltrack.config.settings import dotted
from rltrack.config.typed_values import readable
from rltrack.config.user_code import UserCode, pack
from rltrack.config.yaml_io import dump_yaml
from rltrack.core.logger import Kind
from rltrack.core.registry import PluginNames, registry
from rltrack.core.tags import Tag
from rltrack.demos.sources import stored_for
from rltrack.engines.devices import is_device_fault, is_gpu_busy, is_out_of_memory
from rltrack.envs.rendering import RENDERER
from rltrack.errors import InputError, explain
from rltrack.execution.job import (
    GpuError,
    Job,
    JobQueue,
    JobResult,
    ShouldContinue,
    thread_limits,
)
from rltrack.storage.record import RunRecord, is_started
from rltrack.tracking.artifacts import switches
from rltrack.tracking.code import log_code
from rltrack.tracking.writer import RunWriter, Writers
from rltrack.training.checkpoints import Checkpoints

_RUNNER = "rltrack.training.runner"
_REFERENCES = TypeAdapter(References)


class TrainingJob(Job, frozen=True, ser_json_bytes="base64", val_json_bytes="base64"):
    config: RunConfig
    kind: Literal["seed", "group", "trial"]
    """A `seed` job has one seed and no parent record above it."""
    total_steps: int
    """Where to stop."""
    tags: dict[str, str]
    description: str = ""
    is_standalone: bool = True
    """False in a study or a sweep, which logs its own score and model, and tells the user less."""
    keeps_state: bool = True
    """Whether its checkpoint stays once it has ended, so that it can be extended."""
    keeps_pruned: bool = True
    """Whether its policies are saved, tested, filmed and plotted even if it is pruned."""
    plugins: PluginNames = Field(default_factory=lambda: registry().plugin_names())
    """So that its names mean in a worker what they meant where it was made."""
    demos: bytes | None = Field(
        default_factory=lambda job: stored_for(job["config"], job["folder"]), repr=False
    )
    """What its experiment has recorded for this config, so that no worker needs the source."""

    preload = (_RUNNER, "rltrack.media.figures", "matplotlib.backends.backend_agg")

    @field_serializer("config", when_used="json")
    def _pack(self, config: RunConfig) -> list[Any]:
        """A worker gets the real values, which its machine may lack, and what to store for them."""
        references = _REFERENCES.dump_python(config.references, mode="json")
        return [config.model_dump(mode="json"), references]

    @field_validator("config", mode="before")
    @classmethod
    def _unpack(cls, config: Any) -> Any:
        if not isinstance(config, list):
            return config
        return RunConfig(**config[0]).with_references(_REFERENCES.validate_python(config[1]))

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
        Checkpoints(self.folder).discard()

    def has_ended(self) -> bool:
        """Whether it has run its course, as opposed to being interrupted or hitting an error."""
        if not is_started(self.folder):
            return False
        return RunRecord.read(self.folder).summary.ended_at == self.total_steps

    def result(self) -> JobResult | None:
        return result_of(RunRecord.read(self.folder)) if self.has_ended() else None

    def has_saved(self) -> bool:
        """Whether it has ever come as far as a checkpoint, even one that is now lost."""
        started = [folder for folder in self.seed_folders() if is_started(folder)]
        return Checkpoints(self.folder).exist() or any(
            "steps" in RunRecord.read(folder).summary.model_fields_set for folder in started
        )

    def has_best_weights(self) -> bool:
        return any((folder / "checkpoints/best.pt").exists() for folder in self.seed_folders())

    def seed_folders(self) -> list[Path]:
        if self.kind == "seed":
            return [self.folder]
        return [self.folder / f"seed-{seed}" for seed in self.config.seeds]

    def open_writers(self) -> Writers:
        seeds = self.config.seeds
        if self.kind == "seed":
            return Writers(None, [self._open(self.folder, self.title, "seed", seeds)])
        parent = self._open(self.folder, self.title, self.kind, seeds)
        of_seeds = [
            self._open(folder, f"{self.title} seed {seed}", "seed", [seed])
            for seed, folder in zip(seeds, self.seed_folders(), strict=True)
        ]
        return Writers(parent, of_seeds)

    def _open(self, folder: Path, name: str, kind: Kind, seeds: list[int]) -> RunWriter:
        config = self.config.model_copy(update={"seeds": seeds})
        whose = f"seed {seeds[0]}" if len(seeds) == 1 else f"mean of {len(seeds)} seeds"
        is_new = not is_started(folder)
        writer = RunWriter.open(
            folder,
            name=name,
            kind=kind,
            experiment=experiment_of(config),
            description=f"{headline(config)}, {whose}. {self.description}".strip(),
            params=params_of(config.as_params() | {"steps": self.total_steps})
            | dotted(config.references.fingerprints(), "variables."),
            tags=self.tags | ({Tag.SEED: str(seeds[0])} if kind == "seed" else {}),
        )
        writer.tags({Tag.TOTAL_STEPS: str(self.total_steps)})
        writer.artifact("config.yaml", dump_yaml(config.as_data()))
        if is_new:
            log_code(writer)
        return writer


def result_of(run: RunRecord) -> JobResult:
    """Of a job that has run its course."""
    if run.error:
        return JobResult(outcome="diverged", error=run.error, score=score_of(run))
    return JobResult(outcome="pruned" if run.summary.pruned else "finished", score=score_of(run))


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


def headline(config: RunConfig) -> str:
    return f"{short_name(config.agent.name)} on {short_name(config.env.id)}"


def experiment_of(config: RunConfig) -> str:
    return config.experiment or short_name(config.env.id)


def params_of(data: dict[str, Any]) -> dict[str, Any]:
    loggers = ", ".join(logger["name"] for logger in data["loggers"])
    return dotted(readable(data) | {"loggers": loggers})
