"""Races on real workers. Dial's return is five times its `level`, from the first step."""

import signal

import optuna
import pytest

import rltrack
from rltrack.storage.record import RunRecord
from support.envs import Dial
from support.folders import unchanged
from support.processes import finish, start, wait_until
from support.studies import LEVEL, race, race_flags

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workers_skip_plots")]


class Large(Dial):
    """Alone it would choose the highest level, and its returns dwarf any other's."""

    def __init__(self, level=1):
        super().__init__(1000 * min(level, 1) + level)


class Small(Dial):
    def __init__(self, level=1):
        super().__init__(-max(level, 1) / 1000)


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("rltrack.experiments.study.log_outputs", summarize_only)


def summarize_only(study, optuna_study, rows, winner):
    study.writer.summarize(winner=winner.summary, representative=winner.folder)


def search_runs(folder):
    runs = [run for run in RunRecord.read(folder).family() if run.info.kind == "seed"]
    return [run for run in runs if run.info.tags.get("rltrack.stage") in (None, "confirm")]


def test_a_race_from_its_start_to_its_ablation(mlflow, home, cli):
    space = {LEVEL: "uniform(0, 2)", "agent.lr": "log(1e-4, 1e-2)"}
    config = {"tune.budget": 12, "tune.sampler": "random", "loggers": "mlflow"}
    study = race(space, name="s", **config, **{"tune.tries": [{LEVEL: 0.1}]})
    data, trials, runs = study.as_json(), study.trials, search_runs(study.folder)

    assert trials[LEVEL][:2].tolist() == [1, 0.1]
    assert trials.state[1] == "COMPLETE"  # the user's own is never stopped
    assert len(trials) > 12 > (trials.state == "COMPLETE").sum()
    assert 11 < sum(run.summary.steps for run in runs) / 60 == pytest.approx(data["race"]["runs"])
    assert data["race"]["runs"] <= 12
    best = trials.loc[trials[LEVEL].idxmax()]
    assert study.winner["number"] == data["race"]["leaders"][0]["number"] == best.number
    assert study.winner["test_value"] == pytest.approx(5 * best[LEVEL])
    assert not {run.seed for run in runs} & set(study.winner["test_seeds"])
    seeds = [mlflow.get_run(run_id) for run_id in data["trials"][best.number]["run_ids"]]
    assert [one.data.tags["rltrack.seed"] for one in seeds][:2] == ["0", "1"]
    parent = mlflow.get_run(seeds[1].data.tags["mlflow.parentRunId"])
    assert {one.info.status for one in (parent, *seeds)} == {"FINISHED"}
    assert parent.data.metrics["race/score"] == pytest.approx(best.value)
    log = (study.folder / "run.log").read_text()
    assert log.index("at most 16 runs of 60 steps") < log.index("Trial 0") < log.index("expect")

    with unchanged(home):
        for flag in ("--try=agent.lr=-1", f"--try={LEVEL}=0.1", "--space=agent.tau=log(1,9)"):
            cli("resume", "s", "--budget=20", flag, code=2)
        assert "already at 12" in cli("resume", "s", "--budget=11", code=2).stderr
    wider = [f"--space={LEVEL}=uniform(1, 3)", "--space=agent.hidden=choice([4], [5])"]
    mine = f"--try={LEVEL}=3,agent.lr=0.5"
    amended = cli("resume", "s", "--budget=16", *wider, mine, "--json").data
    old, (own, *new) = amended["trials"][: len(trials)], amended["trials"][len(trials) :]
    assert [one["params"] for one in old] == [one["params"] for one in data["trials"]]
    assert own["params"] == {LEVEL: 3, "agent.lr": 0.5, "agent.hidden": [4]}
    assert new
    assert all(1 <= one["params"][LEVEL] <= 3 for one in new)
    assert (amended["winner"]["number"], amended["winner"]["at_edge"]) == (
        own["number"],
        {LEVEL: "high"},
    )
    assert [one["key"] for one in amended["amendments"]] == [LEVEL, "agent.hidden", "try", "budget"]
    stored = optuna.load_study(study_name="s", storage=f"sqlite:///{home}/optuna.db").trials
    assert [one.params[LEVEL] for one in stored] == [t["params"][LEVEL] for t in amended["trials"]]

    ablation = cli("ablate", "s", "--json").data
    assert {one["key"]: one["effect"] for one in ablation["effects"]} == {LEVEL: 10, "agent.lr": 0}
    assert min(ablation["seeds"]) > max(amended["winner"]["test_seeds"])
    assert mlflow.get_run(data["run_id"]).info.status == "FINISHED"
    report = (study.folder / "report.html").read_text()
    for text in ("uniform(1, 3)", "at the high edge", "Ablation", "leaders"):
        assert text in report
    assert (study.folder / "plots/ablation.png").exists()


