import json
import math
import shutil
import sqlite3
from contextlib import closing
from importlib.metadata import version

import pytest
import torch
from imageio_ffmpeg import count_frames_and_secs
from mlflow import MlflowClient
from mlflow.entities import Metric
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

import rltrack
from rltrack.integrations.mlflow import embedded, ui
from rltrack.integrations.mlflow.store import open_client, store_name
from rltrack.storage.files import read_json, write_json
from rltrack.storage.journal import Journal
from rltrack.storage.record import RunRecord
from support import quick_flags, train
from support.ports import free_port
from support.processes import finish, start, wait_until
from support.records import store_run

SMALL = {"steps": 200, "agent.hidden": [8], "agent.learning_starts": 100, "loggers": ["mlflow"]}
SEED_METRICS = {
    *("train/episode_return", "train/episode_length", "train/rolling_return"),
    *("eval/return_mean", "eval/return_std", "test/final_return", "test/best_return"),
    *("time/steps_per_second", "loss/td", "value/q", "noise/epsilon"),
}
SEED_ARTIFACTS = {
    *("config.yaml", "run.log", "episodes.monitor.csv"),
    *("checkpoints/best.pt", "checkpoints/final.pt", "videos/best.mp4", "videos/final.mp4"),
    *("plots/rolling_reward.png", "plots/training.png"),
}


def small(env="CartPole-v1", **config):
    return train("dqn", env, **(SMALL | config))


def artifacts(client, run_id, path=None):
    found = client.list_artifacts(run_id, path)
    return {n for f in found for n in (artifacts(client, run_id, f.path) if f.is_dir else [f.path])}


def metric_names(run):
    return {key for key in run.data.metrics if not key.startswith("system/")}


def history(client, run_id, key):
    return {point.step: point.value for point in client.get_metric_history(run_id, key)}


def assert_all_arrived(client, result):
    for run_id, seed in zip(result.runs.run_id, RunRecord.read(result.folder).seeds(), strict=True):
        assert client.get_run(run_id).info.status == "FINISHED"
        assert "checkpoints/final.pt" in artifacts(client, run_id)
        for key, series in seed.metrics().items():
            points = client.get_metric_history(run_id, key)
            assert sorted((point.step, point.value) for point in points) == list(series.items())


def test_a_group_is_a_parent_with_everything_under_each_seed(mlflow, tmp_path):
    solvable = {"stop.threshold": 1, "stop.window": 2, "device": "cpu"}
    result = small(
        name="pair é", seeds="3,4", **solvable, **{"video.episodes": 1, "eval.every": 100}
    )
    parent, seed = mlflow.get_run(result.run_id), mlflow.get_run(result.runs.run_id[1])
    assert mlflow.get_experiment(seed.info.experiment_id).name == "CartPole-v1"
    assert (parent.info.run_name, seed.info.run_name) == ("pair é", "seed 4 (pair é)")
    assert (parent.info.status, parent.data.tags["rltrack.kind"]) == ("FINISHED", "group")
    wanted = {
        "name": "pair é",
        "kind": "seed",
        "seed": "4",
        "engine": "eager",
        "device": "cpu",
        "solved_episode": "2",
        "version.torch": version("torch"),
    }
    assert {key: seed.data.tags[f"rltrack.{key}"] for key in wanted} == wanted
    assert seed.data.tags["mlflow.parentRunId"] == result.run_id
    assert seed.data.tags["rltrack.command"]
    assert {"agent.hidden": "[8]", "buffer.n_step": "1"}.items() <= seed.data.params.items()
    assert metric_names(seed) == SEED_METRICS
    assert artifacts(mlflow, seed.info.run_id) == SEED_ARTIFACTS
    assert_all_arrived(mlflow, result)

    first, second = (history(mlflow, one, "eval/return_mean") for one in result.runs.run_id)
    means = {step: (first[step] + second[step]) / 2 for step in (0, 100, 200)}
    assert history(mlflow, result.run_id, "eval/return_mean") == means
    assert parent.data.metrics["score"] == result.runs.final_return.mean()
    assert {"videos/best.mp4", "videos/final.mp4"} <= artifacts(mlflow, result.run_id)
    median = result.runs.sort_values("final_return", kind="stable").seed.iloc[0]
    assert parent.data.tags["rltrack.video_seed"] == str(median)
    video = mlflow.download_artifacts(seed.info.run_id, "videos/final.mp4", str(tmp_path))
    assert count_frames_and_secs(video)[0] == result.runs.final_return[1] + 1


def test_a_failed_run_says_why_until_it_is_resumed(mlflow, no_plots, tmp_path, cli):
    fault = {"env.kwargs": {"fault": "raise", "once": str(tmp_path / "burnt")}}
    with pytest.raises(rltrack.RunFailedError):
        small("support.envs:Dial", name="fire", experiment="Mine", **fault)
    run = mlflow.get_run(cli("runs", "fire", "--json").data["run_id"])
    assert (run.info.status, mlflow.get_experiment(run.info.experiment_id).name) == (
        "FAILED",
        "Mine",
    )
    assert "the motor is on fire" in run.data.tags["rltrack.error"]
    run = mlflow.get_run(run_id := rltrack.resume("fire").run_id)
    assert (run.info.run_id, run.info.status) == (run_id, "FINISHED")
    assert "rltrack.error" not in run.data.tags


