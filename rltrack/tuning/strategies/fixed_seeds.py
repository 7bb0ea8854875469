"""The strategy of a study that is given its seeds."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import ClassVar

from rltrack.analysis.trials import Row, trial_folder
from rltrack.errors import RunFailedError
from rltrack.storage.record import is_started
from rltrack.storage.summary import Finalist, Measured
from rltrack.text import count
from rltrack.tuning.context import StudyContext
from rltrack.tuning.definition import Definition
from rltrack.tuning.strategies.base import Candidate, Cost, Selection, Stage, Strategy


class FixedSeeds(Strategy):
    """Every trial trains the same seeds. The best few are then trained on the same fresh ones."""

    defaults: ClassVar = {"seeds": "0-2"}
    default_total: ClassVar = {"tune.trials": 20}

    def fit_budget(self) -> Definition:
        """A budget stands for as many trials as it pays for."""
        if not (budget := self._tune.budget):
            return self._definition

        def runs(trials: int) -> int:
            return self._definition.n_envs * self._runs_per_env(trials)

        self._check_budget(runs(1), " Leave out `seeds`, for a race, or lower tune.confirm.")
        affordable = bisect_right(range(1, (self._tune.trials or budget) + 1), budget, key=runs)
        return self._definition.with_tune(trials=affordable)

    def cost(self) -> Cost:
        return self._cost(self._runs_per_env(self._n_trials), is_estimate=self._may_confirm_more)

    def describe(self) -> str:
        return f"{count(self._n_trials, 'trial')} of {count(len(self._base.seeds), 'seed')}"

    def max_parallel_jobs(self) -> int:
        return self._n_trials * self._definition.n_envs

    def runs_spent(self, n_ended: int) -> float:
        return n_ended * len(self._base.seeds) * self._definition.n_envs

    def confirm(self, study: StudyContext, rows: Sequence[Row], *, is_brief: bool) -> Selection:
        n_top, seeds = self._tune.confirm.top, self._definition.confirm_seeds
        if not n_top:
            [best] = Candidate.best_trials(study, rows, 1)
            assert best.number is not None
            measured = study.constraints.measure(study.readings(trial_folder(best.number)))
            return Selection(best, None, measured=measured)
        rounds = self._rounds(study, rows)
        if len(rounds[0]) == 1 and not study.constraints:
            return Selection(rounds[0][0], None)
        study.writer.say(f"Choosing the winner on fresh seeds: {', '.join(map(str, seeds))}.")
        values: dict[Candidate, float] = {}
        measures: dict[Candidate, Measured] = {}
        for candidates in rounds:
            confirmed = study.train({one: one.child("confirm", seeds) for one in candidates})
            for one, scores in confirmed.items():
                values[one] = study.aggregate(scores)
                measures[one] = study.constraints.measure(study.readings(one.folder("confirm")))
            if any(measures[one].get("feasible") for one in measures if one.number is not None):
                break
        if not values:
            raise RunFailedError("Every candidate for the winner failed on fresh seeds.")
        sign = 1 if study.objective.minimize else -1
        winner = min(
            values, key=lambda one: (measures[one].get("violation", 0), sign * values[one])
        )
        finalists: list[Finalist] = [
            {"number": one.number, "seeds": seeds, "score": values[one], **measures[one]}  # type: ignore[typeddict-item]
            for one in values
        ]
        study.writer.summarize(finalists=finalists)
        searched = [] if winner.number is None else [trial_folder(winner.number)]
        folders = [*searched, winner.folder("confirm")]
        tried = {one.number for candidates in rounds for one in candidates}
        unconfirmed = [
            row["number"]
            for row in rows
            if row.get("feasible")
            and row["number"] not in tried
            and not self._definition.is_untuned(row["params"])
        ]
        return Selection(winner, values[winner], folders, measures[winner], unconfirmed)

    def _rounds(self, study: StudyContext, rows: Sequence[Row]) -> list[list[Candidate]]:
        """The best trials with the untuned config; and the next, should those prove infeasible."""
        n_top = self._tune.confirm.top
        n_feasible = sum(bool(row.get("feasible")) for row in rows)
        best = Candidate.best_trials(study, rows, max(n_top, n_feasible))
        first, *later = (
            [one for one in best[n : n + n_top] if not self._definition.is_untuned(one.params)]
            for n in range(0, len(best), n_top)
        )
        if not self._may_confirm_more:  # but one from before an extension is paid for already
            rest = (one for candidates in later for one in candidates)
            paid = [one for one in rest if is_started(study.folders(one.folder("confirm"))[0])]
            later = [paid] if paid else []
        return [[*first, Candidate.untuned(study, rows)], *later]

    @property
    def _may_confirm_more(self) -> bool:
        return bool(self._tune.constraints and self._tune.confirm.top and not self._tune.budget)

    @property
    def _n_trials(self) -> int:
        assert self._tune.trials  # `fit_budget` has set it, if the user has not
        return self._tune.trials

    def _runs_per_env(self, trials: int) -> int:
        confirm = self._tune.confirm
        n_confirmed = min(confirm.top, trials) + 1 if confirm.top else 0  # with the untuned config
        return trials * len(self._base.seeds) + n_confirmed * confirm.n_seeds

    def _confirmation_stages(self) -> list[Stage]:
        confirm = self._tune.confirm
        n_jobs = (min(confirm.top, self._n_trials) + 1) * self._definition.n_envs
        return [Stage(confirm.n_seeds, "tune.confirm.n_seeds", n_jobs)]
