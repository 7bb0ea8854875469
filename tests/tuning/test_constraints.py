"""Studies under constraints and with a test set, on an env whose cost rises with its return."""

import optuna
import pandas as pd
import pytest

import rltrack
from rltrack.config.constraints import Constraint, read_constraints
from rltrack.tuning.constraints import Constraints
from rltrack.tuning.pruning import AmongFeasible
from rltrack.tuning.race_rules import Race, Rules, SeedOutcome
from rltrack.tuning.strategies.fixed_seeds import FixedSeeds
from support import train
from support.studies import LEVEL, race, study_flags, tune

pytestmark = pytest.mark.usefixtures("no_plots")

COSTLY = "support.envs:Costly"
AT_MOST_1 = {"tune.constraints": ["test/cost<=1"]}


@pytest.mark.parametrize(
    ("text", "inside", "outside"),
    [
        ("test/cost<=1", 1, 1.001),
        (" test/cost < 1e0 ", 0.999, 1),
        ("a b>=-2", -2, -2.5),
        ("x ≥ 0", 0, -1e-9),
        ("x<=0.3", 0.1 + 0.2, 0.31),
    ],
)
def test_a_constraint_is_read_as_written(text, inside, outside):
    constraint = Constraint.parse(text)
    assert (constraint.holds(inside), constraint.holds(outside)) == (True, False)
    assert Constraint.parse(str(constraint)) == constraint


@pytest.mark.parametrize(
    "given", ["cost", "cost=1", "cost<=one", "<=1", "0<x<1", "x<=nan", "x<=1,5", ["x<1", "x>=1"]]
)
def test_a_malformed_or_impossible_constraint_is_refused(given):
    with pytest.raises(ValueError, match="should"):
        read_constraints(given)


@pytest.mark.parametrize(
    ("flag", "problem"),
    [
        ("--constraint=test_set/cost<=1", "the test set chooses nothing"),
        ("--set=tune.objective=test_set/final_return", "The test set chooses nothing"),
        ("--set=tune.sampler=cmaes", "cannot learn from constraints"),
        ("--set=eval.test_env_kwargs.levle=1", "With eval.test_env_kwargs"),
    ],
)
def test_a_study_that_cannot_work_is_refused(cli, flag, problem):
    flags = *study_flags(), "--constraint=test/cost<=1", flag, "--dry-run"
    assert problem in cli("tune", "dqn", COSTLY, *flags, code=2).output


def test_a_constraint_must_hold_on_each_env():
    seeds = [[{"c": 0.2}, {"c": 1.0}], [{"c": 0.4}, {"c": 2.0}]]
    measured = Constraints(["c<=1"]).measure(seeds)
    assert measured == {"feasible": False, "violation": 0.5, "metrics": {"c": 1.5}}


def test_an_infeasible_leader_stops_nobody_but_a_feasible_one_does():
    state = Race(Rules(budget=99))
    for name in ("a", "b", "c", "own"):
        state.start(name, 0)
        state.record_curve(name, [(0.2, 9)])
    assert not state.should_continue("own", [(0.2, 1)])
    state.doubtful |= {"a", "b"}
    assert not state.should_continue("own", [(0.2, 1)])
    state.doubtful.add("c")
    assert state.should_continue("own", [(0.2, 1)])


def test_a_race_is_won_by_the_best_that_is_feasible_on_its_later_seeds():
    state = Race(Rules(budget=99, violation=lambda costs: max(sum(costs) / len(costs) - 1, 0)))
    costs = {"lucky": [0, 1.1, 1.1], "unconfirmed": [0], "sound": [0.9, 0.9], "poor": [0, 0]}
    for rank, (name, own) in enumerate(costs.items()):
        for seed, cost in enumerate(own):
            state.start(name, seed)
            state.end(name, seed, SeedOutcome(1, -rank, reading=cost))
    assert state.winner().name == "sound"


