"""The search loop: it asks Optuna for trials, runs them, and tells Optuna their results."""

import json
import math
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import optuna
from optuna.trial import FrozenTrial, TrialState

from rltrack.analysis.trials import Row, rank, remark, trial_folder, value_of
from rltrack.core.tags import Tag
from rltrack.errors import InputError, RunFailedError
from rltrack.execution.job import JobResult
from rltrack.execution.pool import Assignment, dispatch
from rltrack.storage.files import write_json_list
from rltrack.storage.record import TRIALS, RunRecord, is_started
from rltrack.storage.summary import Measured
from rltrack.tracking.writer import add_to_ended
from rltrack.tuning.constraints import NotLoggedError
from rltrack.tuning.context import ChildRun, StudyContext
from rltrack.tuning.definition import Definition, show_params
from rltrack.tuning.objectives import ScoreNormalizer
from rltrack.tuning.optuna_internals import live_trial, stored_trial
from rltrack.tuning.outputs import log_trial_state
from rltrack.tuning.pruning import pruner_for, should_prune
from rltrack.tuning.resources import state_time
from rltrack.tuning.sampling import OUTCOME, Suggester, params_of, record_params, sampler_for
from rltrack.tuning.strategies import strategy_for

_ERRORS = ("failed", "out of memory", "gpu busy", "lost")
# If this many trials fail before any has ended well, the fault is not in their values.
_ERRORS_THAT_STOP = 5
_BAD_CONFIGS_THAT_STOP = 20
_STOPPED = "stopped"  # the attribute of a trial that the user has stopped
_MEASURED = "measured"  # that of a complete trial in a study with constraints
_WORTH_CORRECTING = 0.7  # the time is stated again if a trial takes less than this share of it


