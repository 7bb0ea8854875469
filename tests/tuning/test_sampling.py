"""Which configs a study tries: each once, and few where training fails."""

import optuna
import pytest
from optuna.trial import TrialState

import rltrack
from rltrack.config.ranges import parse_range
from rltrack.config.settings import from_values
from rltrack.storage.migrations import repeated_trials
from rltrack.tuning.distributions import from_sampled
from rltrack.tuning.resolve import parse_settings
from rltrack.tuning.sampling import OUTCOME, Suggester, record_params, sampler_for
from support.studies import LEVEL, race, tune

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

X, Y = "env.kwargs.x", "env.kwargs.y"
SAMPLERS = ["tpe", "cmaes", "qmc", "random", pytest.param("gp", marks=pytest.mark.slow)]


def define(space, trials=12, **tune):
    config = {"agent": "dqn", "env": "CartPole-v1", "preset": "none", "buffer.capacity": 500}
    config["tune"] = {"space": space, "trials": trials, **tune}
    return parse_settings(from_values(config, "", "file")).definition


def search(definition, objective, study=None):
    """An objective of None is a run that diverges."""
    study = study or optuna.create_study(direction="maximize")
    suggester, drawn = Suggester(definition, []), []
    while len(drawn) < definition.tune.trials and not suggester.is_exhausted():
        study.sampler = sampler_for(definition, len(drawn))
        trial = study.ask()
        drawn.append(suggester.suggest(trial))
        trial = record_params(trial, drawn[-1], definition)
        if (value := objective(drawn[-1])) is None:
            trial.set_user_attr(OUTCOME, "diverged")
        study.tell(trial, value, TrialState.FAIL if value is None else None)
    return drawn


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_finite_space_with_a_conditional_option_is_tried_once(sampler):
    space = {"buffer": "choice(uniform, prioritized)", "buffer.alpha": "choice(0.4, 0.7)"}
    drawn = search(define(space | {X: "int(1, 2)"}, sampler=sampler), lambda one: one[X])
    points = [(one.get("buffer.alpha", 0), one[X]) for one in drawn]
    assert sorted(points) == [(alpha, x) for alpha in (0, 0.4, 0.7) for x in (1, 2)]


@pytest.mark.slow
def test_an_optimum_at_the_end_of_a_range_is_tried_once():
    definition = define({"agent.lr": "log(3e-4, 8e-3)"}, trials=9, sampler="gp")
    rates = [one["agent.lr"] for one in search(definition, lambda one: one["agent.lr"])]
    assert len({f"{rate:.6g}" for rate in rates}) == 9
    assert rates.count(0.008) == 1


def test_a_config_that_is_queued_twice_in_optuna_is_tried_once():
    study = optuna.create_study(direction="maximize")
    for _ in range(2):
        study.enqueue_trial({X: 0.25})
    first, second = search(define({X: "uniform(0, 1)"}, trials=2), lambda _: 0, study)
    assert first == {X: 0.25} != second


@pytest.mark.parametrize(
    ("text", "drawn", "value"),
    [
        ("log(3e-4, 8e-3)", 0.007999999999999997, 0.008),
        ("log(1e-12, 1)", 3.14159e-11, 3.14159e-11),
        ("log1m(0.95, 0.998)", 0.04999999999999993, 0.95),
        ("uniform(-1, 1)", 1e-17, 0),
        ("uniform(0.123456789, 1)", 0.12345678900001, 0.123456789),
    ],
)
def test_a_draw_loses_its_rounding_error(text, drawn, value):
    assert from_sampled(parse_range(text), drawn) == value


def test_params_that_give_one_config_are_copies():
    definition = define({"agent.lr": "log(3e-4, 8e-3)"})
    spellings = [
        {"agent.lr": 0.007999999999999997},
        {"agent.lr": 0.00799999999999999},
        {"agent.lr": 0.008, "agent.gamma": definition.base.as_params()["agent"]["gamma"]},
        {"agent.lr": 0.00799},
    ]
    rows = [{"number": n, "state": "COMPLETE", "params": one} for n, one in enumerate(spellings)]
    assert repeated_trials(rows, definition.identity) == {1, 2}


@pytest.mark.slow
@pytest.mark.parametrize("space", [{}, {Y: "uniform(0, 1)"}])
def test_a_search_stays_out_of_a_diverging_region_beside_the_optimum(space):
    definition = define({X: "uniform(0, 1)"} | space, trials=40, sampler="tpe")
    xs = [one[X] for one in search(definition, lambda one: one[X] if one[X] < 0.7 else None)]
    assert sum(x >= 0.7 for x in xs[20:]) <= 4
    assert max(x for x in xs if x < 0.7) > 0.68


@pytest.mark.slow
def test_fixed_seeds_end_with_the_space_and_confirm_distinct_configs(cli, no_plots):
    confirm = {"top": 3, "n_seeds": 1, "n_test_seeds": 2}
    config = {"seeds": 0, "tune.trials": 6, **{f"tune.confirm.{k}": v for k, v in confirm.items()}}
    study = tune({LEVEL: "choice(0, 1, 2, 3)"}, **config)
    assert sorted(study.trials[LEVEL]) == [0, 1, 2, 3]
    assert len(list(study.folder.glob("confirm-*"))) == 3  # the third best is the untuned config
    assert (study.winner["test_scores"], study.winner["preset_scores"]) == ([15, 15], [5, 5])
    assert "Each seed: 15, 15" in cli("runs", study.name).stdout

    with pytest.raises(rltrack.InputError, match="has tried that"):
        rltrack.resume(study.name, tries=[{LEVEL: 2.0000000000000004}])


@pytest.mark.slow
def test_the_untuned_config_enters_a_race_once(no_plots):
    study = race({LEVEL: "choice(2)"}, **{"tune.confirm.n_seeds": 1, "tune.trials": 3})
    assert len(study.trials) == 1
    with pytest.raises(rltrack.InputError, match="in the race already"):
        rltrack.resume(study.name, tries=[{LEVEL: 1}])
