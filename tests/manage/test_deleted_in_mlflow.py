"""A deleted seed counts nowhere, and a run that has trained since its deletion is kept."""

import pytest

import rltrack
from rltrack.config.schema import Component
from rltrack.integrations.mlflow.reserved_tags import DESCRIPTION
from rltrack.storage.home import Home
from rltrack.tracking.shipping import LoggerTarget, Shipper
from rltrack.tracking.writer import RunWriter
from support import train

pytestmark = pytest.mark.usefixtures("no_plots")
SMALL = {"steps": 40, "agent.hidden": [4], "loggers": ["mlflow"], "engine": "eager", "name": "a"}


def curve(mlflow, run_id, key):
    return {point.step: point.value for point in mlflow.get_metric_history(run_id, key)}


@pytest.mark.slow
def test_a_deleted_seed_counts_nowhere_until_it_is_restored(cli, mlflow):
    run = train("dqn", "CartPole-v1", seeds="0-2", **SMALL, **{"eval.every": 20})
    keys = ("score", "test/final_return", "eval/return_mean", "train/rolling_return")
    before, ids = [curve(mlflow, run.run_id, key) for key in keys], list(run.runs.run_id)
    ended_at, scores = mlflow.get_run(run.run_id).info.end_time, list(run.runs.final_return)
    assert scores[2] != (mean := sum(scores[:2]) / 2)

    mlflow.delete_run(ids[2])
    cli("sync")
    shown = mlflow.get_run(run.run_id)
    assert shown.data.metrics["score"] == shown.data.metrics["test/final_return"] == mean
    assert (shown.info.status, shown.info.end_time) == ("FINISHED", ended_at)
    assert "mean of 2 seeds" in shown.data.tags[DESCRIPTION]
    a, b = (curve(mlflow, one, "eval/return_mean") for one in ids[:2])
    assert curve(mlflow, run.run_id, "eval/return_mean") == {s: (a[s] + b[s]) / 2 for s in a}
    assert "2 seeds" in cli("runs").stdout
    assert f"Mean final_return: {mean:.3g}" in cli("runs", "a").stdout
    assert set(run.episodes().seed) == set(run.metrics().seed) == {0, 1}
    assert rltrack.sync()["a"].state == "up to date"

    mlflow.restore_run(ids[2])
    cli("sync")
    assert [curve(mlflow, run.run_id, key) for key in keys] == list(map(pytest.approx, before))
    assert mlflow.get_run(run.run_id).data.tags[DESCRIPTION].endswith("mean of 3 seeds.")

    mlflow.delete_run(ids[2])
    cli("sync")
    run = rltrack.resume("a", steps=60)
    assert mlflow.get_run(run.run_id).data.metrics["test/final_return"] == run.score


def test_a_run_that_is_resumed_leaves_mlflows_bin(mlflow, caplog):
    run_id = train("dqn", "support.envs:Dial", **SMALL).run_id
    mlflow.delete_run(run_id)
    rltrack.resume("a", steps=60)
    assert "restored there" in caplog.text
    assert list(curve(mlflow, run_id, "test/final_return")) == [40, 60]
    rltrack.sync()
    rltrack.gc()
    assert Home().names() == ["a"]
    mlflow.delete_run(run_id)
    rltrack.sync()
    assert Home().names() == []


@pytest.mark.parametrize(
    ("since", "is_kept"), [("finishes", True), ("is resumed and dies", True), ("dies", False)]
)
def test_sync_keeps_what_has_trained_since_it_was_deleted(home, mlflow, logged, since, is_kept):
    writer = RunWriter(home / "runs/a")
    Shipper(writer.folder, LoggerTarget(Component(name="mlflow"), home)).catch_up()
    mlflow.delete_run(logged[0])
    if since == "is resumed and dies":
        writer = RunWriter(writer.folder)
    writer.metrics(99, {"loss/td": 1})
    if since == "finishes":
        writer.finish("FINISHED")
    rltrack.sync()
    rltrack.gc()
    assert Home().has("a") == is_kept
    assert not is_kept or mlflow.get_run(logged[0]).data.metrics["loss/td"] == 1
