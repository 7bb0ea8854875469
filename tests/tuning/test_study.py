import signal

import optuna
import pandas as pd
import psutil
import pytest

import rltrack
from rltrack.storage.record import RunRecord
from support.processes import finish, start, wait_until
from support.studies import LEVEL, study_flags, tune

pytestmark = pytest.mark.usefixtures("workers_skip_plots")


def in_optuna(home, name):
    return optuna.load_study(study_name=name, storage=f"sqlite:///{home}/optuna.db")


@pytest.mark.slow
def test_a_study_end_to_end(mlflow, home, cli, no_plots):
    confirm = {"top": 2, "n_seeds": 2, "n_test_seeds": 3}
    config = {"tune.trials": 8, "tune.pruner": "median", "tune.sampler": "random", LEVEL: 0.25}
    result = tune(
        name="dial",
        loggers="mlflow",
        **config,
        **{f"tune.confirm.{k}": v for k, v in confirm.items()},
    )
    data, trials = cli("runs", "dial", "--json").data, result.trials

    assert trials[LEVEL][0] == 0.25  # the untuned config comes first
    assert set(trials.state) == {"COMPLETE", "PRUNED"}
    complete = trials.query("state == 'COMPLETE'")
    assert complete.value.tolist() == pytest.approx((5 * complete[LEVEL]).tolist())
    best = trials.loc[trials.value.idxmax()]
    assert data["winner"] == data["winner"] | {
        "number": best.number,
        "params": {LEVEL: best[LEVEL]},
        "search_value": best.value,
        "test_value": pytest.approx(best.value),
        "test_seeds": [4, 5, 6],
        "difference": pytest.approx(best.value - 1.25),
    }
    assert in_optuna(home, "dial").best_trial.number == best.number
    assert pd.read_csv(result.folder / "trials.csv").state.tolist() == trials.state.tolist()
    assert not list(result.folder.rglob("state"))

    for trial in data["trials"]:
        seeds = [mlflow.get_run(run_id) for run_id in trial["run_ids"]]
        parent = mlflow.get_run(seeds[0].data.tags["mlflow.parentRunId"])
        assert [seed.data.tags["rltrack.seed"] for seed in seeds] == ["0", "1"]
        assert parent.data.tags["mlflow.parentRunId"] == data["run_id"]
        assert float(parent.data.params[LEVEL]) == trial["params"][LEVEL]
        is_pruned = trial["state"] == "PRUNED"
        assert {run.info.status for run in (parent, *seeds)} == {"FINISHED"}
        assert ("rltrack.pruned" in parent.data.tags) == is_pruned
    logged = {
        one.path
        for folder in (None, "plots")
        for one in mlflow.list_artifacts(data["run_id"], folder)
    }
    plots = {f"plots/{name}.png" for name in ("history", "importances", "parameters", "trials")}
    assert {"best.yaml", "trials.csv", "report.html", *plots} <= logged

    for source in (["--from-study", "dial"], [result.folder / "best.yaml"]):
        runs = cli("train", *source, "--json").data["runs"]
        assert [run["final_return"] for run in runs] == pytest.approx([best.value] * 3)
    assert f"Winner: trial {best.number}" in cli("runs", "dial").stdout


def test_the_preset_wins_when_nothing_beats_it():
    confirm = {"tune.confirm": {"top": 1, "n_seeds": 1, "n_test_seeds": 1}}
    winner = tune(**confirm, **{LEVEL: 3, "tune.trials": 2}).winner
    assert (winner["number"], winner["params"], winner["test_value"]) == (None, {LEVEL: 3}, 15)


@pytest.mark.slow
def test_a_trial_that_goes_wrong_fails_alone_with_its_reason(mlflow, home):
    space = {"env.kwargs.fault": "choice(null, nan, raise, crash)"}
    result = tune(
        space,
        name="faults",
        loggers="mlflow",
        **{"tune.sampler": "grid", "tune.trials": 99, "checkpoint.every": 0, "tune.workers": 2},
    )
    reasons = {None: None, "nan": "Diverged at step", "raise": "on fire", "crash": "process died"}
    trials = result.as_json()["trials"]
    assert (result.status, len(trials)) == ("FINISHED", 4)
    for trial, stored in zip(trials, in_optuna(home, "faults").trials, strict=True):
        run = mlflow.get_run(trial["run_ids"][0])
        if reason := reasons[trial["params"]["env.kwargs.fault"]]:
            assert (stored.state.name, run.info.status) == ("FAIL", "FAILED")
            assert reason in stored.user_attrs["failure"]
            assert reason in run.data.tags["rltrack.error"]
        else:
            assert (stored.value, run.info.status) == (5, "FINISHED")


