"""A server as a team runs it: with a password, PostgreSQL, and artifacts behind its proxy."""

from pathlib import Path

import mlflow
import numpy as np
import pytest
import requests

import rltrack
from rltrack.integrations.mlflow import ui
from rltrack.integrations.mlflow.reader import run_id_of
from rltrack.integrations.mlflow.reserved_tags import DESCRIPTION
from rltrack.storage.record import RunRecord
from support import QUICK
from support.ports import free_port
from support.postgres import postgresql

PASSWORD, ADMIN = "correct-horse-battery", ("admin", "the-admins-own-password")
AUTH = f"""
[mlflow]
default_permission = READ
database_uri = sqlite:///users.db
admin_username = {ADMIN[0]}
admin_password = {ADMIN[1]}
auth_cache_ttl_seconds = 600
"""
LEVEL = "env.kwargs.level"
STUDY = QUICK | {
    "name": "study",
    "loggers": ["mlflow"],
    "steps": 40,
    "seeds": 0,
    "engine": "eager",
    "agent.hidden": 4,
    LEVEL: 0,
    "tune": {
        "trials": 2,
        "workers": 1,
        "pruner": "none",
        "space": {LEVEL: "uniform(0, 2)"},
        "confirm": {"top": 0},
    },
}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Call it to have the server up for a block. The client is an ordinary user's."""
    pytest.importorskip("flask_wtf")
    folder, port = tmp_path / "server", free_port()
    folder.mkdir()
    (folder / "auth.ini").write_text(AUTH)
    variables = {
        "MLFLOW_AUTH_CONFIG_PATH": str(folder / "auth.ini"),
        "MLFLOW_FLASK_SERVER_SECRET_KEY": "for-this-test-alone",
        "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}",
        "MLFLOW_TRACKING_USERNAME": "ann",
        "MLFLOW_TRACKING_PASSWORD": PASSWORD,
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    options = ("--app-name=basic-auth", f"--artifacts-destination={folder / 'bucket'}")
    with postgresql() as database:
        yield lambda: ui.serve(database, port, folder, *options)


def sign_up(url):
    user = {"username": "ann", "password": PASSWORD}
    requests.post(f"{url}/api/2.0/mlflow/users/create", json=user, auth=ADMIN).raise_for_status()


def served(uri):
    """Which run the model is from, and the bytes of its weights."""
    folder = Path(mlflow.artifacts.download_artifacts(uri))
    model = mlflow.pyfunc.load_model(folder)
    assert model.predict(np.zeros((3, 1), np.float32)).shape == (3,)
    return model.metadata.metadata["source"], next(folder.rglob("*.pt2")).read_bytes()


@pytest.mark.slow
def test_a_study_through_an_outage_to_a_registered_model_and_an_empty_home(
    server, home, cli, monkeypatch, caplog, workers_skip_plots
):
    client = mlflow.MlflowClient()
    with server():
        sign_up(client.tracking_uri)
        first = rltrack.tune("dqn", "support.envs:Dial", **STUDY)
        assert "logger failed" not in caplog.text
        assert client.get_run(first.run_id).info.artifact_uri.startswith("mlflow-artifacts:")
        for uri in (first.logged_model_uri, first.model_uri):
            mlflow.register_model(uri, "dial")
        registered = [served(f"models:/dial/{version}") for version in (1, 2)]
        description = client.get_run(first.run_id).data.tags[DESCRIPTION]
        client.set_tag(first.run_id, DESCRIPTION, f"For the paper.\n\n{description}")

    rltrack.resume("study", trials=3, tries=[{LEVEL: 2}])
    assert "rltrack sync study" in caplog.text
    cli("sync", code=1)

    with server():
        cli("sync")
        study = rltrack.get("study")
        for run in RunRecord.read(study.folder).family():
            shown = client.get_run(run_id_of(run))
            assert shown.info.status == "FINISHED"
            for key, series in run.metrics().items():
                points = client.get_metric_history(run_id_of(run), key)
                assert sorted((one.step, one.value) for one in points) == list(series.items())
        shown = client.get_run(study.run_id).data
        assert shown.metrics["score"] == study.score == 10
        assert shown.tags[DESCRIPTION].startswith("For the paper.")
        assert "is trial 2" in shown.tags[DESCRIPTION]
        assert "trial 2" in served(study.logged_model_uri)[0]
        assert [served(f"models:/dial/{version}") for version in (1, 2)] == registered
        assert "viewStateShareKey" in cli("ui", "study", "--json").data["trials_url"]

        monkeypatch.setenv("RLTRACK_HOME", str(home.with_name("empty")))
        assert rltrack.load("study")(np.zeros(1, np.float32)) in (0, 1)
        assert cli("eval", "study", "--trust", "--json").data["mean"] == 10

        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "a-wrong-password")
        assert "not authenticated" in cli("eval", "study", code=1).stderr

    kept = [*home.rglob("*"), *home.with_name("server").glob("bucket/**/*")]
    assert any(path.name == "report.html" and "bucket" in path.parts for path in kept)
    assert not [one for one in kept if one.is_file() and PASSWORD.encode() in one.read_bytes()]
    assert PASSWORD not in caplog.text