def test_delivering_a_journal_again_doubles_nothing(mlflow, no_plots, cli):
    result = small()
    shutil.rmtree(result.folder / "delivered")
    died_while_creating = {store_name(): {}}
    write_json(result.folder / "mlflow.json", {"stores": died_while_creating})
    cli("sync")
    assert len(mlflow.search_runs([mlflow.get_run(result.run_id).info.experiment_id])) == 1
    assert_all_arrived(mlflow, result)


def test_a_damaged_run_hides_no_other(mlflow, home, no_plots, cli, caplog):
    for name in ("damaged", "sound"):
        store_run(name, [0.0])
    (home / "runs/damaged/record.json").write_text("{")
    problems = {one["name"]: one["problems"] for one in cli("sync", "--json", code=1).data["runs"]}
    assert "record.json is damaged" in problems["damaged"][0]
    (listed,) = cli("runs", "--json").data["runs"]
    assert (listed["name"], problems["sound"]) == ("sound", [])
    assert "damaged is left out" in caplog.text


def test_a_dead_run_is_not_shown_as_running(mlflow, no_plots, cli):
    result = small(name="dead")
    write_json(
        result.folder / "record.json",
        read_json(result.folder / "record.json") | {"status": "RUNNING"},
    )
    with Journal(result.folder).path.open("a") as journal:
        journal.write('{"event":"metrics","step":2')
    assert cli("runs", "dead", "--json").data["status"] == "KILLED"
    cli("sync", "dead")
    assert mlflow.get_run(result.run_id).info.status == "KILLED"


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_a_home_that_is_moved_or_copied_keeps_working(
    relocate, mlflow, home, no_plots, monkeypatch
):
    run_id, elsewhere = small(name="mine").run_id, home.with_name("new höme 100%")
    relocate(home, elsewhere)
    before = sorted(home.rglob("*"))
    _artifact_repos_cache.clear()  # as in a new process
    monkeypatch.setenv("RLTRACK_HOME", str(elsewhere))
    extended, client = rltrack.resume("mine", steps=250), open_client()
    assert extended.run_id == run_id
    assert_all_arrived(client, extended)
    assert_all_arrived(client, small())
    assert torch.load(client.download_artifacts(run_id, "checkpoints/final.pt"))["step"] == 250
    assert sorted(home.rglob("*")) == before


def test_a_run_that_is_copied_to_another_home_arrives_in_its_store(
    mlflow, home, no_plots, cli, monkeypatch
):
    folder, elsewhere = small(name="mine").folder, home.with_name("elsewhere")
    shutil.copytree(folder, elsewhere / "runs/mine")
    monkeypatch.setenv("RLTRACK_HOME", str(elsewhere))
    assert cli("runs", "mine", "--json").data["run_id"] is None
    extended = rltrack.resume("mine", steps=250)
    assert_all_arrived(open_client(), extended)


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["mlflow.db", "mlflow.stamp.json"])
def test_sync_rebuilds_a_store_that_was_deleted(lost, mlflow, home, no_plots, cli):
    small(name="mine")
    (home / lost).unlink()
    finish(start("sync"))  # this process holds the old file open
    with closing(sqlite3.connect(home / "mlflow.db")) as store:
        runs = store.execute("SELECT run_uuid, status FROM runs").fetchall()
        keys = store.execute("SELECT key FROM latest_metrics").fetchall()
    assert runs == [(cli("runs", "mine", "--json").data["run_id"], "FINISHED")]
    assert {key for (key,) in keys} == {*SEED_METRICS, "score"}


def test_the_store_is_backed_up_before_another_mlflow_opens_it(mlflow, home):
    stamp = home / "mlflow.stamp.json"
    write_json(stamp, read_json(stamp) | {"mlflow": "3.0.0"})
    assert open_client().search_experiments()
    with closing(sqlite3.connect(home / "mlflow-3.0.0.backup.db")) as backup:
        assert backup.execute("SELECT count(*) FROM experiments").fetchone() == (1,)


def test_a_refused_artifact_holds_up_nothing_else(mlflow, home, no_plots, cli):
    (home / "artifacts").write_text("a file is in the folder's way")
    result = small()
    run = mlflow.get_run(result.run_id)
    assert (run.info.status, metric_names(run)) == ("FINISHED", {*SEED_METRICS, "score"})
    cli("sync", code=1)
    (home / "artifacts").unlink()
    cli("sync")
    assert_all_arrived(mlflow, result)


def test_offering_an_artifact_again_repeats_no_point(no_plots, cli):
    result = small(loggers=["support.plugins:RefusesArtifacts"])
    cli("sync", code=1)
    points = (result.folder / "points.txt").read_text().splitlines()
    assert len(points) == len(set(points)) == len(result.metrics())


