"""The search: the one place that asks Optuna for trials and tells it their results."""

import math
import time
import warnings
from collections.abc import Iterator
from functools import partial

import optuna
from optuna.trial import FrozenTrial, TrialState

from rltrack.analysis.trials import Row, rank, trial_folder
from rltrack.core.tags import Tag
from rltrack.errors import InputError, RunFailedError
from rltrack.execution.job import IntermediateResult, JobResult
from rltrack.execution.pool import Assignment, dispatch
from rltrack.storage.files import write_json
from rltrack.storage.record import TRIALS, RunRecord
from rltrack.tuning.cost import state_time
from rltrack.tuning.objectives import Scale, score_so_far
from rltrack.tuning.racing import Racing
from rltrack.tuning.sampler_view import OUTCOME, params_of
from rltrack.tuning.sampling import RACE, Proposals, record_params, sampler_for
from rltrack.tuning.study import Part, Study, log_trial_facts, show_params

_ERRORS = ("failed", "out of memory", "lost")
# If this many trials fail before any has ended well, the fault is not in their values.
_ERRORS_THAT_STOP = 5
_BAD_CONFIGS_THAT_STOP = 20
_WORTH_CORRECTING = 0.7


class Search:
    """Takes up any trials that were left running, then goes on to the total or the budget."""

    def __init__(self, study: Study, backend: optuna.Study) -> None:
        self._study = study
        self._backend = backend
        self._tune = study.definition.tune
        self._began = time.monotonic() - study.writer.reader().summary.search_seconds
        self._failures: list[str] = []
        self._timings: list[float] = []
        self._has_stated_time = False
        self.is_out_of_time = False
        self.rows = {
            trial.number: _row(trial)
            for trial in backend.trials
            if trial.state != TrialState.WAITING
        }
        self._n_earlier = len(self.rows)
        self._write_mirror()
        rows = list(self.rows.values())
        self._racing = Racing(study, rows) if self._tune.race else None
        tried = [row["params"] for row in rows if row["params"]]  # a kill may have come before
        if self._racing and self._racing.has_preset:
            tried.append({})  # a range that is widened to hold it must not train it again
        self._proposals = Proposals(study.definition, tried)

    def run(self) -> None:
        dispatch(self._assignments(), self._study.pool, self._study.writer)
        if not self.ranking():
            self._give_up()

    def ranking(self) -> list[Row]:
        return rank(self.rows.values(), minimize=self._study.objective.minimize)

    def _assignments(self) -> Iterator[Assignment | None]:
        backend, definition = self._backend, self._study.definition
        for left in backend.get_trials(states=[TrialState.RUNNING]):
            backend.sampler = sampler_for(definition, left.number)
            yield from self._begin(optuna.Trial(backend, left._trial_id))
        while (is_owed := self._proposals.has_try_waiting()) or self._wants_more():
            if is_owed or not self._racing or self._racing.race.has_room():
                backend.sampler = sampler_for(definition, len(self.rows))
                yield from self._begin(backend.ask())
            else:
                yield None  # a trial that is pruned may yet leave room

    def _wants_more(self) -> bool:
        n_trials = len(self.rows)
        if self._tune.trials and n_trials >= self._tune.trials:
            return False
        if self._proposals.is_exhausted():
            self._study.writer.say("Every config of the space has had its trial.")
            return False
        if self._tune.timeout and self.rows and self._seconds > self._tune.timeout:
            self._study.writer.say(f"The time is up, after {n_trials} trials.")
            self.is_out_of_time = True
        return not self.is_out_of_time

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._began

    def _begin(self, trial: optuna.Trial) -> Iterator[Assignment]:
        definition, folder = self._study.definition, trial_folder(trial.number)
        params = self._proposals.next(trial)
        if self._racing:
            self._racing.race.start(folder, 0)
        if params is None:
            self._end(trial, JobResult(outcome="invalid", error="No new config is left to try."))
            return
        trial = record_params(trial, params, definition)
        self._note(trial)
        try:
            config = definition.config_for(params)
        except InputError as error:  # values that are each fine may not go together
            self._end(trial, JobResult(outcome="invalid", error=str(error)))
            return
        tags = {Tag.TRIAL: str(trial.number)}
        part = Part(folder, "trial", config, f"Tries {show_params(params)}.", tags)
        # The user wants to know how these end.
        is_spared = bool(self._racing) and (
            definition.identity(params) in map(definition.identity, [{}, *self._tune.tries])
        )
        judge = partial(self._judge, trial, is_spared)
        yield from self._study.assign(part, partial(self._end, trial), judge)

    def _judge(self, trial: optuna.Trial, is_spared: bool, report: IntermediateResult) -> bool:
        if len(self._backend.directions) > 1:
            return True
        scores = [score_so_far(seed, self._study.objective) for seed in report.evaluations]
        with warnings.catch_warnings(action="ignore"):  # a job that was resumed reports again
            trial.report(self._study.aggregate(scores), report.number)
        base = self._study.definition.base
        if self._racing and self._tune.pruner == RACE:
            goes_on = self._racing.goes_on(trial_folder(trial.number), report.evaluations[0])
        else:
            goes_on = not trial.should_prune()
        return goes_on or is_spared or report.number * base.eval.every >= base.steps

    def _end(self, trial: optuna.Trial, result: JobResult) -> None:
        values = None
        if result.outcome == "finished":
            try:
                values = self._values_of(trial_folder(trial.number))
            except RunFailedError as error:
                result = JobResult(outcome="failed", error=str(error))
        if result.error:
            trial.set_user_attr("failure", result.error)
            trial.set_user_attr(OUTCOME, result.outcome)
            self._backend.tell(trial, state=TrialState.FAIL)
            self._failures.append(result.outcome)
            outcome = f"failed. {result.error}"
        elif values is None:
            self._backend.tell(trial, state=TrialState.PRUNED)
            outcome = "was pruned"
        else:
            if is_cut := bool(self._study.cut_mark(trial_folder(trial.number))):
                trial.set_user_attr("is_cut", True)
            self._backend.tell(trial, values)
            outcome = f"scored {', '.join(f'{value:.5g}' for value in values)}"
            outcome += " from cut episodes" if is_cut else ""
        row = self._note(trial)
        if self._racing:
            self._racing.end_trial(row)
        self._announce(row, outcome)

        # Among many that start together, the few that fail end long before the rest.
        failures = self._failures[self._study.pool.together - 1 :]
        n_errors = sum(failure in _ERRORS for failure in failures)
        are_many = n_errors >= _ERRORS_THAT_STOP or len(failures) >= _BAD_CONFIGS_THAT_STOP
        if are_many and all(row["state"] in ("FAIL", "RUNNING") for row in self.rows.values()):
            self._give_up()

    def _values_of(self, folder: str) -> list[float]:
        """One for each objective, or for each env."""
        study = self._study
        return [
            study.aggregate(scores)
            for objective in study.objectives
            for scores in study.scores_by_env(folder, objective)
        ]

    def _announce(self, row: Row, outcome: str) -> None:
        writer = self._study.writer
        n_ended = sum(one["state"] != "RUNNING" for one in self.rows.values())
        stand = f"{n_ended}/{self._tune.trials}"
        if self._racing and not self._tune.trials:
            stand = self._racing.progress()
        writer.say(f"[{stand}] Trial {row['number']} {outcome} ({show_params(row['params'])})")
        progress = {"study/trials_ended": n_ended}
        if row["state"] == "COMPLETE":
            progress["study/best_value"] = self.ranking()[0]["value"]
            if not self._has_stated_time and row["number"] >= self._n_earlier:
                self._state_time(row, n_ended)
        writer.metrics(n_ended, progress)
        log_trial_facts(writer.folder, row)
        writer.summarize(search_seconds=self._seconds)

    def _state_time(self, row: Row, n_ended: int) -> None:
        study, definition = self._study, self._study.definition
        last = RunRecord.read(study.folders(trial_folder(row["number"]))[-1])
        n_seeds = len(definition.base.seeds)
        seconds = max(time.time() - last.info.start_time, 0) / n_seeds
        done = self._racing.spent if self._racing else n_ended * n_seeds * definition.n_envs
        if seconds < _WORTH_CORRECTING * min(self._timings, default=math.inf):
            study.writer.say(state_time(definition, seconds, done, study.pool))
        self._timings.append(seconds)
        # Each worker's first trial also pays for compiling, so the next may correct the figure.
        self._has_stated_time = len(self._timings) > study.pool.size

    def _note(self, trial: optuna.Trial) -> Row:
        self.rows[trial.number] = _row(self._backend._storage.get_trial(trial._trial_id))
        self._write_mirror()
        return self.rows[trial.number]

    def _write_mirror(self) -> None:
        """The study's folder has a copy of the trials, to be read without Optuna."""
        if self._tune.envs:
            self._rescale()
        mirror = {"trials": list(self.rows.values()), "minimize": self._study.objective.minimize}
        write_json(self._study.writer.folder / TRIALS, mirror)

    def _rescale(self) -> None:
        """Optuna has each env's own value. A trial's one value moves as the scale does."""
        complete = [row for row in self.rows.values() if row["values"]]
        for row in complete:
            row.setdefault("env_values", row["values"])
        self._study.scale = Scale(row["env_values"] for row in complete)
        for row in complete:
            row["value"] = self._study.scale.combine(row["env_values"])
            row["values"] = [row["value"]]

    def _give_up(self) -> None:
        failures = [
            f"Trial {row['number']}: {row['failure']}"
            for row in self.rows.values()
            if row["failure"]
        ]
        raise RunFailedError("\n".join(["No trial has succeeded.", *failures[-_ERRORS_THAT_STOP:]]))


def _row(trial: FrozenTrial) -> Row:
    values = trial.values if trial.state == TrialState.COMPLETE else None
    return {
        "number": trial.number,
        "state": trial.state.name,
        "params": params_of(trial),
        "value": values[0] if values else None,
        "values": values,
        "failure": trial.user_attrs.get("failure"),
        **({"is_cut": True} if trial.user_attrs.get("is_cut") else {}),
    }