@pytest.mark.slow
def test_a_lost_trial_goes_on_from_its_checkpoint(tmp_path):
    fault = {"env.kwargs.fault": "crash", "env.kwargs.once": str(tmp_path / "crashed")}
    result = tune(**fault, **{"tune.trials": 1})
    assert result.trials.state.tolist() == ["COMPLETE"]
    assert "Resuming from step 20" in (result.folder / "trial-0/run.log").read_text()


@pytest.mark.slow
def test_a_full_disk_stops_the_study_and_costs_no_trial(tmp_path, cli):
    fault = {"env.kwargs.fault": "full", "env.kwargs.once": str(tmp_path / "full")}
    with pytest.raises(rltrack.RunFailedError, match="disk is full"):
        tune(name="full", **fault, **{"tune.trials": 1})
    assert cli("runs", "full", "--json").data["trials"][0]["state"] == "WAITING"
    assert rltrack.resume("full").trials.state.tolist() == ["COMPLETE"]


@pytest.mark.slow
def test_a_study_whose_first_trials_all_fail_stops_and_says_why(cli):
    flags = study_flags(**{"env.kwargs.fault": "raise", "tune.trials": 50})
    assert "on fire" in cli("tune", "dqn", "support.envs:Dial", "--name=bad", *flags, code=1).stderr
    data = cli("runs", "bad", "--json").data
    assert (data["status"], len(data["trials"])) == ("FAILED", 5)


@pytest.mark.slow
def test_several_objectives_give_a_front_and_a_study_can_be_extended(cli):
    config = {
        "tune.objective": ["steps_to_solve", "seconds"],
        "stop": {"threshold": 4, "window": 2},
    }
    result = tune(name="two", **config)
    trials, front = result.trials, {trial["number"] for trial in result.as_json()["pareto"]}
    assert trials.steps_to_solve.tolist() == [
        10 if level >= 0.8 else 120 for level in trials[LEVEL]
    ]
    assert {
        trials.seconds.idxmin(),
        trials.sort_values(["steps_to_solve", "seconds"]).index[0],
    } == front
    assert trials.steps_to_solve[result.winner["number"]] == 10

    extended = rltrack.resume("two", trials=6).trials
    assert extended.iloc[:4].equals(trials)
    assert extended[LEVEL].nunique() == 6
    assert "cannot be extended" in cli("resume", "two", "--steps=99", code=2).stderr
    with pytest.raises(rltrack.InputError, match=r"steps: 60 -> 70(.|\n)*uniform\(0, 2\) -> log"):
        tune({LEVEL: "log(1, 2)"}, name="two", steps=70, **config)


@pytest.mark.slow
def test_a_time_budget_ends_the_search():
    result = tune(**{"tune.timeout": "0.01s", "tune.trials": 50})
    assert (result.status, len(result.trials)) == ("FINISHED", 1)


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize(("number", "code"), [(9, -9), (signal.SIGINT, 130)])
def test_a_killed_study_resumes_to_what_it_would_have_been(number, code, home, cli):
    config = {"tune.trials": 7, "tune.pruner": "median", "env.kwargs.pause": 0.005}
    command = ["tune", "dqn", "support.envs:Dial", *study_flags(**config), "--json"]
    whole = cli(*command).data

    process = start(*command, "--name=killed")
    wait_until(lambda: list(home.glob("runs/killed/trial-3/state/*.pt")), process)
    workers = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGSTOP)
    assert "running in another process" in cli("resume", "killed", code=2).stderr
    process.send_signal(number)
    process.send_signal(signal.SIGCONT)
    finish(process, code)
    assert workers
    assert not psutil.wait_procs(workers, timeout=60)[1]
    assert cli("runs", "killed", "--json").data["status"] == "KILLED"

    resumed = cli("resume", "killed", "--json").data
    assert (resumed["trials"], resumed["winner"]) == (whole["trials"], whole["winner"])
    statuses = {run.status for run in RunRecord.read(home / "runs/killed").children()}
    assert "RUNNING" not in statuses


def test_the_name_of_a_deleted_study_is_refused_before_anything_is_made(home, cli):
    home.mkdir()
    optuna.create_study(study_name="gone", storage=f"sqlite:///{home}/optuna.db")
    result = cli("tune", "dqn", "CartPole-v1", "--name", "gone", code=2)
    assert "already has a study 'gone'" in result.stderr
    assert not (home / "runs").exists()
