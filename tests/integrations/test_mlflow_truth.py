"""What MLflow says of a run is true, and what a user did there stays."""

import signal
import time
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import numpy as np
import pytest
from mlflow import pyfunc
from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_MAX_RETRIES as RETRIES

import rltrack
from rltrack.config.schema import Component
from rltrack.integrations.mlflow.description import replace_ours
from rltrack.integrations.mlflow.reader import run_id_of
from rltrack.integrations.mlflow.reserved_tags import DESCRIPTION
from rltrack.storage.record import RunRecord
from rltrack.tracking.shipping import LoggerTarget, Shipper
from rltrack.tracking.writer import RunWriter
from rltrack.tuning.outputs import log_trial_state
from support import train
from support.records import store_run

SMALL = {"steps": 40, "agent.hidden": [4], "loggers": ["mlflow"], "engine": "eager", "name": "run"}
pytestmark = pytest.mark.usefixtures("no_plots")


class Interrupts(rltrack.Callback):
    """Presses Ctrl-C at step 30, once it has seen that the young run can be evaluated."""

    interval = 30

    def on_interval(self, run):
        if run.step == 30:
            assert rltrack.evaluate("run", episodes=1).data["step"] == 20
            signal.raise_signal(signal.SIGINT)


def ship(folder):
    shipper = Shipper(folder, LoggerTarget(Component(name="mlflow"), folder.parent.parent))
    shipper.catch_up()
    assert not shipper.failure
    return shipper


@pytest.mark.slow
def test_deleted_seeds_hold_up_no_other_and_get_the_rest_once_restored(mlflow, cli, caplog):
    ids = list(train("dqn", "support.envs:Dial", seeds="0-4", **SMALL).runs.run_id)
    for run_id in ids[:3]:
        mlflow.delete_run(run_id)
    rltrack.resume("run", steps=60)
    assert "logger failed" not in caplog.text
    assert "Deleted in MLflow" in caplog.text
    cli("sync")
    mlflow.restore_run(ids[0])
    cli("sync")
    reached = [mlflow.get_metric_history(one, "test/final_return")[-1].step for one in ids]
    assert reached == [60, 40, 40, 60, 60]
    assert mlflow.get_run(ids[4]).data.params["steps"] == "60"


def test_a_crashed_run_that_was_deleted_fails_no_sync(mlflow, cli):
    writer = RunWriter(store_run("crashed", [1.0]))
    ship(writer.folder)
    mlflow.delete_run(run_id_of(writer.reader()))
    writer.metrics(99, {"loss/td": 1})
    for _ in range(2):
        assert "sync" not in cli("sync").stderr


def test_best_weights_arrive_on_ctrl_c_and_a_resume_is_no_longer_interrupted(mlflow, home):
    config = SMALL | {"eval.every": 20, "callbacks": [f"{__file__}:Interrupts"]}
    with pytest.raises(KeyboardInterrupt):
        train("dqn", "support.envs:Dial", **config)
    run = RunRecord.read(home / "runs/run")
    assert [one.path for one in mlflow.list_artifacts(run_id_of(run), "checkpoints")] == [
        "checkpoints/best.pt"
    ]
    assert mlflow.get_run(run_id_of(run)).data.tags["rltrack.error"] == "Interrupted."
    ship(RunWriter(run.folder).folder)
    shown = mlflow.get_run(run_id_of(run))
    assert (shown.info.status, shown.data.tags.get("rltrack.error")) == ("RUNNING", None)


@pytest.mark.parametrize("has_died", [False, True])
def test_a_late_sync_does_not_lengthen_a_run(mlflow, cli, monkeypatch, has_died):
    with monkeypatch.context() as long_ago:
        long_ago.setattr(time, "time", lambda: 1000.0)
        folder = store_run("old", [1.0])
        long_ago.setattr(time, "time", lambda: 1060.0)
        writer = RunWriter(folder)
        writer.metrics(1, {"a": 1, "time": 5})
        if not has_died:
            writer.finish("FINISHED")
    cli("sync")
    info = mlflow.get_run(run_id_of(writer.reader())).info
    assert info.end_time - info.start_time == 60_000


@pytest.mark.parametrize(
    ("edited", "expected"),
    [
        ("{}", "Second."),
        ("Mine.\n\n{}\nMore.", "Mine.\n\nSecond.\nMore."),
        ("Look: {}Good!", "Look: Second.Good!"),
        ("Mine.", "Mine.\n\nSecond."),
    ],
)
def test_only_rltracks_own_part_of_a_description_is_replaced(mlflow, edited, expected):
    writer = RunWriter(store_run("run", [1.0]))
    writer.tags({DESCRIPTION: "See [it](./report.html)."})
    ship(writer.folder)
    run_id = run_id_of(writer.reader())
    first = mlflow.get_run(run_id).data.tags[DESCRIPTION]
    assert f"/runs/{run_id}/artifacts/report.html" in first
    mlflow.set_tag(run_id, DESCRIPTION, edited.format(first))
    writer.tags({DESCRIPTION: "Second."})
    ship(writer.folder)
    assert mlflow.get_run(run_id).data.tags[DESCRIPTION] == expected