def test_a_race_that_is_killed_in_each_stage_ends_as_it_would_have(home, cli, no_figures):
    flags = race_flags(**{"tune.budget": 9, "tune.confirm.n_test_seeds": 1})
    command = ["tune", "dqn", "support.envs:Dial", *flags, "--set=env.kwargs.pause=0.003"]
    whole = cli(*command, "--json").data

    arguments = [*command, "--name=killed"]
    for sign in ("trial-4/seed-0/record.json", "*/seed-1/state/*.pt"):
        process = start(*arguments)
        wait_until(lambda sign=sign: list(home.glob(f"runs/killed/{sign}")), process)
        process.send_signal(signal.SIGKILL)
        finish(process, -9)
        arguments = ["resume", "killed"]
    resumed = cli(*arguments, "--json").data
    for key in ("trials", "race", "winner"):
        assert resumed[key] == whole[key]
    statuses = {run.status for run in RunRecord.read(home / "runs/killed").family()}
    assert "RUNNING" not in statuses


def test_a_small_space_is_raced_once_and_the_untuned_config_from_outside_it(no_figures):
    space = {LEVEL: "choice(0.5, 2)", "agent.batch_size": "choice(4, 999)"}
    config = {"buffer.capacity": 100, LEVEL: 3, "tune.confirm": {"n_seeds": 1, "n_test_seeds": 1}}
    study = race(space, **config, **{"tune.pruner": "none"})
    assert sorted(study.trials.state) == ["COMPLETE", "COMPLETE", "FAIL", "FAIL"]
    assert (study.winner["number"], study.winner["test_value"]) == (None, 15)

    tried = rltrack.resume(study.name, tries=[{LEVEL: 4}])
    assert (len(tried.trials), tried.winner["number"], tried.winner["confirm_value"]) == (5, 4, 20)

    wider = {LEVEL: "choice(3)", "agent.batch_size": "choice(4, 5)"}
    [new] = rltrack.resume(study.name, space=wider, budget=70).as_json()["trials"][5:]
    assert new["params"]["agent.batch_size"] == 5  # with 4 it is the untuned one, raced already


def test_several_envs_weigh_the_same_whatever_their_units():
    config = {"tune.sampler": "grid", LEVEL: 0, "tune.confirm": {"n_seeds": 1, "n_test_seeds": 1}}
    study = race({LEVEL: "choice(0, 1, 2)"}, env=[Large, Small], **config)
    assert study.winner["params"] == {LEVEL: 1}
    values = dict(zip(study.trials[LEVEL], study.trials.value, strict=True))
    assert values == pytest.approx({0: 0.5, 1: (1001 / 1002 + 1) / 2, 2: 0.5})
    on_envs = {one["env"]: one["test_value"] for one in study.winner["envs"]}
    assert on_envs == pytest.approx({"Large": 5005, "Small": -0.005})
    assert study.as_json()["race"]["runs"] == 3 * 2 * 2
    assert "Small" in (study.folder / "report.html").read_text()
