"""The environment variables that switch plots and the logged model off."""

import pytest

import rltrack
from support import train


@pytest.mark.usefixtures("mlflow")
def test_a_run_without_plots_and_model_has_the_rest(monkeypatch):
    monkeypatch.setenv("RLTRACK_LOG_PLOTS", "False")
    monkeypatch.setenv("RLTRACK_LOG_MODEL", "0")
    run = train("dqn", "support.envs:Dial", steps=5, engine="eager", loggers=["mlflow"])
    names = {path.name for path in run.folder.iterdir()}
    assert "checkpoints" in names
    assert not names & {"plots", "model"}


def test_a_misspelt_value_is_refused_before_anything_is_made(monkeypatch, home):
    monkeypatch.setenv("RLTRACK_LOG_PLOTS", "flase")
    with pytest.raises(rltrack.InputError, match="RLTRACK_LOG_PLOTS should be true or false"):
        train("dqn", "support.envs:Dial", steps=5)
    assert not list(home.glob("runs/*"))
