"""What the stages of a running study share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from rltrack.analysis.trials import Row, folder_on_env, in_words, rank, trial_folder
from rltrack.config.ranges import label
from rltrack.config.schema import RunConfig
from rltrack.core.objective import Objective
from rltrack.core.tags import Tag
from rltrack.execution.job import IntermediateResult, JobResult
from rltrack.execution.pool import Assignment, Pool
from rltrack.storage.record import RunRecord, is_started
from rltrack.tracking.writer import RunWriter, add_to_ended
from rltrack.training.job import TrainingJob
from rltrack.tuning.definition import Definition
from rltrack.tuning.objectives import Scale, aggregate, load_objective, score


@dataclass(frozen=True)
class Part:
    """A config that a study trains, on each of its envs."""

    folder: str
    kind: Literal["trial", "group", "seed"]
    config: RunConfig
    description: str
    tags: Mapping[str, str]


@dataclass
class Study:
    name: str
    definition: Definition
    writer: RunWriter
    pool: Pool
    tags: dict[str, str]
    scale: Scale = field(default_factory=Scale)

    @cached_property
    def objectives(self) -> list[Objective]:
        return [load_objective(text) for text in self.definition.tune.objective]

    @property
    def objective(self) -> Objective:
        """The one that names the winner."""
        return self.objectives[0]

    def folders(self, folder: str) -> list[Path]:
        """Of a part: one for each env."""
        envs = range(self.definition.n_envs)
        return [self.writer.folder / folder_on_env(folder, index) for index in envs]

    def assign(
        self,
        part: Part,
        on_end: Callable[[JobResult], None],
        on_report: Callable[[IntermediateResult], bool] | None = None,
    ) -> Iterator[Assignment]:
        """A job for each env. The part ends with the last of them, and fails with any."""
        results: list[JobResult] = []

        def end(result: JobResult) -> None:
            results.append(result)
            if len(results) == self.definition.n_envs:
                on_end(next((one for one in results if one.error), result))

        configs = self.definition.on_each_env(part.config)
        for folder, config in zip(self.folders(part.folder), configs, strict=True):
            words = in_words(folder.relative_to(self.writer.folder).as_posix())
            job = TrainingJob(
                config=config,
                folder=folder,
                title=f"{self.name} {words}",
                kind=part.kind,
                total_steps=config.steps,
                tags=self.tags | dict(part.tags),
                description=part.description,
                keeps_state=False,
                is_standalone=False,
                keeps_pruned=not self.definition.tune.race,
            )
            yield Assignment(job, end, on_report, is_retried=part.kind != "trial")

    def scores_by_env(self, folder: str, objective: Objective | None = None) -> list[list[float]]:
        """Of each seed of a finished part. Raises RunFailedError if one has none."""
        runs = map(RunRecord.read, self.folders(folder))
        return [[score(seed, objective or self.objective) for seed in run.seeds()] for run in runs]

    def scores(self, folder: str) -> list[float]:
        """The same, with one score for all envs."""
        return list(map(self.scale.combine, zip(*self.scores_by_env(folder), strict=True)))

    def cut_mark(self, folder: str, key: str = "is_cut") -> dict[str, bool]:
        """To store beside a part's score. It is empty unless a test episode was cut."""
        return mark_of_cut(self.folders(folder), key)

    def aggregate(self, scores: Sequence[float]) -> float:
        return aggregate(scores, self.definition.tune.aggregate)


def mark_of_cut(folders: Sequence[Path], key: str = "is_cut") -> dict[str, bool]:
    """The objective may read either policy's test."""
    runs = (RunRecord.read(folder) for folder in folders if is_started(folder))
    seeds = (seed for run in runs for seed in run.seeds())
    counts = (seed.summary.cut_episodes or seed.summary.best_cut_episodes for seed in seeds)
    return {key: True} if any(counts) else {}


def show_params(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={show_value(value)}" for key, value in params.items())


def show_value(value: Any) -> str:
    """Three digits would make 1 of a discount factor of 0.9996."""
    if not isinstance(value, float):
        return str(label(value))
    return f"{value:.5g}" if 0.9 < value < 1 else f"{value:.3g}"


_STATES = {"COMPLETE": "complete", "PRUNED": "pruned", "FAIL": "failed"}
_UNTUNED = ("confirm-preset", "test-preset")


def log_trial_facts(study: Path, row: Row) -> None:
    if row["state"] in _STATES:
        _log(study / trial_folder(row["number"]), _STATES[row["state"]], objective=row["value"])


def log_ranks(study: Study, rows: Sequence[Row]) -> None:
    """The winner is first, then those that it was chosen over, then the rest by their objective."""
    folder, summary = study.writer.folder, study.writer.reader().summary
    complete = rank(rows, minimize=study.objective.minimize)
    values = {trial_folder(row["number"]): row["value"] for row in complete}
    as_trial = (row["number"] for row in complete if not study.definition.tuned(row["params"]))
    as_part = (name for name in _UNTUNED if is_started(folder / name))
    untuned = next(map(trial_folder, as_trial), None) or next(as_part, None)

    finalists = sorted(
        summary.finalists,
        key=lambda one: one["score"],
        reverse=not study.objective.minimize,
    )
    leaders = [summary.winner, *summary.race.get("leaders", finalists)]
    names = (untuned if one["number"] is None else trial_folder(one["number"]) for one in leaders)
    order = list(dict.fromkeys([*filter(None, names), *values]))
    for place, name in enumerate(order, 1):
        state = "winner" if place == 1 else "complete"
        _log(folder / name, state, objective=values.get(name), rank=place)
    for name in _UNTUNED:  # it may have won before the study was extended
        is_behind = name not in order and is_started(folder / name)
        if is_behind and RunRecord.read(folder / name).summary.rank is not None:
            _log(folder / name, "complete", rank=len(order) + 1)
    for row in rows:
        if row["state"] != "COMPLETE":
            log_trial_facts(folder, row)
    study.writer.summarize(first_in_rank=order[0])


def _log(folder: Path, state: str, **figures: float | None) -> None:
    """Facts that it has already are not logged again."""
    if not is_started(folder):
        return
    run, facts = RunRecord.read(folder), {"state": state, **figures}
    if run.has_ended and not facts.items() <= run.summary.model_dump(exclude_unset=True).items():
        new = {k: v for k, v in figures.items() if v is not None and v != getattr(run.summary, k)}
        add_to_ended(run, new, {Tag.STATE: state}, facts)
