"""A study's secrets reach its workers, and neither Optuna nor MLflow."""

import sys

import pytest
from distributed import LocalCluster

from support.locked import MARK, holders, new_secret, url_with_secrets
from support.studies import study_flags, tune

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workers_skip_plots")]

ENV = "support.locked:Locked"


def test_a_study_and_the_run_of_its_winner(mlflow, home, cli, monkeypatch, capfd):
    config = {
        "env.kwargs.url": url_with_secrets(),
        "env.kwargs.blabs_above": 1.5,
        "loggers": "mlflow",
        "seeds": 0,
        "tune.sampler": "grid",
        "tune.storage": "${env:STORE}",
        "tune.trials": "${env:TRIALS}",
    }
    space = [f"env.kwargs.api_key=choice({new_secret()}, ${{env:X}})", "env.kwargs.level=int(1, 2)"]
    variables = {"X": new_secret(), "STORE": f"sqlite:///{home}/other.db", "TRIALS": "3"}
    flags = [*study_flags(**config), *(f"--space={one}" for one in space), "--name=s"]
    with monkeypatch.context() as patch:
        patch.setattr(sys, "argv", ["rltrack", "tune", *flags])
        for name, value in variables.items():
            patch.setenv(name, value)
        assert MARK not in cli("tune", "dqn", ENV, *flags, "--json").output

    extend = ["resume", "s", "--trials=4", "--json"]
    assert "tune.storage needs the environment variable STORE" in cli(*extend, code=2).stderr
    extend += ["--storage", variables["STORE"]]
    assert "env.kwargs.api_key needs the environment variable X" in cli(*extend, code=2).stderr
    monkeypatch.setenv("X", new_secret())
    trials = cli(*extend).data["trials"]
    assert {(*trial["params"].values(), trial["state"]) for trial in trials} == {
        (level, key, state)
        for key in ("${secret:env.kwargs.api_key}", "${env:X}")
        for level, state in ((1, "COMPLETE"), (2, "FAIL"))
    }
    assert "refused '***'" in (home / "runs/s/trials.json").read_text()
    assert cli("eval", "s", "--json").data["mean"] == 5
    cli("train", "--from-study=s", "--name=winner")
    assert (home / "runs/s/model/MLmodel").exists()
    assert holders(home) == ["runs/s/secrets.json", "runs/winner/secrets.json"]
    assert MARK not in "".join(capfd.readouterr())  # where the workers write


def test_a_cluster_gets_the_values_of_the_coordinator(tmp_path, monkeypatch):
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with LocalCluster(**loopback, n_workers=1, local_directory=tmp_path / "scratch") as cluster:
        monkeypatch.setenv("X", new_secret())  # too late for the worker
        config = {
            "env.kwargs": {"api_key": "${env:X}", "url": url_with_secrets()},
            "tune.scheduler": cluster.scheduler_address,
            "tune.trials": 1,
        }
        study = tune(env=ENV, name="s", **config)
        assert list(study.trials.state) == ["COMPLETE"]
        assert holders(tmp_path) == ["home/runs/s/secrets.json"]
