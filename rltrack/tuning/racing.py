"""Running a race on a study's workers. The rules are in race.py.

A race has no state of its own: its books are read from the runs' folders, so a kill loses nothing.
A config is known by its folder, which has a `seed-N` for each of its seeds.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rltrack.analysis.trials import Row, trial_folder
from rltrack.core.objective import Evaluations
from rltrack.core.tags import Tag
from rltrack.errors import RunFailedError
from rltrack.execution.job import JobResult
from rltrack.execution.pool import Assignment, dispatch
from rltrack.storage.record import RunRecord, child_folders, is_started
from rltrack.tracking.writer import RunWriter
from rltrack.tuning.candidates import Candidate, Selection, copies_among
from rltrack.tuning.objectives import score, score_so_far
from rltrack.tuning.race import Curve, Race, Result, Rules, Standing, smoothed
from rltrack.tuning.sampling import RACE
from rltrack.tuning.study import Part, Study, show_params

_STAGE = {Tag.STAGE: "confirm"}
_PRESET = "confirm-preset"
_MOST_STANDINGS = 10


def has_raced_preset(study: Path) -> bool:
    """Whether the untuned config has entered the race without being a trial."""
    return is_started(study / _PRESET)


class Racing:
    def __init__(self, study: Study, rows: Sequence[Row]) -> None:
        definition, tune = study.definition, study.definition.tune
        self._study, self._base = study, definition.base
        self._sign = -1 if study.objective.minimize else 1
        self.race: Race[str] = Race(
            Rules(
                budget=tune.budget and tune.budget / definition.n_envs,
                most_seeds=1 + tune.confirm.n_seeds if tune.confirm.top else 1,
                leaders=tune.confirm.top,
                is_smoothed=study.objective.is_smoothed,
                aggregate=study.aggregate,
            ),
            incumbent=_PRESET,
        )
        self._reopened: dict[Path, RunWriter] = {}
        copies = copies_among(rows, definition)
        for row in rows:
            self.race.start(name := trial_folder(row["number"]), 0)
            if row["state"] != "RUNNING":
                self.end_trial(row, is_copy=row["number"] in copies)
                self._read_more_seeds(name)
        self.has_preset = has_raced_preset(study.writer.folder)
        if self.has_preset:
            self.race.start(_PRESET, 0)
            self._read_end(_PRESET, 0)
            self._read_more_seeds(_PRESET)

    def goes_on(self, name: str, evaluations: Evaluations) -> bool:
        curve = self._curve(evaluations)
        return not curve or self.race.goes_on(name, curve)

    def end_trial(self, row: Row, *, is_copy: bool = False) -> None:
        name = trial_folder(row["number"])
        runs = self._runs(name, 0)
        if self._study.definition.tune.pruner == RACE:
            curve = list(self._curve(runs[0].summary.evaluations if runs else []))
            if row["state"] == "COMPLETE":  # one that has stopped itself keeps its last score
                curve += curve[-1:] * (self._study.definition.n_evaluations - len(curve))
            self.race.note(name, curve)
        steps = sum(run.summary.steps for run in runs)
        cost = steps / self._base.steps / self._study.definition.n_envs
        is_rival = row["state"] == "COMPLETE" and not is_copy
        self.race.end(name, 0, self._score(name, 0) if is_rival else Result(min(cost, 1)))

    def choose(self, candidates: Sequence[Candidate], *, is_brief: bool) -> Selection:
        """Give the leaders more seeds, and name the winner."""
        study = self._study
        by_name = {
            _PRESET if one.number is None else trial_folder(one.number): one for one in candidates
        }
        if self.race.rules.most_seeds > 1:
            study.writer.say("Giving the leaders more seeds.")
            dispatch(self._assignments(by_name, is_brief), study.pool, study.writer)
        table = [one for one in self.race.standings() if one.name in by_name]
        for standing in table:
            self._close(standing)
        study.writer.summarize(race=self._describe(table, by_name))
        winner = self.race.winner()
        if not winner:
            raise RunFailedError("The objective no longer gives a score to any trial.")
        folders = [self._folder(winner.name, seed) for seed in winner.seeds]
        scores = [study.scores(folder)[0] for folder in folders]
        value = study.aggregate(scores) if len(scores) > 1 else None
        return Selection(by_name[winner.name], value, folders)

    def _assignments(
        self, candidates: Mapping[str, Candidate], is_brief: bool
    ) -> Iterator[Assignment | None]:
        waiting = self.race.unfinished()
        if _PRESET in candidates and _PRESET not in self.race and self.race.can_pay():
            waiting.append((_PRESET, 0))
        while True:
            if run := waiting.pop(0) if waiting else self.race.next_run(is_brief=is_brief):
                self.race.start(*run)
                part = self._part(candidates[run[0]], *run)
                yield from self._study.assign(part, partial(self._end, *run))
            else:
                yield None

    def _part(self, candidate: Candidate, name: str, seed: int) -> Part:
        config = candidate.config.model_copy(update={"seeds": [self._base.seeds[0] + seed]})
        part = Part(name, "group", config, f"Races {show_params(candidate.params)}.", _STAGE)
        if seed == 0:
            return part
        for folder in self._study.folders(name):
            if folder not in self._reopened:  # a parent is open for as long as its children are
                self._reopened[folder] = RunWriter(folder)
        tags = {} if candidate.number is None else {Tag.TRIAL: str(candidate.number)}
        return replace(part, folder=self._folder(name, seed), kind="seed", tags=_STAGE | tags)

    def _end(self, name: str, seed: int, result: JobResult) -> None:
        is_lost = result.outcome == "lost"
        ending = Result(1, has_failed=not is_lost) if result.error else self._score(name, seed)
        self.race.end(name, seed, ending)
        who = "The untuned config" if name == _PRESET else name.replace("-", " ").capitalize()
        outcome = f"failed. {result.error or 'It has no score.'}"
        if ending.score is not None:
            folder = self._folder(name, seed)
            outcome = f"scored {self._study.scores(folder)[0]:.5g}"
            outcome += " from cut episodes" if self._study.cut_mark(folder) else ""
        seed += self._base.seeds[0]
        self._study.writer.say(f"[{self.progress()}] {who}, on seed {seed}, {outcome}")

    @property
    def spent(self) -> float:
        """In runs, by those that have ended."""
        return (self.race.spent - len(self.race.unfinished())) * self._study.definition.n_envs

    def progress(self) -> str:
        budget = self._study.definition.tune.budget
        return f"{self.spent:.1f}{f'/{budget}' if budget else ''} runs"

    def _close(self, standing: Standing[str]) -> None:
        """Also a record that a kill has left open."""
        for folder in self._study.folders(standing.name):
            if folder in self._reopened or RunRecord.read(folder).status != "FINISHED":
                writer = self._reopened.pop(folder, None) or RunWriter(folder)
                writer.metrics(len(standing.seeds), {"race/score": self._sign * standing.score})
                writer.finish("FINISHED")

    def _describe(
        self, table: Sequence[Standing[str]], candidates: Mapping[str, Candidate]
    ) -> dict[str, object]:
        best_tested = sorted(table, key=lambda one: -len(one.seeds))[:_MOST_STANDINGS]
        leaders = [
            {
                "number": candidates[one.name].number,
                "seeds": [self._base.seeds[0] + seed for seed in one.seeds],
                "score": self._sign * one.score,
                "failure_rate": one.failure_rate,
            }
            for one in table
            if one in best_tested
        ]
        runs = round(self.spent, 2)
        return {"budget": self._study.definition.tune.budget, "runs": runs, "leaders": leaders}

    def _read_more_seeds(self, name: str) -> None:
        for folder in child_folders(self._study.writer.folder / name):
            if seed := int(folder.name.removeprefix("seed-")) - self._base.seeds[0]:
                self.race.start(name, seed)
                self._read_end(name, seed)

    def _read_end(self, name: str, seed: int) -> None:
        """A run that was interrupted or hit an error has none, and is taken up again."""
        folders = self._study.folders(self._folder(name, seed) if seed else name)
        tops = [RunRecord.read(folder) for folder in folders if is_started(folder)]
        if len(tops) == len(folders) and all(top.summary.ended_at is not None for top in tops):
            has_diverged = any(run.error for run in self._runs(name, seed))
            ending = Result(1, has_failed=True) if has_diverged else self._score(name, seed)
            self.race.end(name, seed, ending)

    def _score(self, name: str, seed: int) -> Result:
        """Of a run that has finished."""
        by_env = []
        for run in self._runs(name, seed):
            try:
                final = self._sign * score(run, self._study.objective)
            except RunFailedError:
                return Result(1, has_failed=True)
            if self.race.rules.is_smoothed and self.race.rules.most_seeds > 1:
                *earlier, (end, _) = self._curve(run.summary.evaluations) or [(1, final)]
                final = smoothed([*earlier, (end, final)])
            by_env.append(self._sign * final)
        return Result(1, self._sign * self._study.scale.combine(by_env))

    def _curve(self, evaluations: Evaluations) -> Curve:
        """Without the evaluation before the first step."""
        objective = self._study.objective
        return [
            (step / self._base.steps, self._sign * score_so_far(evaluations[:end], objective))
            for end, (step, _) in enumerate(evaluations, 1)
            if step
        ]

    def _folder(self, name: str, seed: int) -> str:
        return f"{name}/seed-{self._base.seeds[0] + seed}"

    def _runs(self, name: str, seed: int) -> list[RunRecord]:
        folders = self._study.folders(self._folder(name, seed))
        return [RunRecord.read(folder) for folder in folders if is_started(folder)]
