import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import rltrack
from support import subprocess_env
from support.records import store_run, write_monitor


@pytest.fixture(autouse=True)
def quick(mlflow, monkeypatch, request):
    if "with_plots" not in request.node.name:
        monkeypatch.setenv("RLTRACK_LOG_PLOTS", "false")


def history(mlflow, run_id, key):
    return [(point.step, point.value) for point in mlflow.get_metric_history(run_id, key)]


def test_workers_become_one_mlflow_run_with_plots(cli, mlflow):
    write_monitor("logs/0.monitor.csv", [1, 3], length=10)
    write_monitor("logs/1.monitor.csv", [2, 4], length=5, t_start=1000.5)
    data = cli("import", "logs", "--name=old", "--json").data
    [run] = data["runs"]
    facts = [run[key] for key in ("episodes", "steps", "rolling_return", "skipped_rows")]
    assert (data["name"], facts) == ("old", [4, 30, 2.5, 0])
    logged = mlflow.get_run(run["run_id"])
    assert (logged.info.status, logged.data.tags["rltrack.name"]) == ("FINISHED", "old")
    assert mlflow.get_experiment(logged.info.experiment_id).name == "CartPole-v1"
    returns = history(mlflow, run["run_id"], "train/episode_return")
    assert returns == [(10, 1), (15, 2), (25, 3), (30, 4)]
    assert "plots/rolling_reward.png" in [
        file.path for file in mlflow.list_artifacts(run["run_id"], "plots")
    ]
    expected = rltrack.plot("logs").data.drop(columns="source")
    shutil.rmtree("logs")
    pd.testing.assert_frame_equal(rltrack.plot("old").data.drop(columns="source"), expected)


def test_a_tree_becomes_seeds_under_a_parent_with_their_mean(cli, mlflow):
    write_monitor("tree/a/monitor.csv", [1, 1])
    write_monitor("tree/b/train/0.monitor.csv", [3, 5])
    data = cli("import", "tree", "tree/a", "tree/a/monitor.csv", "--name=old", "--json").data
    children = [mlflow.get_run(run["run_id"]) for run in data["runs"]]
    assert [child.info.run_name for child in children] == ["a (old)", "b (old)"]
    assert {child.data.tags["mlflow.parentRunId"] for child in children} == {data["run_id"]}
    assert history(mlflow, data["run_id"], "train/rolling_return") == [(10, 2), (20, 2.5)]
    assert cli("compare", "old", "--json").data["groups"][0]["scores"] == [1, 4]
    assert "imported on CartPole-v1" in cli("runs").stdout
    assert "up to date" in cli("sync").stdout
    assert "imported from logs" in cli("resume", "old", code=2).stderr


def test_damage_is_reported_by_line_and_empty_logs_count_as_runs(cli):
    path = write_monitor("tree/a/monitor.csv", [1, "x", 3])
    path.write_text(path.read_text() + "4,1")
    Path("tree/b").mkdir()
    Path("tree/b/monitor.csv").touch()
    Path("tree/c").mkdir()
    Path("tree/c/gpu_monitor.csv").write_text("gpu,load\n0,5\n")
    data = cli("import", "tree", "--name=old", "--json").data
    damaged, empty = data["runs"]
    assert (damaged["episodes"], damaged["skipped_rows"]) == (2, 2)
    assert [row["line"] for row in damaged["skipped"]] == [4, 6]
    assert (empty["episodes"], empty["steps"], empty["rolling_return"]) == (0, 0, None)
    assert "not a monitor file" in data["notes"][0]
    assert "monitor.csv:4: r is not" in cli("import", "tree", "--name=old").stdout


def test_importing_twice_doubles_nothing(cli, mlflow):
    write_monitor("logs/monitor.csv", [1.5, 2])
    first = cli("import", "logs", "--name=old", "--json").data["runs"][0]["run_id"]
    resaved = '"#{""t_start"": 1000.0, ""env_id"": ""CartPole-v1""}";;\nr;l;t\n1,5;10;1\n2;10;2\n'
    Path("logs/monitor.csv").write_text(resaved)
    again = cli("import", "logs", "--name=old", "--json").data
    assert (again["is_new"], again["runs"][0]["run_id"]) == (False, first)
    assert len(mlflow.search_runs([mlflow.get_run(first).info.experiment_id])) == 1
    assert history(mlflow, first, "train/episode_return") == [(10, 1.5), (20, 2)]


def test_an_interrupted_import_is_completed(cli, mlflow, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    write_monitor("tree/a/monitor.csv", [1, 2])
    write_monitor("tree/b/monitor.csv", [3, 4])
    with monkeypatch.context() as patch:
        patch.setattr("rltrack.manage.import_logs.log_plots", interrupt)
        cli("import", "tree", "--name=old", code=130)
    assert cli("runs", "old", "--json").data["status"] == "KILLED"
    run = cli("import", "tree", "--name=old", "--json").data["runs"][0]
    assert mlflow.get_run(run["run_id"]).info.status == "FINISHED"
    assert history(mlflow, run["run_id"], "train/episode_return") == [(10, 1), (20, 2)]


def test_other_columns_are_kept_and_formulas_defused(cli, mlflow, home):
    Path("monitor.csv").write_text("r,l,t,is_success,note\n-1,5,1,True,=1+1\n2,5,2,False,ok\n")
    [run] = cli("import", "monitor.csv", "--name=old", "--env=a,=b", "--json").data["runs"]
    assert history(mlflow, run["run_id"], "train/is_success") == [(5, 1), (10, 0)]
    saved = (home / "runs/old/episodes.monitor.csv").read_text()
    assert ",=" not in saved
    assert "-1.0,5,1.0,5,True,'=1+1" in saved


def test_workers_given_one_by_one_get_a_hint(cli):
    files = [write_monitor(f"logs/{worker}.monitor.csv", [1]) for worker in range(2)]
    assert "import the folder instead" in cli("import", *files, "--name=old").stdout


@pytest.mark.parametrize(
    ("path", "name", "message"),
    [
        ("nowhere", "new", "does not exist"),
        ("empty", "new", "holds no *monitor.csv"),
        ("notes.txt", "new", "not a monitor file"),
        ("logs", "../up", "cannot be a name"),
        ("logs", "ours", "is taken"),
    ],
)
def test_bad_input_creates_nothing(cli, home, path, name, message):
    store_run("ours", [1.0])
    write_monitor("logs/monitor.csv", [1])
    Path("empty").mkdir()
    Path("notes.txt").write_text("hello\n")
    assert message in cli("import", path, "--name", name, code=2).stderr
    assert [folder.name for folder in (home / "runs").iterdir()] == ["ours"]


@pytest.mark.slow
def test_light_commands_import_no_heavy_library():
    write_monitor("logs/monitor.csv", [1, 2])
    script = """
import sys
from rltrack.cli.main import main
for command, barred in [
    ("--help", "torch mlflow optuna"),
    ("plot logs -o a.png", "torch mlflow optuna"),
    ("compare logs -o a.html", "torch mlflow optuna"),
    ("import logs --name old", "torch optuna"),
]:
    assert not main(command.split(), standalone_mode=False)
    assert not set(barred.split()) & set(sys.modules), command
"""
    subprocess.run([sys.executable, "-c", script], env=subprocess_env(), check=True)
