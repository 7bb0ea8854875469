"""The default strategy: a race, driven with real runs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import optuna

from rltrack.analysis.trials import Row, remark, trial_folder
from rltrack.config.command import CommandConfig
from rltrack.core.objective import Evaluations
from rltrack.core.tags import Tag
from rltrack.errors import InputError, RunFailedError
from rltrack.execution.job import JobResult
from rltrack.execution.pool import Assignment, dispatch
from rltrack.storage.migrations import repeated_trials
from rltrack.storage.record import RunRecord, child_folders, is_started
from rltrack.storage.summary import Leader, RaceSummary
from rltrack.text import count
from rltrack.tracking.writer import RunWriter
from rltrack.tuning.constraints import NotLoggedError
from rltrack.tuning.context import ChildRun, StudyContext
from rltrack.tuning.definition import Definition, show_params
from rltrack.tuning.objectives import score, score_so_far
from rltrack.tuning.race_rules import (
    SEARCH_SHARE,
    Curve,
    Race,
    Rules,
    SeedOutcome,
    Standing,
    smoothed,
)
from rltrack.tuning.strategies.base import Candidate, Cost, Selection, Strategy

RACE = "race"
"""The name of the pruner that is the race's own rule, in place of one of Optuna's."""

_STAGE = {Tag.STAGE: "confirm"}
_UNTUNED = "confirm-preset"
_MOST_LEADERS = 10


class Racing(Strategy):
    """Trials start on one seed, weak ones are stopped, and the leaders get more seeds.

    The rules are in race_rules.py. A config is named by its folder, which has a `seed-N` for each
    seed. The race's state is rebuilt from those folders, so a kill loses nothing.
    """

    defaults: ClassVar = {
        "seeds": 0,
        "tune.sampler": "gp",
        "tune.confirm": {"top": Rules.leaders, "n_seeds": Rules.most_seeds - 1},
    }
    default_total: ClassVar = {"tune.budget": 60}
    min_evaluations = 5
    own_pruner = RACE
    keeps_pruned = False

    def check_seeds(self) -> None:
        if len(self._base.seeds) > 1:
            raise InputError("A race counts its seeds up from one. Name only the first.")

    def fit_budget(self) -> Definition:
        self._check_budget(self._definition.n_envs)
        return self._definition

    def cost(self) -> Cost:
        """Without a budget, the leaders take as many seeds as they need."""
        confirm, trials = self._tune.confirm, self._tune.trials or math.inf
        if not confirm.top:
            return self._cost(trials)
        most = (trials + 1) * (1 + confirm.n_seeds)
        if self._tune.budget:
            return self._cost(most)
        usual = trials / SEARCH_SHARE + confirm.top * confirm.n_seeds
        return self._cost(min(most, usual), is_estimate=True)

    def describe(self) -> str:
        return f"a race of {count(self._tune.trials, 'trial')}" if self._tune.trials else "a race"

    def max_parallel_jobs(self) -> int:
        return self.cost().search

    def has_tried_untuned(self, study: Path) -> bool:
        return is_started(study / _UNTUNED)

    def start(self, study: StudyContext, rows: Sequence[Row]) -> None:
        self._study, definition, tune = study, self._definition, self._tune
        self._sign = -1 if study.objective.minimize else 1
        is_script = isinstance(self._base, CommandConfig)  # whose scores are means already
        self._race: Race[str] = Race(
            Rules(
                budget=tune.budget and tune.budget / definition.n_envs,
                most_seeds=1 + tune.confirm.n_seeds if tune.confirm.top else 1,
                leaders=tune.confirm.top,
                is_smoothed=study.objective.is_smoothed and not is_script,
                aggregate=study.aggregate,
                violation=self._violation if study.constraints else None,
            ),
            incumbent=_UNTUNED,
        )
        self._reopened: dict[Path, RunWriter] = {}
        self._never_pruned: set[int] = set()
        copies = repeated_trials(rows, definition.identity)
        for row in rows:
            self._race.start(name := trial_folder(row["number"]), 0)
            if row["state"] != "RUNNING":
                self.end_trial(row, is_copy=row["number"] in copies)
                self._read_more_seeds(name)
        if self.has_tried_untuned(study.writer.folder):
            self._race.start(_UNTUNED, 0)
            self._read_end(_UNTUNED, 0)
            self._read_more_seeds(_UNTUNED)

    def amend(self, definition: Definition) -> None:
        super().amend(definition)
        budget = self._tune.budget and self._tune.budget / definition.n_envs
        self._race.rules = replace(self._race.rules, budget=budget)

    def has_room(self) -> bool:
        return self._race.has_room()

    def start_trial(self, number: int, params: Mapping[str, Any] | None) -> None:
        """The untuned config and those of --try are never pruned: the user wants their scores."""
        self._race.start(trial_folder(number), 0)
        identity = self._definition.identity
        if params is not None and identity(params) in map(identity, [{}, *self._tune.tries]):
            self._never_pruned.add(number)

    def should_prune(self, trial: optuna.Trial, evaluations: Sequence[Evaluations]) -> bool:
        if self._tune.pruner != RACE:
            is_weak = trial.should_prune()
        else:
            name, curve = trial_folder(trial.number), self._curve(evaluations[0])
            self._note_feasibility(name)
            is_weak = bool(curve) and not self._race.should_continue(name, curve)
        return is_weak and trial.number not in self._never_pruned

    def end_trial(self, row: Row, *, is_copy: bool = False) -> None:
        name = trial_folder(row["number"])
        runs = self._runs(name, 0)
        if self._tune.pruner == RACE:
            curve = list(self._curve(runs[0].summary.evaluations if runs else []))
            if row["state"] == "COMPLETE":  # one that has stopped itself keeps its last score
                curve += curve[-1:] * (self._definition.n_evaluations - len(curve))
            self._race.record_curve(name, curve)
            self._note_feasibility(name)
        steps = sum(run.summary.steps for run in runs)
        cost = steps / (self._base.steps or steps or 1) / self._definition.n_envs
        is_rival = row["state"] == "COMPLETE" and not is_copy
        self._race.end(name, 0, self._score(name, 0) if is_rival else SeedOutcome(min(cost, 1)))

    def runs_spent(self, n_ended: int) -> float:
        return self._spent

    def progress(self, n_ended: int) -> str:
        return super().progress(n_ended) if self._tune.trials else self._budget_progress()

    def confirm(self, study: StudyContext, rows: Sequence[Row], *, is_brief: bool) -> Selection:
        self.start(study, rows)
        candidates = Candidate.best_trials(study, rows)
        judged = [row["params"] for row in rows if _is_judged(row)]
        if _UNTUNED in self._race or not any(map(self._definition.is_untuned, judged)):
            candidates.append(Candidate.untuned(study, rows))
        by_name = {
            _UNTUNED if one.number is None else trial_folder(one.number): one for one in candidates
        }
        if self._race.rules.most_seeds > 1:
            study.writer.say("Giving the leaders more seeds.")
            dispatch(self._assignments(by_name, is_brief), study.pool, study.writer)
        table = self._standings(by_name)
        for standing in table:
            self._close(standing)
        study.writer.summarize(race=self._summary(table, by_name))
        winner = self._race.winner() or next(iter(table), None)  # or else the nearest
        if not winner:
            raise RunFailedError("The objective no longer gives a score to any trial.")
        folders = [self._folder(winner.name, seed) for seed in winner.seeds]
        scores = [study.scores(folder)[0] for folder in folders]
        value = study.aggregate(scores) if len(scores) > 1 else None
        measured = study.constraints.measure(winner.readings)
        return Selection(by_name[winner.name], value, folders, measured)

    def _violation(self, readings: Sequence[Any]) -> float:
        return self._study.constraints.measure(readings)["violation"]

    def _note_feasibility(self, name: str) -> None:
        if constraints := self._study.constraints:
            self._race.doubtful.add(name)
            if constraints.estimate(self._study.folders(self._folder(name, 0))).get("feasible"):
                self._race.doubtful.remove(name)

    def _assignments(
        self, candidates: Mapping[str, Candidate], is_brief: bool
    ) -> Iterator[Assignment | None]:
        waiting = self._race.unfinished()
        if _UNTUNED in candidates and _UNTUNED not in self._race and self._race.can_pay():
            waiting.append((_UNTUNED, 0))
        while waiting or not self._study.must_search_again:
            if run := waiting.pop(0) if waiting else self._race.next_run(is_brief=is_brief):
                self._race.start(*run)
                child = self._child(candidates[run[0]], *run)
                yield from self._study.assign(child, partial(self._end_seed, candidates, *run))
            else:
                yield None

    def _child(self, candidate: Candidate, name: str, seed: int) -> ChildRun:
        config = candidate.config.model_copy(update={"seeds": [self._base.seeds[0] + seed]})
        child = ChildRun(name, "group", config, f"Races {show_params(candidate.params)}.", _STAGE)
        if seed == 0:
            return child
        for folder in self._study.folders(name):
            if folder not in self._reopened:  # a parent is open for as long as its children are
                self._reopened[folder] = RunWriter(folder)
        tags = {} if candidate.number is None else {Tag.TRIAL: str(candidate.number)}
        return replace(child, folder=self._folder(name, seed), kind="seed", tags=_STAGE | tags)

    def _end_seed(
        self, candidates: Mapping[str, Candidate], name: str, seed: int, result: JobResult
    ) -> None:
        is_lost = result.outcome == "lost"
        ending = SeedOutcome(1, has_failed=not is_lost) if result.error else self._score(name, seed)
        self._race.end(name, seed, ending)
        who = "The untuned config" if name == _UNTUNED else name.replace("-", " ").capitalize()
        outcome = f"failed. {result.error or 'It has no score.'}"
        if ending.score is not None:
            folder = self._folder(name, seed)
            outcome = f"scored {self._study.scores(folder)[0]:.5g}"
            outcome += " from cut episodes" if self._study.cut_mark(folder) else ""
            outcome += remark(self._study.constraints.measure([ending.reading]))
        seed += self._base.seeds[0]
        self._study.writer.say(f"[{self._budget_progress()}] {who}, on seed {seed}, {outcome}")
        leaders = self._summary(self._standings(candidates), candidates)["leaders"]
        self._study.record_progress(self._spent, leaders=leaders)

    def _standings(self, candidates: Mapping[str, Candidate]) -> list[Standing[str]]:
        return [one for one in self._race.standings() if one.name in candidates]

    @property
    def _spent(self) -> float:
        """The cost of the runs that have ended."""
        return (self._race.spent - len(self._race.unfinished())) * self._definition.n_envs

    def _budget_progress(self) -> str:
        budget = self._tune.budget
        return f"{self._spent:.1f}{f'/{budget}' if budget else ''} runs"

    def _close(self, standing: Standing[str]) -> None:
        """Finish a config's record, also if a kill has left it open."""
        for folder in self._study.folders(standing.name):
            if folder in self._reopened or RunRecord.read(folder).status != "FINISHED":
                writer = self._reopened.pop(folder, None) or RunWriter(folder)
                writer.metrics(len(standing.seeds), {"race/score": self._sign * standing.score})
                writer.finish("FINISHED")

    def _summary(
        self, table: Sequence[Standing[str]], candidates: Mapping[str, Candidate]
    ) -> RaceSummary:
        best_tested = sorted(table, key=lambda one: -len(one.seeds))[:_MOST_LEADERS]
        leaders: list[Leader] = [
            {
                "number": candidates[one.name].number,
                "seeds": [self._base.seeds[0] + seed for seed in one.seeds],
                "score": self._sign * one.score,
                "failure_rate": one.failure_rate,
                **self._study.constraints.measure(one.readings),  # type: ignore[typeddict-item]
            }
            for one in table
            if one in best_tested
        ]
        runs = round(self._spent, 2)
        return {"budget": self._tune.budget, "runs": runs, "leaders": leaders}

    def _read_more_seeds(self, name: str) -> None:
        for folder in child_folders(self._study.writer.folder / name):
            if seed := int(folder.name.removeprefix("seed-")) - self._base.seeds[0]:
                self._race.start(name, seed)
                self._read_end(name, seed)

    def _read_end(self, name: str, seed: int) -> None:
        """A run that was interrupted or hit an error has not ended, and will be resumed."""
        folders = self._study.folders(self._folder(name, seed) if seed else name)
        tops = [RunRecord.read(folder) for folder in folders if is_started(folder)]
        if len(tops) == len(folders) and all(top.summary.ended_at is not None for top in tops):
            has_diverged = any(run.error for run in self._runs(name, seed))
            ending = SeedOutcome(1, has_failed=True) if has_diverged else self._score(name, seed)
            self._race.end(name, seed, ending)

    def _score(self, name: str, seed: int) -> SeedOutcome:
        """The result of a run that has finished."""
        try:
            reading = next(iter(self._study.readings(self._folder(name, seed))), None)
        except NotLoggedError:
            return SeedOutcome(1, has_failed=True)
        by_env = []
        for run in self._runs(name, seed):
            try:
                final = self._sign * score(run, self._study.objective)
            except RunFailedError:
                return SeedOutcome(1, has_failed=True)
            if self._race.rules.is_smoothed and self._race.rules.most_seeds > 1:
                *earlier, (end, _) = self._curve(run.summary.evaluations) or [(1, final)]
                final = smoothed([*earlier, (end, final)])
            by_env.append(self._sign * final)
        return SeedOutcome(1, self._sign * self._study.normalizer.combine(by_env), reading=reading)

    def _curve(self, evaluations: Evaluations) -> Curve:
        """The score at each evaluation after the first step."""
        objective = self._study.objective
        return [
            (
                step / (self._base.steps or evaluations[-1][0]),
                self._sign * score_so_far(evaluations[:end], objective),
            )
            for end, (step, _) in enumerate(evaluations, 1)
            if step
        ]

    def _folder(self, name: str, seed: int) -> str:
        return f"{name}/seed-{self._base.seeds[0] + seed}"

    def _runs(self, name: str, seed: int) -> list[RunRecord]:
        folders = self._study.folders(self._folder(name, seed))
        return [RunRecord.read(folder) for folder in folders if is_started(folder)]


def _is_judged(row: Row) -> bool:
    """An error may be transient, but a trial that has diverged would do so again."""
    return row["state"] != "FAIL" or "Diverged" in (row["failure"] or "")
