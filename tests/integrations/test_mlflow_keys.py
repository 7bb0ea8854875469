"""Keys that differ only in what MLflow refuses, or beyond its longest key, stay apart."""

import gymnasium
import pytest

import rltrack
from rltrack.integrations.mlflow.reader import run_id_of
from rltrack.storage.record import RunRecord
from rltrack.tracking.writer import RunWriter
from support.records import store_run

LONG = "x" * 300
KEYS = ["a:b", "a;b", "a_b", f"{LONG}1", f"{LONG}2", "c//d", "c/./d", "/" * 250, "plain?"]
NUMBERS = {key: float(number) for number, key in enumerate(KEYS)}


def test_every_param_and_metric_arrives(mlflow, cli, monkeypatch):
    monkeypatch.setenv("RLTRACK_LOG_PLOTS", "false")  # they are slow
    with rltrack.track(gymnasium.make("CartPole-v1"), "odd", params=NUMBERS, videos=False) as env:
        env.log_metrics(NUMBERS, step=1)
    run = mlflow.get_run(cli("runs", "odd", "--json").data["run_id"])
    assert run.info.status == "FINISHED"
    params = {key: float(value) for key, value in run.data.params.items() if key != "env.id"}
    assert params == run.data.metrics
    assert sorted(params.values()) == list(NUMBERS.values())
    assert (params["a_b"], params["plain_"]) == (NUMBERS["a_b"], NUMBERS["plain?"])


@pytest.mark.parametrize("keys", [("a:b", "a;b"), ("a:b", "a_b"), (f"{LONG}1", f"{LONG}2")])
def test_a_key_keeps_its_name_from_one_attempt_to_the_next(keys, mlflow, cli):
    folder = store_run("odd", [])
    for step, logged in enumerate([keys[:1], keys[::-1]]):
        record = RunWriter(folder)
        for key in logged:
            record.metrics(step, {key: keys.index(key)})
            record.tags({key: f"key {keys.index(key)}"})
        record.finish("FINISHED")
        cli("sync")
    run = mlflow.get_run(run_id_of(RunRecord.read(folder)))
    curves = [mlflow.get_metric_history(run.info.run_id, name) for name in run.data.metrics]
    assert sorted([point.value for point in curve] for curve in curves) == [[0, 0], [1]]
    assert sorted(tag for tag in run.data.tags.values() if "key " in tag) == ["key 0", "key 1"]
