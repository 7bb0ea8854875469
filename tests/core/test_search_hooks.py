"""Objectives, samplers and pruners from plugins and files."""

import pytest

import rltrack
from rltrack.analysis.trials import is_minimized
from rltrack.storage.record import RunRecord
from support.studies import LEVEL, study_flags, tune

MINE = """
import optuna, rltrack

def miss(seed):
    level = seed.params["env.kwargs.level"]
    return None if level == 3 else abs(seed.final_return - 5)

MISS = rltrack.Objective(miss, minimize=True)

class Counting(optuna.samplers.RandomSampler):
    def sample_independent(self, study, trial, name, distribution):
        return float(trial.number)

class Third(optuna.pruners.BasePruner):
    def prune(self, study, trial):
        return trial.number == 2

def two_arguments(a, b): ...
def nothing(seed): ...
def wreck(): raise OSError("no licence")
NUMBER = 3

@rltrack.hookimpl
def rltrack_objectives(): return {"miss": MISS}
@rltrack.hookimpl
def rltrack_samplers(): return {"counting": Counting}
@rltrack.hookimpl
def rltrack_pruners(): return {"third": "mine:Third"}
"""


@pytest.fixture(autouse=True)
def _plugin(install):
    install("mine", MINE)


def plan(cli, *settings, code=0):
    flags = [flag for flag in study_flags() if "tune.pruner" not in flag]
    flags += [f"--set=tune.{setting}" for setting in settings]
    flags += ["--json"] + ["--dry-run"] * (code == 0)
    return cli("tune", "dqn", "support.envs:Dial", *flags, code=code)


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("objective=finl", "Did you mean 'final'?"),
        ("objective='min:'", "There is no objective"),
        ("objective=./mine.py", "as ./mine.py:function"),
        ("objective=./mine.py:mis", "Did you mean"),
        ("objective=./mine.py:NUMBER", "neither a function nor"),
        ("objective=./mine.py:two_arguments", "should take one argument"),
        ("objective=steps_to_solve", "no threshold"),
        ("sampler=tpee", "Did you mean 'tpe'?"),
        ("sampler=./mine.py:two_arguments", "takes any of seed"),
        ("sampler=./mine.py:nothing", "should give an Optuna sampler, not None"),
        ("pruner=./mine.py:wreck", "no licence"),
        ("pruner=./mine.py:NUMBER", "should be a function"),
        ("pruner=./gone.py:make", "There is no file"),
    ],
)
def test_a_bad_one_is_refused_before_anything_is_created(setting, complaint, cli, home):
    error = plan(cli, setting, code=2).stderr
    assert complaint in error
    assert f"--set tune.{setting}" in error
    assert not home.exists()


def test_only_an_objective_that_follows_evaluations_is_pruned_by_default(cli):
    pruners = [
        plan(cli, f"objective={name}").data["tune"]["pruner"]
        for name in ("AUC", "seconds", "miss", "test/is_success")
    ]
    assert pruners == ["median", "none", "none", "none"]
    assert "say nothing" in plan(cli, "objective=seconds", "pruner=median", code=2).stderr
    assert "one objective" in plan(cli, "objective=[auc, miss]", "sampler=cmaes", code=2).stderr


def test_a_file_is_found_beside_the_config_and_all_are_listed(cli, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/near.py").write_text(MINE)
    (tmp_path / "sub/study.yaml").write_text(
        "{agent: dqn, env: CartPole-v1, tune: {objective: 'min:./near.py:miss', "
        "sampler: './near.py:Counting', pruner: Third, space: {agent.lr: 'log(1e-4, 1e-3)'}}}"
    )
    planned = cli("tune", "sub/study.yaml", "--dry-run", "--json").data["tune"]
    near = tmp_path / "sub/near.py"
    assert planned["objective"] == [f"min:{near}:miss"]
    assert (planned["sampler"], planned["pruner"]) == (f"{near}:Counting", "third")
    listed = {
        (one["kind"], one["name"]) for one in cli("plugins", "list", "--json").data["plugins"]
    }
    assert {("objective", "miss"), ("sampler", "counting"), ("sampler", "tpe")} <= listed


@pytest.mark.slow
@pytest.mark.usefixtures("workers_skip_plots")
def test_they_work_with_several_workers_and_on_resume(cli, tmp_path, monkeypatch):
    search = {"objective": "miss", "sampler": "./mine.py:Counting", "pruner": "third"}
    config = {f"tune.{key}": value for key, value in search.items()}
    tune({LEVEL: "uniform(0, 4)"}, name="s", **config, **{"tune.workers": 2, LEVEL: 0})

    source = (tmp_path / "mine.py").rename(tmp_path / "away.py")
    assert "There is no file" in cli("resume", "s", "--trials", 5, code=2).stderr
    source.rename(tmp_path / "mine.py").write_text(MINE + "# edited")
    monkeypatch.chdir(tmp_path / "home")
    study = rltrack.resume("s", trials=5)
    trials = study.trials
    assert list(trials.state) == ["COMPLETE", "COMPLETE", "PRUNED", "FAIL", "COMPLETE"]
    assert list(trials.value.dropna()) == pytest.approx([5, 0, 15])
    assert "None, which is not a number" in trials.failure[3]
    assert study.winner["number"] == 1
    assert is_minimized(RunRecord.read(study.folder))


@pytest.mark.slow
@pytest.mark.usefixtures("workers_skip_plots")
def test_a_logged_metric_is_an_objective_through_to_the_confirmation():
    confirm = {"top": 2, "n_seeds": 1, "n_test_seeds": 1}
    config = {"tune.objective": "min:eval/return_mean", "tune.sampler": "grid", "seeds": 0}
    config |= {f"tune.confirm.{key}": value for key, value in confirm.items()}
    study = tune({LEVEL: "choice(0.5, 2)"}, **config)
    assert study.winner["params"] == {LEVEL: 0.5}
    assert study.winner["test_value"] == pytest.approx(2.5)
    with pytest.raises(rltrack.RunFailedError, match="Did you mean 'eval/return_mean'"):
        tune(**{"tune.objective": "eval/return_meen", "tune.trials": 1})
