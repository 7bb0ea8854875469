"""What samplers learn from trials that gave no value, on real Optuna studies with no training."""

import optuna
import pytest
from optuna.trial import TrialState

from rltrack.config.settings import from_assignment, from_values
from rltrack.tuning.resolve import parse_settings, with_ranges
from rltrack.tuning.sampling import OUTCOME, ImputedStudy, draw_params, record_params, sampler_for

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

X, Y = "env.kwargs.x", "env.kwargs.y"


def define(space=None, **tune):
    config = {"agent": "dqn", "env": "CartPole-v1", "preset": "none", "buffer.capacity": 500}
    config["tune"] = {"space": space or {X: "uniform(0, 1)"}, "trials": 40, **tune}
    return parse_settings(from_values(config, "", "file")).definition


def search(definition, end, n_trials, study=None):
    """`end` tells the study of a trial and its params."""
    study, drawn = study or optuna.create_study(direction="maximize"), []
    for _ in range(n_trials):
        trial = study.ask()
        drawn.append(draw_params(trial, definition, sampler_for(definition, trial.number)))
        end(record_params(trial, drawn[-1], definition), drawn[-1])
    return study, drawn


def fail(trial, outcome):
    trial.set_user_attr(OUTCOME, outcome)
    trial.study.tell(trial, state=TrialState.FAIL)


def prune(trial, report):
    trial.report(report, 1)
    trial.study.tell(trial, state=TrialState.PRUNED)


@pytest.mark.parametrize("sampler", ["tpe", "cmaes", pytest.param("gp", marks=pytest.mark.slow)])
@pytest.mark.parametrize("how", ["diverged", "pruned"])
def test_a_sampler_leaves_a_region_that_goes_badly(sampler, how):
    def end(trial, params):
        if params[X] < 0.7:
            trial.study.tell(trial, -abs(params[X] - 0.4))
        elif how == "pruned":
            prune(trial, 500)  # in other units than the objective's, as with steps_to_solve
        else:
            fail(trial, how)

    space = {X: "uniform(0, 1)", Y: "uniform(0, 1)"}
    _, drawn = search(define(space, sampler=sampler), end, 22 if sampler == "gp" else 40)
    late = [params[X] for params in drawn[len(drawn) // 2 :]]
    assert sum(x >= 0.7 for x in late) < 0.3 * len(late)


@pytest.mark.parametrize("direction", ["maximize", "minimize"])
def test_pruned_trials_rank_below_complete_ones_and_lost_ones_nowhere(direction):
    sign = 1 if direction == "maximize" else -1
    endings = iter(
        [
            lambda trial: trial.study.tell(trial, sign * 5),
            lambda trial: trial.study.tell(trial, sign * 1),
            lambda trial: prune(trial, sign * 99),
            lambda trial: prune(trial, sign * 98),
            lambda trial: fail(trial, "invalid"),
            lambda trial: fail(trial, "lost"),
        ]
    )
    definition, study = define(), optuna.create_study(direction=direction)
    search(definition, lambda trial, _: next(endings)(trial), 6, study)
    *taught, lost = ImputedStudy(study, definition).trials
    assert [sign * trial.value for trial in taught] == [5, 1, 0.5, 0, -1]
    assert lost.state == study.trials[4].state == TrialState.FAIL


def test_a_discount_factor_is_drawn_on_a_log_scale_of_its_distance_from_one():
    definition = define({"agent.gamma": "log1m(0.9, 0.9999)"}, sampler="random")
    study, drawn = search(definition, lambda trial, _: trial.study.tell(trial, 0), 60)
    gammas = [params["agent.gamma"] for params in drawn]
    assert [trial.params["agent.gamma"] for trial in study.trials] == gammas
    for low, high in [(0.9, 0.99), (0.99, 0.999), (0.999, 0.9999)]:
        assert 10 < sum(low <= gamma <= high for gamma in gammas) < 30


@pytest.mark.parametrize("sampler", ["tpe", "cmaes", "qmc"])
def test_earlier_trials_inform_a_search_whose_ranges_have_changed(sampler):
    def end(trial, params):
        trial.study.tell(trial, -abs(params[X] - 0.3))

    before = define({X: "uniform(0.1, 1)", "agent.hidden": "choice([8], [16])"}, sampler=sampler)
    study, early = search(before, end, 12)
    changes = [f"{X}=log(0.01, 0.5)", "agent.hidden=choice([8], [32])", "agent.lr=log(1e-4, 1e-2)"]
    after = with_ranges(before, [s for text in changes for s in from_assignment(text, "--space")])
    for trial, params in zip(ImputedStudy(study, after).trials, early, strict=True):
        assert (trial.params[X], trial.params["agent.lr"]) == (min(params[X], 0.5), 1e-3)
    _, late = search(after, end, 4, study)
    for params in late:
        assert all(params[key] in values for key, values in after.space.items())
    assert study.trials[-1].params[f"{X} (2)"] == late[-1][X]
