"""The `Strategy` interface, and what it takes and returns."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import optuna

from rltrack.analysis.trials import Row, rank, trial_folder
from rltrack.config.command import Config
from rltrack.core.objective import Evaluations
from rltrack.core.tags import Tag
from rltrack.errors import InputError
from rltrack.storage.migrations import repeated_trials
from rltrack.storage.summary import Measured
from rltrack.text import count
from rltrack.tuning.context import ChildRun, StudyContext
from rltrack.tuning.definition import Definition, show_params


class Cost(NamedTuple):
    """In whole runs of one seed on one env. Each is an upper bound, unless `is_estimate`."""

    search: int
    """The trials and the confirmation."""
    test: int
    is_estimate: bool

    @property
    def total(self) -> int:
        return self.search + self.test


class Stage(NamedTuple):
    seeds_per_job: int
    key: str
    """The option that sets `seeds_per_job`."""
    n_jobs: int


@dataclass(frozen=True, eq=False)
class Candidate:
    """A config that may win the study."""

    number: int | None
    """Its trial's number, or None for the untuned config."""
    params: dict[str, Any]
    search_value: float | None
    config: Config

    @classmethod
    def best_trials(
        cls, study: StudyContext, rows: Sequence[Row], n: int | None = None
    ) -> list[Self]:
        config_for = study.definition.config_for
        return [
            cls(row["number"], row["params"], row["value"], config_for(row["params"]))
            for row in _ranked(study, rows)[:n]
        ]

    @classmethod
    def untuned(cls, study: StudyContext, rows: Sequence[Row]) -> Self:
        definition = study.definition
        as_trial = (row for row in _ranked(study, rows) if definition.is_untuned(row["params"]))
        value = next((row["value"] for row in as_trial), None)
        return cls(None, definition.base_params(), value, definition.base)

    def folder(self, stage: str) -> str:
        return f"{stage}-{'preset' if self.number is None else trial_folder(self.number)}"

    def child(self, stage: str, seeds: list[int]) -> ChildRun:
        config = self.config.model_copy(update={"seeds": seeds})
        description = f"Fresh seeds to {stage} {show_params(self.params)}."
        return ChildRun(self.folder(stage), "group", config, description, {Tag.STAGE: stage})


class Selection(NamedTuple):
    winner: Candidate
    value: float | None
    """Its score on the seeds that chose it, or None if it has had no confirmation."""
    folders: Sequence[str] = ()
    """The children that have trained it so far."""
    measured: Measured = {}  # noqa: RUF012
    """If this says that it is infeasible, so are all that were confirmed: it is the nearest."""
    unconfirmed: Sequence[int] = ()
    """Trials that were feasible in the search, and that the budget left no runs to confirm."""


class Strategy(ABC):
    """A search calls `start` first. Planning and `confirm` need only the definition."""

    defaults: ClassVar[dict[str, Any]]
    default_total: ClassVar[dict[str, int]]
    """Used if neither a number of trials nor a budget is given."""
    min_evaluations: ClassVar[int] = 0
    """The default of `eval.every` is lowered until a run has this many."""
    own_pruner: ClassVar[str | None] = None
    """The default pruner, if the strategy has a rule of its own."""
    keeps_pruned: ClassVar[bool] = True
    """Whether a pruned trial's best policy is saved and tested."""

    def __init__(self, definition: Definition) -> None:
        self._definition, self._tune, self._base = definition, definition.tune, definition.base

    # Planning

    def check_seeds(self) -> None:  # noqa: B027
        """Raise InputError if `seeds` does not suit the strategy."""

    @abstractmethod
    def fit_budget(self) -> Definition:
        """The definition with totals that agree. Raises InputError if the budget is too small."""

    @abstractmethod
    def cost(self) -> Cost: ...

    @abstractmethod
    def describe(self) -> str:
        """Such as `20 trials of 3 seeds`."""

    @abstractmethod
    def max_parallel_jobs(self) -> int:
        """The most jobs of the search that could run at once."""

    def stages(self) -> Iterator[Stage]:
        """The sizes of the study's jobs, for checking memory."""
        yield Stage(len(self._base.seeds), "seeds", self.max_parallel_jobs())
        if (confirm := self._tune.confirm).top:
            yield from self._confirmation_stages()
            n_jobs = 2 * self._definition.n_envs
            yield Stage(confirm.n_test_seeds, "tune.confirm.n_test_seeds", n_jobs)

    def has_tried_untuned(self, study: Path) -> bool:
        """Whether the untuned config has been trained as if it were a trial, without being one."""
        return False

    # The search

    def start(self, study: StudyContext, rows: Sequence[Row]) -> None:  # noqa: B027
        """`rows` are the trials from before a resume."""

    def amend(self, definition: Definition) -> None:
        """Go on with a definition that the user has changed during the search."""
        self._definition, self._tune, self._base = definition, definition.tune, definition.base

    def has_room(self) -> bool:
        """Whether another trial may start now."""
        return True

    def start_trial(self, number: int, params: Mapping[str, Any] | None) -> None:  # noqa: B027
        """`params` is None if no new config was found."""

    def should_prune(self, trial: optuna.Trial, evaluations: Sequence[Evaluations]) -> bool:
        """`evaluations` are each seed's so far. Their score has been reported to `trial`."""
        return trial.should_prune()

    def end_trial(self, row: Row) -> None:  # noqa: B027
        """Called for complete, pruned and failed trials."""

    @abstractmethod
    def runs_spent(self, n_ended: int) -> float: ...

    def progress(self, n_ended: int) -> str:
        return f"{n_ended}/{self._tune.trials}"

    # After the search

    @abstractmethod
    def confirm(self, study: StudyContext, rows: Sequence[Row], *, is_brief: bool) -> Selection:
        """Train the best trials on more seeds, and choose the winner.

        It `is_brief` if the search has run out of time.
        """

    def _confirmation_stages(self) -> list[Stage]:
        return []

    def _cost(self, runs_per_env: float, *, is_estimate: bool = False) -> Cost:
        confirm, n_envs = self._tune.confirm, self._definition.n_envs
        search = math.ceil(min(runs_per_env * n_envs, self._tune.budget or math.inf))
        return Cost(search, 2 * confirm.n_test_seeds * n_envs if confirm.top else 0, is_estimate)

    def _check_budget(self, runs_of_one_trial: int, advice: str = "") -> None:
        if (budget := self._tune.budget) and budget < runs_of_one_trial:
            raise InputError(
                f"A budget of {count(budget, 'run')} is too small: one trial takes "
                f"{runs_of_one_trial}.{advice}"
            )


def _ranked(study: StudyContext, rows: Sequence[Row]) -> list[Row]:
    copies = repeated_trials(rows, study.definition.identity)
    distinct = (row for row in rows if row["number"] not in copies)
    return rank(distinct, minimize=study.objective.minimize)
