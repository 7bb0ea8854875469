"""The configs that may win a study, and training them on fresh seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from statistics import fmean
from typing import Any, NamedTuple, Self, TypeVar

from rltrack.analysis.trials import Row, in_words, trial_folder
from rltrack.config.schema import RunConfig
from rltrack.core.tags import Tag
from rltrack.errors import RunFailedError
from rltrack.execution.job import JobResult
from rltrack.execution.pool import dispatch
from rltrack.tuning.definition import Definition
from rltrack.tuning.study import Part, Study, show_params

Key = TypeVar("Key")


@dataclass(frozen=True, eq=False)
class Candidate:
    number: int | None
    """Of its trial. None is the untuned config."""
    params: dict[str, Any]
    search_value: float | None
    config: RunConfig

    @classmethod
    def of_trial(cls, row: Row, definition: Definition) -> Self:
        return cls(row["number"], row["params"], row["value"], definition.config_for(row["params"]))

    @classmethod
    def untuned(cls, ranking: Sequence[Row], definition: Definition) -> Self:
        params = definition.base_params()
        searched = (row["value"] for row in ranking if definition.is_untuned(row["params"]))
        return cls(None, params, next(searched, None), definition.base)

    def folder(self, stage: str) -> str:
        return f"{stage}-{'preset' if self.number is None else trial_folder(self.number)}"

    def part(self, stage: str, seeds: list[int]) -> Part:
        config = self.config.model_copy(update={"seeds": seeds})
        description = f"Fresh seeds to {stage} {show_params(self.params)}."
        return Part(self.folder(stage), "group", config, description, {Tag.STAGE: stage})


class Selection(NamedTuple):
    winner: Candidate
    value: float | None
    """On the seeds that chose it, if they were more than the search's."""
    folders: Sequence[str] = ()
    """Of the jobs that have trained it so far."""


def copies_among(rows: Sequence[Row], definition: Definition) -> set[int]:
    """The complete trials that repeat an earlier one, as those of a study from 0.2.0 may."""
    complete = {row["number"]: row["params"] for row in rows if row["state"] == "COMPLETE"}
    firsts = {definition.identity(complete[n]): n for n in sorted(complete, reverse=True)}
    return complete.keys() - firsts.values()


def train_parts(study: Study, parts: Mapping[Key, Part]) -> dict[Key, list[float]]:
    """Each seed's score, for the parts that do not fail, in the order they were given."""
    scores: dict[Key, list[float]] = {}

    def end(key: Key, result: JobResult) -> None:
        folder, failure = parts[key].folder, result.error
        if not failure:
            try:
                scores[key] = study.scores(folder)
            except RunFailedError as error:
                failure = str(error)
        outcome = f"failed. {failure}" if failure else f"scored {fmean(scores[key]):.5g}"
        if not failure and study.cut_mark(folder):
            outcome += " from cut episodes"
        study.writer.say(f"{in_words(folder).capitalize()} {outcome}")

    assignments = (study.assign(part, partial(end, key)) for key, part in parts.items())
    dispatch(chain.from_iterable(assignments), study.pool, study.writer)
    return {key: scores[key] for key in parts if key in scores}
