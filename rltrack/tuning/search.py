"""The search: the one place that asks Optuna for trials and tells it their results."""

import time
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from rltrack.analysis.trials import rank, trial_folder
from rltrack.config.ranges import label
from rltrack.errors import InputError, RunFailedError
from rltrack.store.files import write_json
from rltrack.store.reader import TRIALS
from rltrack.training.job import JobResult
from rltrack.tuning.dispatch import Assignment, dispatch
from rltrack.tuning.objectives import score_so_far
from rltrack.tuning.pool import Report
from rltrack.tuning.samplers import draw_params, queued_params, sampler_for
from rltrack.tuning.study import Study, show_params

_FAILURES_THAT_STOP = 5
"""If this many trials fail before any has ended well, the fault is not in their values."""


class Search:
    """Takes up any trials that were left running, then goes on to the total."""

    def __init__(self, study: Study, backend: optuna.Study) -> None:
        self._study = study
        self._backend = backend
        self._tune = study.definition.tune
        self._began = time.monotonic() - study.writer.reader().summary.get("search_seconds", 0)
        self._n_failures = 0
        self.rows = {
            trial.number: _row(trial)
            for trial in backend.trials
            if trial.state != TrialState.WAITING
        }

    def run(self) -> None:
        self._write_mirror()
        dispatch(self._assignments(), self._study.pool, self._study.writer)
        if not self.ranking():
            self._give_up()

    def ranking(self) -> list[dict[str, Any]]:
        return rank(self.rows.values(), minimize=self._study.objective.minimize)

    def _assignments(self) -> Iterator[Assignment]:
        for trial in self._trials():
            params = draw_params(trial, self._study.definition)
            trial.set_user_attr("params", params)
            self._note(trial)
            try:
                config = self._study.definition.config_for(params)
            except InputError as error:  # values that are each fine may not go together
                self._end(trial, JobResult(outcome="failed", error=str(error)))
                continue
            tags = {"rltrack.trial": str(trial.number)}
            job = self._study.job(
                trial_folder(trial.number), "trial", config, f"Tries {show_params(params)}.", tags
            )
            yield Assignment(job, partial(self._end, trial), partial(self._judge, trial))

    def _trials(self) -> Iterator[optuna.Trial]:
        backend, definition = self._backend, self._study.definition
        for left in backend.get_trials(states=[TrialState.RUNNING]):
            backend.sampler = sampler_for(definition, left.number)
            yield optuna.Trial(backend, left._trial_id)
        queued = queued_params(definition)
        while (number := len(self.rows)) < self._tune.trials:
            if self._tune.timeout and self.rows and self._seconds > self._tune.timeout:
                self._study.writer.say(f"The time is up, after {number} trials.")
                return
            if number < len(queued) and not backend.get_trials(False, [TrialState.WAITING]):
                backend.enqueue_trial({key: label(value) for key, value in queued[number].items()})
            backend.sampler = sampler_for(definition, number)
            yield backend.ask()

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._began

    def _judge(self, trial: optuna.Trial, report: Report) -> bool:
        if len(self._tune.objective) > 1:
            return True
        scores = [score_so_far(seed, self._study.objective) for seed in report.evaluations]
        with warnings.catch_warnings(action="ignore"):  # a job that was resumed reports again
            trial.report(self._study.aggregate(scores), report.number)
        base = self._study.definition.base
        is_last = report.number * base.eval.every >= base.steps
        return is_last or not trial.should_prune()

    def _end(self, trial: optuna.Trial, result: JobResult) -> None:
        study, folder = self._study, trial_folder(trial.number)
        values, failure = None, result.error
        if result.outcome == "finished":
            try:
                values = [study.aggregate(study.scores(folder, one)) for one in study.objectives]
            except RunFailedError as error:
                failure = str(error)
        if failure:
            trial.set_user_attr("failure", failure)
            self._backend.tell(trial, state=TrialState.FAIL)
            self._n_failures += 1
            outcome = f"failed. {failure}"
        elif values is None:
            self._backend.tell(trial, state=TrialState.PRUNED)
            outcome = "was pruned"
        else:
            self._backend.tell(trial, values)
            outcome = f"scored {', '.join(f'{value:.5g}' for value in values)}"
        row = self._note(trial)

        states = [row["state"] for row in self.rows.values() if row["state"] != "RUNNING"]
        study.writer.say(
            f"[{len(states)}/{self._tune.trials}] Trial {trial.number} {outcome} "
            f"({show_params(row['params'])})"
        )
        progress = {"study/trials_ended": len(states)}
        if row["state"] == "COMPLETE":
            progress |= {
                "study/value": row["value"],
                "study/best_value": self.ranking()[0]["value"],
            }
        study.writer.metrics(len(states), progress)
        study.writer.summarize(search_seconds=self._seconds)
        if self._n_failures >= _FAILURES_THAT_STOP and set(states) == {"FAIL"}:
            self._give_up()

    def _note(self, trial: optuna.Trial) -> dict[str, Any]:
        self.rows[trial.number] = _row(self._backend._storage.get_trial(trial._trial_id))
        self._write_mirror()
        return self.rows[trial.number]

    def _write_mirror(self) -> None:
        """The study's folder has a copy of the trials, to be read without Optuna."""
        mirror = {"trials": list(self.rows.values()), "minimize": self._study.objective.minimize}
        write_json(self._study.writer.folder / TRIALS, mirror)

    def _give_up(self) -> None:
        failures = [
            f"Trial {row['number']}: {row['failure']}"
            for row in self.rows.values()
            if row["failure"]
        ]
        raise RunFailedError(
            "\n".join(["No trial has succeeded.", *failures[-_FAILURES_THAT_STOP:]])
        )


def _row(trial: FrozenTrial) -> dict[str, Any]:
    values = trial.values if trial.state == TrialState.COMPLETE else None
    return {
        "number": trial.number,
        "state": trial.state.name,
        "params": trial.user_attrs.get("params", trial.params),
        "value": values[0] if values else None,
        "values": values,
        "failure": trial.user_attrs.get("failure"),
    }