@pytest.mark.slow
def test_a_race_keeps_its_constraint_and_the_test_data_change_no_choice():
    def study_with(**test_set):
        config = {LEVEL: 1.9, "tune.trials": 10, "tune.sampler": "tpe", "tune.confirm.n_seeds": 1}
        tries = [{LEVEL: level} for level in (1.8, 1.7, 0.8)]
        more = {"eval.test_env_kwargs": test_set, "tune.tries": tries}
        return race(env=COSTLY, **AT_MOST_1, **config, **more)

    study, other = study_with(price=2), study_with(price=-1)
    trials, winner = study.trials, study.winner
    complete = trials[trials.state == "COMPLETE"]
    assert complete.feasible.tolist() == (complete[LEVEL] <= 1).tolist()
    assert complete["test/cost"].tolist() == pytest.approx(complete[LEVEL].tolist())
    level = winner["params"][LEVEL]
    assert level == trials[LEVEL][trials[LEVEL] <= 1].max()  # which three leaders did not stop
    assert set(trials.state[trials[LEVEL] < 0.8]) == {"PRUNED"}
    [result] = winner["constraints"]
    assert (result["holds"], result["preset_value"]) == (True, pytest.approx(1.9))
    assert result["test_interval"] == pytest.approx([level, level])
    report = (study.folder / "report.html").read_text()
    assert all(
        text in report for text in ("test/cost&lt;=1 held", 'alt="constraints"', "test_set/")
    )
    assert rltrack.evaluate(study.name).data["checkpoint"] == "final"

    pd.testing.assert_frame_equal(trials, other.trials)
    assert {**winner, "test_set": None} == {**other.winner, "test_set": None}
    assert study.as_json()["race"] == other.as_json()["race"]
    for one, price in ((study, 2), (other, -1)):
        scores = {row["metric"]: row["value"] for row in one.winner["test_set"]}
        assert scores["test_set/final_return"] == pytest.approx(5 * level * price)


@pytest.mark.slow
def test_the_sampler_learns_where_it_is_feasible_and_the_median_pruner_spares_it(home):
    config = {"seeds": 0, "tune.trials": 16, "tune.sampler": "gp", "tune.pruner": "median"}
    tries = [{LEVEL: level} for level in (2, 1.9, 1.8, 1.7, 0.3)]
    more = {LEVEL: 1.95, "tune.tries": tries, "tune.constraints": "test/cost<=0.6"}
    study = tune(env=COSTLY, **config, **more)
    assert study.trials.state[5] == "COMPLETE"
    assert study.trials[LEVEL][-6:].median() == pytest.approx(0.6, abs=0.1)
    stored = optuna.load_study(study_name=study.name, storage=f"sqlite:///{home}/optuna.db")
    assert stored.best_trial.number == study.winner["number"]


@pytest.mark.slow
def test_with_nothing_feasible_there_is_no_winner_until_a_try_is(cli):
    confirm = {"tune.confirm": {"top": 1, "n_seeds": 1, "n_test_seeds": 2}, "seeds": 0}
    config = {"tune.trials": 3, LEVEL: 1.9, "env.kwargs.lucky_seed": 0, **AT_MOST_1, **confirm}
    study = tune({LEVEL: "choice(1.9, 1.5, 1.2)"}, COSTLY, name="s", **config)
    data = cli("runs", "s", "--json").data
    assert [trial["feasible"] for trial in data["trials"]] == [True] * 3  # by luck
    assert (data["status"], data["winner"], data["score"]) == ("FINISHED", None, None)
    assert data["nearest"]["params"] == {LEVEL: 1.2}
    for text in cli("runs", "s").output, (study.folder / "report.html").read_text():
        assert "No config is feasible, so there is no winner. The nearest is trial" in text
    for command in ("eval s", "export s -o p.pt2", "train --from-study s", "ablate s"):
        assert "no config met its constraints" in cli(*command.split(), code=2).output
    extended = rltrack.resume("s", tries=[{LEVEL: 0.5}])
    assert (extended.winner["params"], extended.as_json()["nearest"]) == ({LEVEL: 0.5}, None)


@pytest.mark.slow
def test_a_constraint_that_fails_its_test_is_said_to_and_no_such_policy_is_handed_out():
    confirm = {"tune.confirm": {"top": 1, "n_seeds": 1, "n_test_seeds": 2}, "seeds": 0}
    config = {"tune.trials": 1, LEVEL: 1.9, "env.kwargs.lucky_seed": 1, **AT_MOST_1, **confirm}
    study = tune({LEVEL: "choice(1.9, 1.5)"}, COSTLY, **config)
    [result] = study.winner["constraints"]
    assert (result["confirm_value"], result["holds"]) == (0, False)
    assert result["test_scores"] == pytest.approx([1.9, 1.9])
    chosen = rltrack.evaluate(study.name).data
    assert (chosen["seed"], chosen["metrics"]) == (1, {"cost": 0})
    assert rltrack.evaluate(study.name, seed=1).data == chosen


