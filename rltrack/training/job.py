"""A job: one config to train for all its seeds, the records that it writes, and how it ended."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, TypeAdapter, field_serializer, field_validator

from rltrack.config.env_names import short_name
from rltrack.config.schema import RunConfig
from rltrack.config.secrets import References
from rltrack.config.settings import dotted
from rltrack.config.typed_values import readable
from rltrack.config.yaml_io import dump_yaml
from rltrack.core.logger import Kind
from rltrack.core.registry import PluginNames, registry
from rltrack.errors import DiskFullError, InputError, RunFailedError
from rltrack.storage.record import RunRecord, is_started
from rltrack.tracking.code import log_code
from rltrack.tracking.writer import RunWriter, Writers
from rltrack.training.checkpoints import Checkpoints

_REFERENCES = TypeAdapter(References)


class JobResult(BaseModel, frozen=True):
    outcome: Literal[
        "finished", "pruned", "diverged", "invalid", "failed", "out of memory", "disk full", "lost"
    ]
    """It is `invalid` if its config was refused, and `lost` if its process has died."""
    error: str | None = None

    @property
    def is_cut_short(self) -> bool:
        """Whether another attempt could take the job further."""
        return self.outcome not in ("finished", "pruned", "diverged")

    @classmethod
    def of(cls, run: RunRecord) -> Self:
        """Of a job that has ended."""
        if run.error:
            return cls(outcome="diverged", error=run.error)
        return cls(outcome="pruned" if run.summary.pruned else "finished")

    @classmethod
    def of_failure(cls, error: RunFailedError) -> Self:
        if isinstance(error, DiskFullError):
            return cls(outcome="disk full", error=str(error))
        is_invalid = isinstance(error.__cause__, InputError)
        return cls(outcome="invalid" if is_invalid else "failed", error=str(error))


class Job(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    config: RunConfig
    folder: Path
    title: str
    kind: Literal["seed", "group", "trial"]
    """A `seed` job has one seed and no parent record above it."""
    total_steps: int
    """Where to stop."""
    tags: dict[str, str]
    description: str = ""
    device: str | None = None
    """The device that it has been dealt, in place of the config's."""
    slot: int = 0
    """Its worker's number on that machine, by which the GPUs are dealt."""
    together: int = 1
    """How many jobs its worker may train at once."""
    keeps_state: bool = True
    """Whether the state for resuming stays once the job has ended, so that it can be extended."""
    keeps_pruned: bool = True
    """Whether its policies are saved, tested, filmed and plotted even if it is pruned."""
    plugins: PluginNames = Field(default_factory=lambda: registry().plugin_names())
    """So that its names mean in a worker what they meant where it was made."""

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

    def can_join(self, other: "Job") -> bool:
        """Whether one process may train both at once. Its watchdog and threads are set once."""
        ours, theirs = (
            (config.env.id, config.env.step_timeout, config.threads)
            for config in (self.config, other.config)
        )
        return self.together > 1 and other.together > 1 and ours == theirs

    def has_ended(self) -> bool:
        """Whether it has run its course, as opposed to being interrupted or hitting an error."""
        if not is_started(self.folder):
            return False
        return RunRecord.read(self.folder).summary.ended_at == self.total_steps

    def result(self) -> JobResult | None:
        """None until it has run its course."""
        return JobResult.of(RunRecord.read(self.folder)) if self.has_ended() else None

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
            tags=self.tags | ({"rltrack.seed": str(seeds[0])} if kind == "seed" else {}),
        )
        writer.tags({"rltrack.total_steps": str(self.total_steps)})
        writer.artifact("config.yaml", dump_yaml(config.as_data()))
        if is_new:
            log_code(writer)
        return writer


def headline(config: RunConfig) -> str:
    return f"{short_name(config.agent.name)} on {short_name(config.env.id)}"


def experiment_of(config: RunConfig) -> str:
    return config.experiment or short_name(config.env.id)


def params_of(data: dict[str, Any]) -> dict[str, Any]:
    loggers = ", ".join(logger["name"] for logger in data["loggers"])
    return dotted(readable(data) | {"loggers": loggers})
