"""The value of a `${env:NAME}` is in no file, whatever it is called and wherever it is used."""

import pytest

import rltrack
from support import QUICK, train
from support.studies import LEVEL, tune

pytestmark = pytest.mark.usefixtures("no_plots", "workers_skip_plots")

VALUE = "made-up-value"


class Reader(rltrack.Callback):
    """It goes from file to file, in a folder that a variable names."""

    class Config(rltrack.Options):
        folder: str = ""

    def on_start(self, run):
        self.file = f"{self.config.folder}/0"

    def on_episode(self, run, episode):
        self.file += "+"
        Reader.latest = self.file


def holders(home, value):
    files = (one for one in home.rglob("*") if one.is_file() and one.suffix != ".py")  # as this is
    return [one for one in files if value.encode() in one.read_bytes()]


def test_a_checkpoint_and_the_params_hold_no_value(home, monkeypatch):
    monkeypatch.setenv("PLACE", VALUE)
    monkeypatch.setenv("PIN", "7391.25")
    config = {"callbacks": [{"name": Reader, "folder": "${env:PLACE}"}], "agent.lr": "${env:PIN}"}
    train("dqn", "support.envs:Dial", name="a", steps=10, engine="eager", **config)
    assert holders(home, VALUE) == holders(home, "7391.25") == []
    rltrack.resume("a", steps=20)
    assert Reader.latest == f"{VALUE}/0++++"


@pytest.mark.slow
def test_a_sweep_stores_its_scheduler_as_a_reference(cli, home, monkeypatch):
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=1, **options) as cluster:
        monkeypatch.setenv("CLUSTER", address := cluster.scheduler_address)
        config = QUICK | {"steps": 10, "engine": "eager", "scheduler": "${env:CLUSTER}"}
        assert rltrack.sweep("dqn", "CartPole-v1", name="s", **config).status == "FINISHED"
    assert holders(home, address) == []
    monkeypatch.delenv("CLUSTER")
    assert "variable CLUSTER" in cli("resume", "s", code=2).stderr


@pytest.mark.slow
def test_a_config_to_try_keeps_its_reference(home, monkeypatch):
    monkeypatch.setenv("RATE", "0.0123456789")
    with pytest.raises(rltrack.InputError, match="not a variable"):
        tune(**{"tune.tries": [{LEVEL: "${env:RATE}"}]})
    study = tune(**{"tune.trials": 2, "tune.tries": [{"agent.lr": "${env:RATE}"}]})
    assert study.trials["state"].tolist() == ["COMPLETE"] * 2
    assert holders(home, "0.0123456789") == []