@pytest.mark.parametrize("uri", ["sqlite:///{}/mlflow.db", "sqlite:///home/mlflow.db?timeout=9"])
def test_the_homes_own_store_is_no_new_one_under_its_uri(mlflow, home, cli, monkeypatch, uri):
    store_run("ours", [0.0])
    cli("sync")
    run = mlflow.get_run(cli("runs", "ours", "--json").data["run_id"]).info
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.format(home))
    cli("sync")
    assert cli("runs", "ours", "--json").data["run_id"] == run.run_id
    assert len(mlflow.search_runs([run.experiment_id])) == 2  # the group and its seed
    assert len(list((home / "runs/ours/delivered").iterdir())) == 1
    assert store_name("another home") == uri.format(home)


@pytest.mark.slow
def test_a_failing_logger_or_video_costs_one_warning(mlflow, no_plots, caplog):
    loggers = ["support.plugins:BrokenLogger", "mlflow"]
    result = small("support.envs:FailsToDraw", loggers=loggers, **{"video.episodes": 1})
    assert_all_arrived(mlflow, result)
    assert caplog.text.count("logger failed") == 1
    assert "hunter2" not in caplog.text
    assert "ZeroDivisionError" in (result.folder / "run.log").read_text()


@pytest.mark.slow
def test_everything_arrives_after_outages_and_no_password_does(home, tmp_path, monkeypatch, cli):
    port, folder = free_port(), tmp_path / "server"
    folder.mkdir()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:hunter2@127.0.0.1:{port}")
    client = MlflowClient(f"http://127.0.0.1:{port}")

    def server():
        return ui.serve(f"sqlite:///{folder}/server.db", port, folder)

    config = SMALL | {"steps": "1e5", "engine": "eager", "env.kwargs.pause": 0.05}
    process = start("train", "dqn", "support.envs:Dial", "--name=long", *quick_flags(**config))
    journal, link = Journal(home / "runs/long"), home / "runs/long/mlflow.json"
    try:
        wait_until(lambda: journal.size() > 2000, process)  # it starts while the server is down
        with server():
            wait_until(lambda: link.exists() and "run_id" in link.read_text(), process)
        size = journal.size()
        wait_until(lambda: journal.size() > size + 200, process)  # and goes on when it is again
    finally:
        process.terminate()
    _, stderr = finish(process, 130)
    assert "rltrack sync long" in stderr
    cli("sync", code=1)

    with server():
        cli("sync")
        run = client.get_run(cli("runs", "long", "--json").data["run_id"])
        assert run.info.status == "KILLED"
        for key, series in RunRecord.read(home / "runs/long").metrics().items():
            assert len(client.get_metric_history(run.info.run_id, key)) == len(series)
        assert "config.yaml" in artifacts(client, run.info.run_id)
    logged = [path for path in [*folder.rglob("*"), *home.rglob("*")] if path.is_file()]
    assert "hunter2" not in stderr
    assert [path for path in logged if b"hunter2" in path.read_bytes()] == []


@pytest.mark.slow
def test_eight_commands_started_together_on_a_new_home_all_succeed(home):
    flags = [*quick_flags(**SMALL), "--json"]
    study = ["--trials=1", "--seeds=0", "--workers=1", "--set=tune.confirm.top=0"]
    commands = [["train"]] * 6 + [["tune", *study]] * 2
    processes = [start(*command, "dqn", "CartPole-v1", *flags) for command in commands]
    results = [json.loads(finish(process)[0]) for process in processes]
    client = open_client()
    assert len({result["name"] for result in results}) == 8
    assert {client.get_run(result["run_id"]).info.status for result in results} == {"FINISHED"}


def test_points_are_stored_exactly_as_mlflow_stores_them(mlflow, home):
    odd = [("nan", math.nan, 1, 0), ("up", math.inf, 1, 0), ("down", -math.inf, 1, 0)]
    ties = [("a", 1.0, 5, 2), ("a", 3.0, 5, 2), ("a", 2.0, 5, 2), ("b", 9.0, 4, 1), ("b", 1, 5, 1)]
    batches = [odd, ties, [*ties, ("a", 7.0, 9, 1)], [("nan", 1.5, 0, 1), ("b", math.nan, 0, 2)]]
    ours, theirs = (mlflow.create_run("0", run_name="run").info.run_id for _ in range(2))
    for batch in batches:
        assert embedded.insert_points(home, ours, batch)
        mlflow.log_batch(theirs, [Metric(*point) for point in batch])

    with closing(sqlite3.connect(home / embedded.DATABASE)) as connection:
        connection.row_factory = sqlite3.Row
        for table, count in {"metrics": 11, "latest_metrics": 5}.items():
            query = f"SELECT * FROM {table} WHERE run_uuid = ? ORDER BY key, step, timestamp, value"
            first, second = (
                [dict(row) | {"run_uuid": ""} for row in connection.execute(query, [run])]
                for run in (ours, theirs)
            )
            assert first == second
            assert len(first) == count

    mlflow.delete_run(ours)
    assert not embedded.insert_points(home, ours, [("late", 1.0, 1, 1)])