WON = "**The winner is trial {}, with {}** on 5 fresh seeds.\n\nIt has lr = {}. Tunes dqn over lr."
OLD, NEW = WON.format(3, 301.1, 0.01), WON.format(12, 455.5, 0.002)


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (OLD.replace("trial 3", "trial 3 (Ann's)"), f"{NEW}\n\n(Ann's)"),
        (OLD.replace("\n\n", "\n\nThe winner is odd.\n\n"), f"{NEW}\n\nThe winner is odd."),
        (OLD.replace("fresh", "new") + " Bye", f"{NEW}\n\nnew Bye"),
        (OLD.partition("\n")[0] + " Mine.", f"{NEW} Mine."),
        (OLD.replace("\n", "\r\n"), NEW),
        ("The winner is unclear.", f"The winner is unclear.\n\n{NEW}"),
        ("Tunes dqn over lr. For Ann.", f"{NEW} For Ann."),
        (f"Before: {OLD}\n\n{NEW}", f"Before: {OLD}\n\n{NEW}"),
        ("x" * 7990, "x" * 7990 + f"\n\n{NEW[:8]}"),
    ],
    ids=range(9),
)
def test_what_is_typed_into_rltracks_text_outlasts_it(shown, expected):
    assert replace_ours(shown, ["Tunes dqn over lr.", OLD, NEW], NEW) == expected


def test_only_a_complete_trial_has_an_objective_and_a_pruned_one_is_no_error(mlflow):
    study = store_run("study", [])
    for number in (0, 1):
        store_run("trial", []).rename(study / f"trial-{number}")
    pruned = RunWriter(study / "trial-1")
    pruned.tags({"rltrack.pruned": "true"})
    pruned.finish("KILLED")
    ship(study)
    for _ in range(2):
        log_trial_state(study, {"number": 0, "state": "COMPLETE", "value": 3.5})
        log_trial_state(study, {"number": 1, "state": "PRUNED", "value": None})
    ship(study)
    runs = [mlflow.get_run(run_id_of(trial)) for trial in RunRecord.read(study).children()]
    assert [
        (one.info.status, one.data.tags["rltrack.state"], one.data.metrics) for one in runs
    ] == [
        ("FINISHED", "complete", {"objective": 3.5}),
        ("FINISHED", "pruned", {}),
    ]
    assert len(mlflow.get_metric_history(runs[0].info.run_id, "objective")) == 1


def test_a_running_run_gets_system_metrics(mlflow, monkeypatch):
    monkeypatch.setattr("rltrack.integrations.mlflow.logger.SECONDS_BETWEEN_SAMPLES", 0)
    writer = RunWriter(store_run("run", []))
    ship(writer.folder).sample()
    metrics = mlflow.get_run(run_id_of(writer.reader())).data.metrics
    assert 0 < metrics["system/system_memory_usage_percentage"] < 100
    assert "system/cpu_utilization_percentage" in metrics


def test_system_metrics_outlast_an_outage(mlflow, monkeypatch):
    monkeypatch.setattr("rltrack.integrations.mlflow.logger.SECONDS_BETWEEN_SAMPLES", 0)
    writer = RunWriter(store_run("run", []))
    (shipper := ship(writer.folder)).sample()
    with monkeypatch.context() as outage:
        outage.setattr("rltrack.integrations.mlflow.embedded.insert_points", lambda *_: 1 / 0)
        writer.metrics(1, {"a": 1})
        shipper.catch_up()
        shipper.sample()
    ship(writer.folder)
    key = "system/cpu_utilization_percentage"
    assert len(mlflow.get_metric_history(run_id_of(writer.reader()), key)) == 2


def test_only_rltracks_own_calls_go_without_retries(mlflow, monkeypatch):
    monkeypatch.setattr(mlflow._tracking_client, "get_run", lambda _: RETRIES.get())
    assert (mlflow.get_run("any"), RETRIES.get()) == (0, RETRIES.default)
    monkeypatch.setenv(RETRIES.name, "2")
    assert mlflow.get_run("any") == 2


def test_a_finished_run_has_a_logged_model_which_an_extension_leaves_alone(mlflow, monkeypatch):
    monkeypatch.delenv("RLTRACK_LOG_MODEL")
    for private in ("pyproject.toml", "uv.lock"):
        Path(private).write_text("")
    first = train("dqn", "CartPole-v1", **SMALL, **{"agent.learning_starts": 0})
    uri = first.logged_model_uri
    logged = mlflow.get_logged_model(uri.removeprefix("models:/"))
    assert (logged.name, logged.status, logged.source_run_id) == ("run best", "READY", first.run_id)
    metrics = {one.key: one.value for one in logged.metrics}
    assert (metrics["model/test_return"], metrics["model/step"]) == (first.runs.best_return[0], 40)

    folder = Path(url2pathname(urlparse(logged.artifact_location).path))
    model, batch = pyfunc.load_model(folder), np.random.default_rng(0).normal(size=(9, 4))
    assert model.metadata.signature.inputs.inputs[0].shape == (-1, 4)
    assert len(model.predict(model.input_example)) == 2
    assert "torch==" in Path(pyfunc.get_model_dependencies(str(folder))).read_text()
    assert not {"pyproject.toml", "uv.lock"} & {path.name for path in folder.rglob("*")}
    policy, batch = rltrack.load("run"), batch.astype(np.float32)
    assert model.predict(batch).tolist() == [policy(one) for one in batch]

    before = {path: path.read_bytes() for path in folder.rglob("*.pt2")}
    monkeypatch.setattr("rltrack.training.callbacks.evaluation.fmean", lambda _: 1e3)  # a new best
    assert rltrack.resume("run", steps=60).logged_model_uri not in (uri, None)
    assert before
    assert {path: path.read_bytes() for path in before} == before
