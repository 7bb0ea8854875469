"""Samplers, pruners and objectives, on real Optuna studies with no training."""

import optuna
import pytest

import rltrack
from rltrack.config.ranges import label
from rltrack.config.settings import from_values
from rltrack.storage.home import Home
from rltrack.tuning.objectives import aggregate, load_objective, score_so_far
from rltrack.tuning.pruning import pruner_for
from rltrack.tuning.resolve import define_study
from rltrack.tuning.sampling import draw_params, queued_params, record_params, sampler_for

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

SPACE = {
    "agent.lr": "log(1e-4, 1e-2)",
    "agent.gamma": "uniform(0.9, 0.999)",
    "buffer.alpha": "uniform(0.1, 0.2)",
    "buffer": "choice(uniform, prioritized)",
    "agent.hidden": "choice([64, 64], [8])",
}


def define(space=SPACE, **tune):
    config = {"agent": "dqn", "env": "CartPole-v1", "tune": {"space": space, "trials": 8, **tune}}
    return define_study(from_values(config, "", "file"), Home())


def draw(definition, name):
    study, drawn = optuna.create_study(study_name=name), []
    for number in range(definition.tune.trials):
        trial = study.ask()
        drawn.append(draw_params(trial, definition, sampler_for(definition, number)))
        study.tell(record_params(trial, drawn[-1], definition), drawn[-1]["agent.lr"])
    return drawn


@pytest.mark.parametrize("sampler", ["tpe", "random", "qmc", "gp", "cmaes"])
def test_a_sampler_repeats_from_its_seed_and_repeats_no_sample(sampler):
    definition = define(sampler=sampler)
    drawn = draw(definition, "one")
    assert drawn == draw(definition, "another") != draw(define(sampler=sampler, seed=1), "one")
    assert len({label(params) for params in drawn}) == 8
    for params in drawn:
        config = definition.config_for(params)
        assert ("buffer.alpha" in params) == (config.buffer.name == "prioritized")
        assert config.buffer.capacity == definition.base.buffer.capacity
        assert (config.agent.lr, config.agent.hidden) == (
            params["agent.lr"],
            params["agent.hidden"],
        )


def test_the_untuned_config_is_queued_only_where_it_lies_in_the_space():
    definition = define()
    [first] = queued_params(definition)
    assert definition.config_for(first) == definition.base
    assert queued_params(define({"agent.lr": "log(0.5, 1)"})) == []


def test_a_grid_has_each_point_once():
    space = SPACE | {
        "agent.lr": "choice(1)",
        "agent.gamma": "choice(1)",
        "buffer.alpha": "int(0, 1)",
    }
    definition = define(space, sampler="grid")
    assert definition.tune.trials == len({label(one) for one in queued_params(definition)}) == 6


@pytest.mark.parametrize("pruner", ["median", "hyperband", "halving", "none"])
def test_a_pruner_stops_poor_trials_whatever_the_study_is_called(pruner):
    def pruned(name):
        study = optuna.create_study(
            study_name=name, direction="maximize", pruner=pruner_for(definition)
        )
        stops = []
        for number in range(12):
            trial, stop = study.ask(), None
            for evaluation in range(1, 20):
                trial.report(-number, evaluation)
                if trial.should_prune():
                    stop = evaluation
                    break
            stops.append(stop)
            study.tell(
                trial,
                **({"state": optuna.trial.TrialState.PRUNED} if stop else {"values": -number}),
            )
        return stops

    definition = define(pruner=pruner)
    stops = pruned("one")
    assert stops == pruned("another")
    assert stops[0] is None
    assert any(stops) == (pruner != "none")


def test_objectives_and_aggregates():
    curve = [(0, 0.0), (10, 8.0), (40, 4.0)]
    scores = [score_so_far(curve, load_objective(name)) for name in ("final", "best", "auc")]
    assert scores == [4, 8, (10 * 4 + 30 * 6) / 40]
    values = [0, 1, 2, 3, 4, 9, 20, 41]
    assert [aggregate(values, how) for how in ("mean", "median", "iqm")] == [10, 3.5, 4.5]


@pytest.mark.parametrize(
    ("agent", "added"),
    [
        ({"name": "ppo", "memory": "gru"}, {"agent.memory_width", "agent.sequence_length"}),
        ({"name": "sac", "use_sde": True}, {"agent.log_std_init", "agent.sde_sample_freq"}),
    ],
)
def test_a_features_options_are_searched_only_while_it_is_on(agent, added):
    def searched(agent):
        settings = from_values({"agent": agent, "env": "Pendulum-v1"}, "", "file")
        return set(define_study(settings, Home()).tune.space)

    assert searched(agent) - searched(agent["name"]) == added


@pytest.mark.parametrize(("text", "sampler"), [("uniform(-1, 1)", "tpe"), ("log(0.1, 1)", "grid")])
def test_a_bad_range_that_is_given_as_a_keyword_is_named(text, sampler):
    with pytest.raises(rltrack.InputError, match=r"^the range of agent\.lr: \w"):
        rltrack.tune("dqn", "CartPole-v1", tune={"space": {"agent.lr": text}, "sampler": sampler})
