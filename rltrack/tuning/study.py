"""What the stages of a running study share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from rltrack.config.ranges import label
from rltrack.config.schema import RunConfig
from rltrack.plugin.objective import Objective
from rltrack.store.reader import RunReader
from rltrack.tracking.writer import RunWriter
from rltrack.training.job import Job
from rltrack.tuning.definition import Definition
from rltrack.tuning.objectives import aggregate, load_objective, score
from rltrack.tuning.pool import Pool


@dataclass(frozen=True)
class Study:
    name: str
    definition: Definition
    writer: RunWriter
    pool: Pool
    tags: dict[str, str]

    @cached_property
    def objectives(self) -> list[Objective]:
        return [load_objective(text) for text in self.definition.tune.objective]

    @property
    def objective(self) -> Objective:
        """The one that names the winner."""
        return self.objectives[0]

    def job(
        self,
        folder: str,
        kind: Literal["trial", "group"],
        config: RunConfig,
        description: str,
        tags: Mapping[str, str],
    ) -> Job:
        return Job(
            config=config,
            folder=self.writer.folder / folder,
            title=f"{self.name} {folder.replace('-', ' ')}",
            kind=kind,
            total_steps=config.steps,
            tags=self.tags | dict(tags),
            description=description,
            keeps_state=False,
        )

    def scores(self, folder: str, objective: Objective | None = None) -> list[float]:
        """Of each seed of the finished job in `folder`. Raises RunFailedError if one has none."""
        seeds = RunReader.read(self.writer.folder / folder).seeds()
        return [score(seed, objective or self.objective) for seed in seeds]

    def aggregate(self, scores: Sequence[float]) -> float:
        return aggregate(scores, self.definition.tune.aggregate)


def show_params(params: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={label(value)}"
        for key, value in params.items()
    )
