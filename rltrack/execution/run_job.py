"""What the jobs of runs, sweeps and studies have in common: one config, and its seeds' records."""

from collections.abc import Callable, Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal, Self

from pydantic import TypeAdapter, field_serializer, field_validator

from rltrack.analysis.results import score_of
from rltrack.config.command import (
    CommandConfig,
    Config,
    agent_in,
    config_class,
    env_in,
    experiment_of,
    headline,
)
from rltrack.config.command_words import join_command
from rltrack.config.secrets import References
from rltrack.config.settings import dotted
from rltrack.config.typed_values import readable
from rltrack.config.yaml_io import dump_yaml
from rltrack.core.tags import Tag
from rltrack.execution.job import Job, JobResult, ShouldContinue
from rltrack.execution.pool import Assignment
from rltrack.storage.record import RunRecord, is_started
from rltrack.tracking.code import log_code
from rltrack.tracking.writer import RunWriter, Writers, amend_summary

_REFERENCES = TypeAdapter(References)


class RunJob(Job, frozen=True):
    """`training/job.py` has the kind that trains an agent, and `commands/job.py` runs a script."""

    config: Config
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

    @field_serializer("config", when_used="json")
    def _pack(self, config: Config) -> list[Any]:
        """A worker gets the real values, which its machine may lack, and what to store for them."""
        references = _REFERENCES.dump_python(config.references, mode="json")
        return [config.model_dump(mode="json"), references]

    @field_validator("config", mode="before")
    @classmethod
    def _unpack(cls, config: Any) -> Any:
        if not isinstance(config, list):
            return config
        data, references = config
        return config_class(data)(**data).with_references(_REFERENCES.validate_python(references))

    def assignments(
        self,
        on_end: Callable[[JobResult], None],
        on_report: ShouldContinue | None = None,
        *,
        is_retried: bool = False,
    ) -> Iterator[Assignment]:
        """What to dispatch for it. If that is a job for each seed, `on_end` follows the last."""
        yield Assignment(self, on_end, on_report, is_retried)

    def has_ended(self) -> bool:
        """Whether it has run its course, as opposed to being interrupted or hitting an error."""
        if not is_started(self.folder):
            return False
        return RunRecord.read(self.folder).summary.ended_at == self.total_steps

    def result(self) -> JobResult | None:
        return result_of(RunRecord.read(self.folder)) if self.has_ended() else None

    def seed_jobs(self) -> list[Self]:
        """A job for each of its seeds alone, which writes that seed's record."""
        if self.kind == "seed":
            return [self]
        return [
            self.model_copy(
                update={
                    "config": self.config.model_copy(update={"seeds": [seed]}),
                    "folder": self.folder / f"seed-{seed}",
                    "title": f"{self.title} seed {seed}",
                    "kind": "seed",
                }
            )
            for seed in self.config.seeds
        ]

    def seed_folders(self) -> list[Path]:
        return [job.folder for job in self.seed_jobs()]

    def is_split(self) -> bool:
        """Whether its seeds have been jobs of their own, and so must go on as such."""
        if self.kind == "seed":
            return False
        seeds = filter(None, map(RunRecord.find, self.seed_folders()))
        return any(seed.summary.ended_at is not None for seed in seeds)

    def split(self) -> None:
        """Leave to each seed what it needs to go on alone. Do this before any seed is added."""
        top = RunRecord.find(self.folder)
        if self.kind != "seed" and top and top.summary.ended_at is not None:
            for seed in top.children():
                amend_summary(seed.folder, ended_at=seed.summary.ended_at or top.summary.ended_at)
            amend_summary(self.folder, ended_at=None)

    def log_model(self, writer: RunWriter) -> None:
        """Log the best policy among the seeds under `writer`, if this kind of job has one."""

    def open_writers(self) -> Writers:
        parent = None if self.kind == "seed" else self.open_writer()
        return Writers(parent, [job.open_writer() for job in self.seed_jobs()])

    def open_writer(self) -> RunWriter:
        """Of the record in its own folder."""
        config, seeds = self.config, self.config.seeds
        whose = f"seed {seeds[0]}" if len(seeds) == 1 else f"mean of {len(seeds)} seeds"
        is_new = not is_started(self.folder)
        writer = RunWriter.open(
            self.folder,
            name=self.title,
            kind=self.kind,
            experiment=experiment_of(config),
            description=f"{headline(config)}, {whose}. {self.description}".strip(),
            params=params_of(config.as_params() | {"steps": self.total_steps})
            | dotted(config.references.fingerprints(), "variables."),
            tags=self.tags | ({Tag.SEED: str(seeds[0])} if self.kind == "seed" else {}),
        )
        writer.tags({Tag.TOTAL_STEPS: str(self.total_steps)})
        writer.artifact("config.yaml", dump_yaml(config.as_data()))
        if is_new:
            log_code(writer)
        return writer


def job_for(config: Config, **fields: Any) -> RunJob:
    """By name, so that a script's run does not wait for torch to be imported."""
    is_command = isinstance(config, CommandConfig)
    name = "commands.job:CommandJob" if is_command else "training.job:TrainingJob"
    return resolve_name(f"rltrack.{name}")(config=config, **fields)


def result_of(run: RunRecord) -> JobResult:
    """Of a job that has run its course."""
    if run.error:
        return JobResult(outcome="diverged", error=run.error, score=score_of(run))
    return JobResult(outcome="pruned" if run.summary.pruned else "finished", score=score_of(run))


def params_of(data: dict[str, Any]) -> dict[str, Any]:
    shown = {"loggers": ", ".join(logger["name"] for logger in data["loggers"])}
    if "command" in data:
        shown |= {"command": join_command(data["command"]), "agent.name": agent_in(data)}
        shown["env.id"] = env_in(data)
    return dotted(readable(data) | shown)
