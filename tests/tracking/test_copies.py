"""A copied folder becomes a run of its own. A renamed one stays the run that it was."""

import os
import shutil
from pathlib import Path

import pytest

import rltrack
from rltrack.integrations.mlflow.reader import run_id_of
from rltrack.storage.record import RunRecord
from rltrack.system.windows import link
from support import train
from support.records import store_run

pytestmark = pytest.mark.usefixtures("no_plots")


def small(name, **config):
    config = {"steps": 20, "agent.hidden": [4], "engine": "eager", "loggers": ["mlflow"]} | config
    return train("dqn", "support.envs:Dial", name=name, **config).folder


def run_ids(folder):
    return [run_id_of(run) for run in RunRecord.read(folder).family()]


def last_step(client, run_id):
    return max(point.step for point in client.get_metric_history(run_id, "train/episode_return"))


def test_resuming_a_copy_leaves_its_original_alone(mlflow, cli, tmp_path):
    original = small("a", seeds="0-1")
    ids, copy = run_ids(original), shutil.copytree(original, original.with_name("b"))
    before = [mlflow.get_run(one).to_dictionary() for one in ids]
    listed = {one["name"]: one["run_id"] for one in cli("runs", "--json").data["runs"]}
    assert listed == {"a": ids[0], "b": None}

    assert rltrack.resume("b", steps=40).name == "b"
    assert [mlflow.get_run(one).to_dictionary() for one in run_ids(original)] == before
    logged = Path(mlflow.download_artifacts(ids[1], "checkpoints/final.pt", str(tmp_path)))
    assert logged.read_bytes() == (original / "seed-0/checkpoints/final.pt").read_bytes()
    group, seed, _ = (mlflow.get_run(one) for one in run_ids(copy))
    assert (group.info.run_name, seed.info.run_name) == ("b", "seed 0 (b)")
    assert seed.data.tags["mlflow.parentRunId"] == group.info.run_id
    history = mlflow.get_metric_history(seed.info.run_id, "train/episode_return")
    assert [point.step for point in history] == list(range(5, 41, 5))


@pytest.mark.skipif("WINEPREFIX" in os.environ, reason="Wine's creation time is the last write's")
def test_sync_tells_copies_from_a_renamed_original(mlflow, home, cli):
    store_run("a", [1.0])
    cli("sync")
    ids = run_ids(home / "runs/a")
    renamed = (home / "runs/a").rename(home / "runs/z")
    copies = [shutil.copytree(renamed, home / "runs" / name) for name in "bc"]
    link(renamed, home / "runs/link")
    cli("sync", "c")
    cli("sync")
    assert run_ids(renamed) == ids
    assert len({*ids, *run_ids(copies[0]), *run_ids(copies[1])}) == 6
    assert len(mlflow.search_runs([mlflow.get_run(ids[0]).info.experiment_id])) == 6


@pytest.mark.slow
def test_a_renamed_run_goes_on_and_its_backup_does_not_take_its_place(mlflow, tmp_path):
    folder = small("a")
    (run_id,), backup = run_ids(folder), shutil.copytree(folder, tmp_path / "backup")
    folder.rename(folder.with_name("b"))
    resumed = rltrack.resume("b", steps=40)
    assert (resumed.name, resumed.run_id) == ("b", run_id)

    shutil.rmtree(resumed.folder)
    backup.rename(folder)
    restored = rltrack.resume("a", steps=30)
    assert (last_step(mlflow, run_id), last_step(mlflow, restored.run_id)) == (40, 30)


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_only_one_home_writes_to_a_run_on_a_server(relocate, home, empty_store, cli, monkeypatch):
    database = shutil.copy(empty_store / "mlflow.db", home.with_name("shared.db"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{database}")
    store_run("a", [])
    cli("sync")
    ids = run_ids(home / "runs/a")
    elsewhere = relocate(home, home.with_name("elsewhere"))
    monkeypatch.setenv("RLTRACK_HOME", str(elsewhere))
    cli("sync")
    (run_id,) = run_ids(elsewhere / "runs/a")
    assert run_id
    assert (run_id in ids) == (relocate is shutil.move)