class Search:
    """Resumes any trials that were left running, then goes on to the total or the budget."""

    def __init__(self, study: StudyContext, optuna_study: optuna.Study) -> None:
        self._study = study
        self._optuna_study = optuna_study
        optuna_study.pruner = pruner_for(study.definition)
        self._tune = study.definition.tune
        self._began = time.monotonic() - study.writer.reader().summary.search_seconds
        self._failures: list[str] = []
        self._timings: list[float] = []
        self._has_stated_time = False
        self.is_out_of_time = False
        self.rows = {
            trial.number: _row(trial)
            for trial in optuna_study.trials
            if trial.state != TrialState.WAITING
        }
        self._n_earlier = len(self.rows)
        self._encoded: dict[int, bytes] = {}
        rows = list(self.rows.values())
        self._write_rows(rows)
        self._strategy = strategy_for(study.definition)
        self._strategy.start(study, rows)
        self._start_suggesting()
        self.has_ended = False
        n_ended = sum(row["state"] != "RUNNING" for row in rows)
        self._record_plan(self._strategy.runs_spent(n_ended))

    def run(self) -> None:
        dispatch(self._assignments(), self._study.pool, self._study.writer)
        self.has_ended = True
        if not self.ranking():
            self._give_up()

    def amend(self, definition: Definition, *, renews_time: bool) -> None:
        """Go on with the user's changes. The trials that are running are not disturbed."""
        self._study.definition, self._tune = definition, definition.tune
        self._strategy.amend(definition)
        self._start_suggesting()
        if renews_time:
            self._began, self.is_out_of_time = time.monotonic(), False
        self._record_plan()

    def stop_trial(self, folder: str) -> None:
        """It ends as pruned, even if the study is killed before that."""
        if not (row := next((r for n, r in self.rows.items() if trial_folder(n) == folder), None)):
            raise InputError(
                f"{self._study.name!r} has no {folder}. Only a trial can be stopped alone, and "
                f"the latest is {trial_folder(max(self.rows, default=0))}."
            )
        if row["state"] != "RUNNING":
            raise InputError(f"Trial {row['number']} has ended already, as {row['state']}.")
        for stored in self._optuna_study.get_trials(False, [TrialState.RUNNING]):
            if stored.number == row["number"]:
                live_trial(self._optuna_study, stored).set_user_attr(_STOPPED, True)
        self._study.pool.stopped.update(self._study.folders(folder))

    def ranking(self) -> list[Row]:
        return rank(self.rows.values(), minimize=self._study.objective.minimize)

    def _record_plan(self, runs: float | None = None) -> None:
        cost, timeout = self._strategy.cost(), self._tune.timeout
        deadline = timeout and time.time() + timeout - self._seconds
        self._study.record_progress(
            runs, stage="search", search_runs=cost.search, test_runs=cost.test, deadline=deadline
        )

    def _start_suggesting(self) -> None:
        tried = [row["params"] for row in self.rows.values() if row["params"]]  # none after a kill
        if self._strategy.has_tried_untuned(self._study.writer.folder):
            tried.append({})  # a range that is widened to hold it must not train it again
        self._suggester = Suggester(self._study.definition, tried)
        self._wants_trials = True

    def _assignments(self) -> Iterator[Assignment | None]:
        optuna_study, study = self._optuna_study, self._study
        for left in optuna_study.get_trials(states=[TrialState.RUNNING]):
            if left.user_attrs.get(_STOPPED):
                study.pool.stopped.update(study.folders(trial_folder(left.number)))
            optuna_study.sampler = sampler_for(study.definition, left.number)
            yield from self._begin(live_trial(optuna_study, left))
        while True:
            has_try = self._suggester.has_try_waiting()
            self._wants_trials = self._wants_trials and (has_try or self._wants_more())
            if has_try or (self._wants_trials and self._strategy.has_room()):
                optuna_study.sampler = sampler_for(study.definition, len(self.rows))
                yield from self._begin(optuna_study.ask())
            else:
                yield None  # a trial that is pruned may yet leave room, or the user may make some

    def _wants_more(self) -> bool:
        n_trials = len(self.rows)
        if self._tune.trials and n_trials >= self._tune.trials:
            return False
        if self._suggester.is_exhausted():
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
        params = self._suggester.suggest(trial)
        self._strategy.start_trial(trial.number, params)
        if params is None:
            self._end(trial, JobResult(outcome="invalid", error="No new config is left to try."))
            return
        trial = record_params(trial, params, definition)
        self._update_row(trial)
        try:
            config = definition.config_for(params)
        except InputError as error:  # values that are each fine may not go together
            self._end(trial, JobResult(outcome="invalid", error=str(error)))
            return
        tags = {Tag.TRIAL: str(trial.number)}
        description = f"Tries {show_params(params)}."
        yield from self._study.assign(
            ChildRun(folder, "trial", config, description, tags, self._strategy.keeps_pruned),
            on_end=partial(self._end, trial),
            on_report=lambda report: not should_prune(self._study, self._strategy, trial, report),
        )

    def _end(self, trial: optuna.Trial, result: JobResult) -> None:
        values, folders = None, self._study.folders(trial_folder(trial.number))
        if is_stopped := self._study.pool.is_stopped(folders[0]):
            result = JobResult(outcome="pruned")
            _mark_as_pruned(folders)
        constraints, measured, is_never_logged = self._study.constraints, Measured(), False
        if result.outcome == "finished":
            try:
                values = self._values_of(trial_folder(trial.number))
                measured = constraints.measure(constraints.read(folders))
            except RunFailedError as error:
                is_never_logged = isinstance(error, NotLoggedError) and not self.ranking()
                result = JobResult(outcome="failed", error=str(error))
        if result.error:
            trial.set_user_attr("failure", result.error)
            trial.set_user_attr(OUTCOME, result.outcome)
            self._optuna_study.tell(trial, state=TrialState.FAIL)
            self._failures.append(result.outcome)
            outcome = f"failed. {result.error}"
        elif values is None:
            self._tell_constraints(trial, constraints.estimate(folders))
            self._optuna_study.tell(trial, state=TrialState.PRUNED)
            outcome = "was stopped" if is_stopped else "was pruned"
        else:
            if is_cut := bool(self._study.cut_mark(trial_folder(trial.number))):
                trial.set_user_attr("is_cut", True)
            if measured:
                trial.set_user_attr(_MEASURED, measured)
            self._tell_constraints(trial, measured)
            self._optuna_study.tell(trial, values)
            outcome = f"scored {', '.join(f'{value:.5g}' for value in values)}"
            outcome += " from cut episodes" if is_cut else ""
            outcome += remark(measured)
        row = self._update_row(trial)
        self._strategy.end_trial(row)
        self._announce(row, outcome)
        if is_never_logged:
            raise RunFailedError(result.error)

        # Among many that start together, the few that fail end long before the rest.
        failures = self._failures[self._study.pool.together - 1 :]
        n_errors = sum(failure in _ERRORS for failure in failures)
        are_many = n_errors >= _ERRORS_THAT_STOP or len(failures) >= _BAD_CONFIGS_THAT_STOP
        if are_many and all(row["state"] in ("FAIL", "RUNNING") for row in self.rows.values()):
            self._give_up()

    def _tell_constraints(self, trial: optuna.Trial, measured: Measured) -> None:
        for one in self._study.constraints.each if measured else ():
            if str(one) not in trial.constraints:  # from before a kill
                trial.set_constraint(str(one), one.excess(measured["metrics"][one.metric]))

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
        done = self._strategy.progress(n_ended)
        writer.say(f"[{done}] Trial {row['number']} {outcome} ({show_params(row['params'])})")
        progress: dict[str, float] = {"study/trials_ended": n_ended}
        if row["state"] == "COMPLETE":
            if (best := self.ranking()[0]).get("feasible", True):
                progress["study/best_value"] = value_of(best)
            if not self._has_stated_time and row["number"] >= self._n_earlier:
                self._state_time(row, n_ended)
        writer.metrics(n_ended, progress)
        log_trial_state(writer.folder, row)
        writer.summarize(search_seconds=self._seconds)
        self._study.record_progress(self._strategy.runs_spent(n_ended))

    def _state_time(self, row: Row, n_ended: int) -> None:
        study, definition = self._study, self._study.definition
        last = RunRecord.read(study.folders(trial_folder(row["number"]))[-1])
        n_seeds = len(definition.base.seeds)
        seconds = max(time.time() - last.info.start_time, 0) / n_seeds
        done = self._strategy.runs_spent(n_ended)
        if seconds < _WORTH_CORRECTING * min(self._timings, default=math.inf):
            study.writer.say(state_time(definition, seconds, done, study.pool))
        self._timings.append(seconds)
        # Each worker's first trial also pays for compiling, so the next may correct the figure.
        self._has_stated_time = len(self._timings) > study.pool.size

    def _update_row(self, trial: optuna.Trial) -> Row:
        self.rows[trial.number] = _row(stored_trial(trial))
        self._write_rows([self.rows[trial.number]])
        return self.rows[trial.number]

    def _write_rows(self, changed: Sequence[Row]) -> None:
        """The study's folder has a copy of the trials, to be read without Optuna."""
        rescaled = self._rescale() if self._tune.envs else []
        for row in (*changed, *rescaled):
            self._encoded[row["number"]] = json.dumps(row, ensure_ascii=False).encode()
        path, minimize = self._study.writer.folder / TRIALS, self._study.objective.minimize
        write_json_list(path, "trials", self._encoded.values(), minimize=minimize)

    def _rescale(self) -> list[Row]:
        """Optuna has each env's own value. A trial's combined value changes as trials end."""
        complete = []
        for row in self.rows.values():
            if row["values"]:
                row.setdefault("env_values", row["values"])
                complete.append(row)
        self._study.normalizer = ScoreNormalizer(row["env_values"] for row in complete)
        for row in complete:
            value = self._study.normalizer.combine(row["env_values"])
            row["value"], row["values"] = value, [value]
        return complete

    def _give_up(self) -> None:
        failures = [
            f"Trial {row['number']}: {row['failure']}"
            for row in self.rows.values()
            if row["failure"]
        ]
        raise RunFailedError("\n".join(["No trial has succeeded.", *failures[-_ERRORS_THAT_STOP:]]))


def _mark_as_pruned(folders: Sequence[Path]) -> None:
    for folder in filter(is_started, folders):
        for run in RunRecord.read(folder).family():
            add_to_ended(run, {}, {Tag.PRUNED: "true"}, {"pruned": True})


def _row(trial: FrozenTrial) -> Row:
    values = trial.values if trial.state == TrialState.COMPLETE else None
    row: Row = {
        "number": trial.number,
        "state": trial.state.name,
        "params": params_of(trial),
        "value": values[0] if values else None,
        "values": values,
        "failure": trial.user_attrs.get("failure"),
    }
    if trial.user_attrs.get("is_cut"):
        row["is_cut"] = True
    if values:
        row.update(trial.user_attrs.get(_MEASURED, {}))
    return row
