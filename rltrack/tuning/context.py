"""What the stages of a running study share: its record, its workers, and its children's scores."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Literal, TypeVar, Unpack

from rltrack.analysis.trials import folder_on_env, in_words, remark
from rltrack.config.command import Config
from rltrack.core.objective import Objective
from rltrack.errors import RunFailedError
from rltrack.execution.job import IntermediateResult, Job, JobResult
from rltrack.execution.pool import Assignment, Pool, dispatch
from rltrack.execution.run_job import job_for
from rltrack.storage.record import RunRecord, is_started
from rltrack.storage.summary import CutMark, StudyProgress
from rltrack.tracking.writer import RunWriter
from rltrack.tuning.constraints import Constraints, Reading
from rltrack.tuning.definition import Definition
from rltrack.tuning.objectives import ScoreNormalizer, aggregate, load_objective, score

Key = TypeVar("Key")

_MOST_TIMED = 100  # runs, whose pace gives the time that is left


@dataclass(frozen=True)
class ChildRun:
    """A config that a study trains, as one job on each of its envs."""

    folder: str
    kind: Literal["trial", "group", "seed"]
    config: Config
    description: str
    tags: Mapping[str, str]
    keeps_pruned: bool = True
    """Whether its best policy is still saved and tested if it is pruned."""


@dataclass
class StudyContext:
    name: str
    definition: Definition
    writer: RunWriter
    pool: Pool
    tags: dict[str, str]
    normalizer: ScoreNormalizer = field(default_factory=ScoreNormalizer)
    must_search_again: bool = False
    """Whether it was amended after its search, so that a winner would be chosen too early."""
    progress: StudyProgress = field(default_factory=lambda: StudyProgress(spent=[]))

    @cached_property
    def objectives(self) -> list[Objective]:
        return [load_objective(text) for text in self.definition.tune.objective]

    @cached_property
    def constraints(self) -> Constraints:
        return Constraints(self.definition.tune.constraints)

    @property
    def objective(self) -> Objective:
        """The first objective, which decides the winner."""
        return self.objectives[0]

    def folders(self, folder: str) -> list[Path]:
        """A child's folder on each env."""
        envs = range(self.definition.n_envs)
        return [self.writer.folder / folder_on_env(folder, index) for index in envs]

    def record_progress(self, runs: float | None = None, **news: Unpack[StudyProgress]) -> None:
        """For `rltrack watch`. `runs` is the new total of those that were spent."""
        self.progress.update(news)
        if runs is not None:
            self.progress["spent"] = [*self.progress["spent"][-_MOST_TIMED:], (time.time(), runs)]
        self.writer.summarize(progress=self.progress)

    def assign(
        self,
        child: ChildRun,
        on_end: Callable[[JobResult], None],
        on_report: Callable[[IntermediateResult], bool] | None = None,
    ) -> Iterator[Assignment]:
        """A job for each env. The child ends with the last of them, and fails with any."""
        results: list[JobResult] = []

        def end(job: Job, result: JobResult) -> None:
            if result.outcome == "stopped":  # a trial, which is not resumed
                job.discard_state()
            results.append(result)
            if len(results) == self.definition.n_envs:
                on_end(next((one for one in results if one.error), result))

        configs = self.definition.on_each_env(child.config)
        for folder, config in zip(self.folders(child.folder), configs, strict=True):
            words = in_words(folder.relative_to(self.writer.folder).as_posix())
            job = job_for(
                config,
                folder=folder,
                title=f"{self.name} {words}",
                kind=child.kind,
                total_steps=config.steps,
                tags=self.tags | dict(child.tags),
                description=child.description,
                keeps_state=False,
                is_standalone=False,
                keeps_pruned=child.keeps_pruned,
            )
            yield from job.assignments(
                partial(end, job), on_report, is_retried=child.kind != "trial"
            )

    def train(self, children: Mapping[Key, ChildRun]) -> dict[Key, list[float]]:
        """Each seed's score, for the children that do not fail, in the order given."""
        scores: dict[Key, list[float]] = {}

        def end(key: Key, result: JobResult) -> None:
            folder, failure = children[key].folder, result.error
            if not failure:
                try:
                    measured = self.constraints.measure(self.readings(folder))
                    scores[key] = self.scores(folder)
                except RunFailedError as error:
                    failure = str(error)
            outcome = f"failed. {failure}" if failure else f"scored {fmean(scores[key]):.5g}"
            if not failure and self.cut_mark(folder):
                outcome += " from cut episodes"
            outcome += "" if failure else remark(measured)
            self.writer.say(f"{in_words(folder).capitalize()} {outcome}")
            if spent := self.progress.get("spent"):  # an ablation is not counted
                runs = len(children[key].config.seeds) * self.definition.n_envs
                self.record_progress(spent[-1][1] + runs)

        assignments = (self.assign(child, partial(end, key)) for key, child in children.items())
        dispatch(chain.from_iterable(assignments), self.pool, self.writer)
        return {key: scores[key] for key in children if key in scores}

    def scores_by_env(self, folder: str, objective: Objective | None = None) -> list[list[float]]:
        """The score of each seed of a finished child. Raises RunFailedError if one has none."""
        runs = map(RunRecord.read, self.folders(folder))
        return [[score(seed, objective or self.objective) for seed in run.seeds()] for run in runs]

    def scores(self, folder: str) -> list[float]:
        """The same, with one score for all envs."""
        return list(map(self.normalizer.combine, zip(*self.scores_by_env(folder), strict=True)))

    def readings(self, folder: str) -> list[Reading]:
        """Each seed's constrained metrics. Raises RunFailedError if one has not logged them."""
        return self.constraints.read(self.folders(folder))

    def partial_scores(self, folder: str) -> list[float | None]:
        """The same for a child that has failed, with None for each seed that has no score."""

        def score_or_none(on_envs: Sequence[RunRecord]) -> float | None:
            with suppress(RunFailedError):
                if all(seed.is_finished for seed in on_envs):
                    return self.normalizer.combine([score(s, self.objective) for s in on_envs])
            return None

        seeds = (RunRecord.read(f).seeds() if is_started(f) else [] for f in self.folders(folder))
        return list(map(score_or_none, zip(*seeds, strict=False)))

    def cut_mark(self, folder: str) -> CutMark:
        """To store beside a child's score. It is empty unless a test episode was cut."""
        return {"is_cut": True} if has_cut_episodes(self.folders(folder)) else {}

    def aggregate(self, scores: Sequence[float]) -> float:
        return aggregate(scores, self.definition.tune.aggregate)


def has_cut_episodes(folders: Sequence[Path]) -> bool:
    """Both the final and the best policy count, since the objective may read either."""
    runs = (RunRecord.read(folder) for folder in folders if is_started(folder))
    seeds = (seed for run in runs for seed in run.seeds())
    counts = (seed.summary.cut_episodes or seed.summary.best_cut_episodes for seed in seeds)
    return any(counts)
