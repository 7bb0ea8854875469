"""Studies on a real Dask cluster, MLflow server and PostgreSQL, all on loopback."""

import os
import signal

import optuna
import pytest
from distributed import Client, LocalCluster
from mlflow import MlflowClient

import rltrack
from rltrack.integrations.mlflow import ui
from support import train
from support.comparing import assert_same_run
from support.ports import free_port
from support.postgres import postgresql
from support.processes import finish, start, wait_until
from support.running import Gate, in_background
from support.studies import LEVEL, race, study_flags, tune

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workers_skip_plots")]

# Only the coordinator may read the original: a worker must get by on the copy it is sent.
ENV_FILE = """
import sys
from neighbour import PAUSE
from support.envs import Braked

assert ("rltrack.execution.worker" in sys.orig_argv) == ("scratch" in __file__)

def make(**kwargs):
    return Braked(pause=PAUSE, **kwargs)
"""

GATED_ENV = "support.running:Gated"
GATED = {"steps": 600, "engine": "eager", "agent.hidden": 4, "agent.learning_starts": 590}


@pytest.fixture
def cluster(tmp_path):
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    workers = {"n_workers": 2, "threads_per_worker": 1, "processes": True}
    with LocalCluster(**loopback, **workers, local_directory=tmp_path / "scratch") as running:
        yield running


def test_a_study_on_a_cluster_outlives_a_worker_and_its_coordinator(
    cluster, tmp_path, home, monkeypatch, cli
):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/dial.py").write_text(ENV_FILE)
    (tmp_path / "mine/neighbour.py").write_text("PAUSE = 0.02")
    config = {"tune.trials": 6, "tune.workers": 2, "tune.sampler": "random"}
    local = cli(
        "tune", "dqn", "support.envs:Dial", *study_flags(**config), "--name=near", "--json"
    ).data

    port, brake = free_port(), tmp_path / "brake"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    flags = [*study_flags(**config, loggers="mlflow"), "--scheduler", cluster.scheduler_address]
    with (
        ui.serve(f"sqlite:///{tmp_path}/server.db", port, tmp_path),
        Client(cluster) as dask,
    ):
        brake.touch()
        process = start("tune", "dqn", "./mine/dial.py:make", "--name=far", *flags)
        first = [home / "runs/far/trial-0", home / "runs/far/trial-1"]
        wait_until(lambda: all(any(trial.glob("state/*.pt")) for trial in first), process)
        os.kill(next(iter(dask.run(os.getpid).values())), signal.SIGKILL)
        brake.unlink()
        wait_until((home / "runs/far/trial-4/record.json").exists, process)
        process.kill()
        finish(process, -9)
        remote = cli("resume", "far", "--json").data

        assert "is run again" in (home / "runs/far/run.log").read_text()
        assert any("Resuming from step" in (trial / "run.log").read_text() for trial in first)
        client = MlflowClient(f"http://127.0.0.1:{port}")
        for far, near in zip(remote["trials"], local["trials"], strict=True):
            assert (far["params"], far["value"]) == (near["params"], near["value"])
            assert_same_run(
                *(home / f"runs/{name}/trial-{far['number']}" for name in ("far", "near"))
            )
            for run_id in far["run_ids"]:
                assert client.get_run(run_id).info.status == "FINISHED"
                assert len(client.list_artifacts(run_id, "checkpoints")) == 2
        experiment = client.get_run(remote["run_id"]).info.experiment_id
        assert len(client.search_runs([experiment])) == 1 + 6 * 3


def test_a_cluster_races_too(cluster):
    config = {"tune.budget": 8, "tune.sampler": "random"}
    far, near = race(**config, **{"tune.scheduler": cluster.scheduler_address}), race(**config)
    assert far.trials.equals(near.trials)
    assert "PRUNED" in set(far.trials.state)
    assert (far.as_json()["race"], far.winner) == (near.as_json()["race"], near.winner)
    assert len(far.as_json()["race"]["leaders"][0]["seeds"]) > 1


def test_a_run_on_a_cluster_is_stopped_and_takes_more_seeds_and_steps(cluster, tmp_path, no_plots):
    gate, far = Gate(tmp_path), {"scheduler": cluster.scheduler_address}
    config = GATED | {"env.kwargs.gate": str(gate.path)}
    with in_background("far", train, "dqn", GATED_ENV, name="far", **config, **far) as work:
        gate.wait(work)
        assert rltrack.stop("far")["status"] == "KILLED"
    gate.open()
    run = rltrack.resume("far")
    assert "Resuming from step" in (run.folder / "run.log").read_text()
    assert_same_run(run.folder, train("dqn", GATED_ENV, **config).folder)

    near = train("dqn", GATED_ENV, seeds="0-1", **config)
    rltrack.resume("far", seeds="0-1")
    rltrack.resume("far", steps=620), rltrack.resume(near.name, steps=620)
    for seed in ("seed-0", "seed-1"):
        assert_same_run(run.folder / seed, near.folder / seed)
        assert "Resuming from step 600" in (run.folder / seed / "run.log").read_text()


def test_a_trial_on_a_cluster_is_stopped_alone(cluster, tmp_path, no_plots):
    gate = Gate(tmp_path)
    config = GATED | {"env.kwargs.gate": str(gate.path), "eval.every": 300, "checkpoint.every": 0}
    config |= {"seeds": 0, "tune.trials": 2, "tune.scheduler": cluster.scheduler_address}
    with in_background("far", tune, env=GATED_ENV, name="far", **config) as work:
        gate.wait(work)
        assert rltrack.stop("far/trial-0")["status"] == "PRUNED"
        gate.open()
        assert list(work.result().trials.state) == ["PRUNED", "COMPLETE"]


def test_a_scheduler_that_does_not_answer_creates_nothing(home):
    with pytest.raises(rltrack.InputError, match="Cannot reach the scheduler"):
        tune(**{"tune.scheduler": f"127.0.0.1:{free_port()}"})
    assert not home.exists()


@pytest.fixture
def postgres():
    with postgresql() as url:
        yield url


def holders_of_password(home):
    return [path for path in home.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_a_study_in_postgresql_keeps_its_password_to_itself(
    postgres, mlflow, home, cli, monkeypatch
):
    command = ["tune", "dqn", "support.envs:Dial", *study_flags(loggers="mlflow"), "--name=shared"]
    finish(start(*command, "--storage", postgres))
    assert holders_of_password(home) == [home / "runs/shared/secrets.json"]
    assert len(cli("resume", "shared", "--json").data["trials"]) == 4
    (home / "runs/shared/secrets.json").unlink()
    assert "or with --storage" in cli("resume", "shared", "--trials=5", code=2).stderr
    trials = cli("resume", "shared", "--trials=5", "--storage", postgres, "--json").data["trials"]
    stored = optuna.load_study(study_name="shared", storage=postgres).trials
    assert [trial.params[LEVEL] for trial in stored] == [one["params"][LEVEL] for one in trials]
    assert not holders_of_password(home)

    monkeypatch.setenv("RLTRACK_HOME", "another")
    assert "already has a study" in cli(*command, "--storage", postgres, code=2).stderr