@pytest.mark.slow
def test_an_ablation_says_that_a_better_score_breaks_the_constraint(cli):
    config = {"tune.trials": 2, LEVEL: 1.9, "seeds": 0, **AT_MOST_1}
    tune({LEVEL: "choice(1.9, 0.5)"}, COSTLY, name="s", **config)
    output = " ".join(cli("ablate", "s", "--n-seeds=2").output.split())
    assert "scores 2.5 with test/cost=0.5." in output
    [effect] = cli("ablate", "s", "--n-seeds=2", "--json").data["effects"]
    assert (effect["effect"], effect["feasible"]) == (pytest.approx(-7), False)
    assert effect["metrics"] == pytest.approx({"test/cost": 1.9})


@pytest.mark.slow
def test_a_metric_that_is_never_logged_ends_the_study_after_one_trial():
    with pytest.raises(rltrack.RunFailedError, match="Did you mean 'test/cost'"):
        tune(env=COSTLY, name="s", seeds=0, **{"tune.constraints": ["cost<=1"]})
    assert rltrack.get("s").trials.state.tolist() == ["FAIL"]


@pytest.mark.parametrize("pruner", [optuna.pruners.MedianPruner, optuna.pruners.HyperbandPruner])
def test_a_pruner_sees_no_infeasible_trial(pruner):
    def is_pruned(excess):
        keywords = {"max_resource": 2} if pruner is optuna.pruners.HyperbandPruner else {}
        study = optuna.create_study(direction="maximize", pruner=AmongFeasible(pruner(**keywords)))
        for score in [9] * 5 + [1]:
            trial = study.ask()
            trial.report(score, 1)
            verdict = trial.should_prune()
            trial.set_constraint("cost", excess)
            study.tell(trial, score)
        return verdict

    assert (is_pruned(excess=1), is_pruned(excess=-1)) == (False, True)


def lucky_study(**more):
    """Every trial is feasible on its one seed, and only the level 0.5 on any other."""
    config = {"tune.confirm": {"top": 1, "n_seeds": 1, "n_test_seeds": 2}, "seeds": 0, "steps": 20}
    config |= {LEVEL: 1.9, "env.kwargs.lucky_seed": 0, "tune.tries": [{LEVEL: 0.5}]}
    return tune({LEVEL: "choice(0.5, 1.5)"}, COSTLY, name="s", **AT_MOST_1, **config, **more)


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("rltrack.tuning.outputs.log_search_plots", lambda *_: None)
    monkeypatch.setattr("rltrack.tuning.outputs.study_page", lambda *_: "")


def test_feasible_trials_that_the_budget_cannot_confirm_are_named(cli, no_figures):
    study = lucky_study(**{"tune.trials": 2, "tune.budget": 4})
    assert study.as_json()["nearest"]["unconfirmed_trials"] == [0]
    output = " ".join(cli("runs", "s").output.split())
    assert "1 trial feasible in the search, but unconfirmed" in output
    assert rltrack.resume("s", trials=2).winner["params"] == {LEVEL: 0.5}


@pytest.mark.slow
def test_an_extension_keeps_a_winner_and_mlflow_forgets_a_lost_one(mlflow, no_figures, monkeypatch):
    def logged(study):
        files = (file.path for file in mlflow.list_artifacts(study.run_id))
        keys = {*mlflow.get_run(study.run_id).data.metrics, *files}
        return keys & {"score", "winner/test_value", "best.yaml"}

    lucky_study(**{"tune.trials": 1, "tune.budget": 3, "loggers": ["mlflow"]})
    study = rltrack.resume("s", budget=4)
    assert (len(study.trials), study.winner["params"], len(logged(study))) == (2, {LEVEL: 0.5}, 3)

    # As in a race, where further seeds can prove a winner infeasible.
    rounds = FixedSeeds._rounds
    monkeypatch.setattr(FixedSeeds, "_rounds", lambda *given: rounds(*given)[:1])
    study = rltrack.resume("s", budget=5)
    assert (study.winner, logged(study)) == (None, set())


def test_test_sets_tell_envs_apart_only_in_their_own_scores():
    for name, price in (("a", 1), ("b", 2)):
        train("random", COSTLY, name=name, steps=10, **{"eval.test_env_kwargs.price": price})
    assert len(rltrack.compare("a", "b").envs) == 1
    assert len(rltrack.compare("a", "b", score="test_set/final_return").envs) == 2
