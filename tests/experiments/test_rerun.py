"""`--resume`: the same command starts the work, goes on with it, or does nothing."""

import signal

import pytest

import rltrack
from rltrack import InputError
from rltrack.experiments.rerun import amended, differences, placed_like
from rltrack.storage.manifest import Manifest, StoredDefinition
from support import quick_flags, train, weights_of
from support.folders import unchanged

pytestmark = pytest.mark.usefixtures("no_plots")

SMALL = {"steps": 40, "engine": "eager", "agent.hidden": 4, "agent.learning_starts": 30}


class Preempt(rltrack.Callback):
    interval, at = 10, None

    def on_interval(self, run):
        if run.step == self.at:
            signal.raise_signal(signal.SIGTERM)
            signal.raise_signal(signal.SIGTERM)  # as from both Slurm and a wrapper


def test_the_same_command_starts_goes_on_and_then_does_nothing(home, monkeypatch):
    config = SMALL | {"callbacks": [Preempt], "name": "job", "resume": True}
    whole = train("dqn", "CartPole-v1", **config | {"name": "whole"})
    monkeypatch.setattr(Preempt, "at", 20)
    with pytest.raises(KeyboardInterrupt):
        train("dqn", "CartPole-v1", **config)
    run = train("dqn", "CartPole-v1", **config)
    assert "Resuming from step 20" in (run.folder / "run.log").read_text()
    ours, theirs = weights_of(run.folder), weights_of(whole.folder)
    assert all(ours[key].equal(theirs[key]) for key in theirs)

    rltrack.resume("job", steps=50)
    with unchanged(home):
        assert train("dqn", "CartPole-v1", **config).status == "FINISHED"
        with pytest.raises(InputError, match=r"This differs:\n  agent.lr: \S+ -> 0.5$"):
            train("dqn", "CartPole-v1", **config | {"agent.lr": 0.5})
        with pytest.raises(InputError, match="Continue it with --resume"):
            train("dqn", "CartPole-v1", **config | {"resume": False})


def test_it_needs_a_name_and_the_same_variables(cli, monkeypatch):
    command = ["train", "dqn", "CartPole-v1", "--resume", *quick_flags(**SMALL)]
    assert "needs a --name" in cli(*command, code=2).stderr
    command += ["--name=job", "--set=agent.lr=${env:RATE}"]
    monkeypatch.setenv("RATE", "0.1")
    cli(*command)
    monkeypatch.setenv("RATE", "0.2")
    assert "${env:RATE} has another value" in cli(*command, code=2).stderr


def study(device="cpu", engine="eager", **tune):
    definition = StoredDefinition(base={"device": device, "engine": engine}, tune=tune)
    return Manifest(kind="study", definition=definition)


def test_a_study_may_have_been_steered_and_may_come_back_on_other_hardware():
    stored = study(budget=20, workers=4)
    stored = amended(stored, definition=study(budget=50, workers=4, tries=[{"a": 1}]).definition)
    asked = study("auto", "compiled", budget=20, workers=8)
    assert differences(stored, asked) == []
    placed = placed_like(stored, asked).definition.tune
    assert (placed["workers"], placed["budget"]) == (8, 50)
    assert differences(stored, study("cuda", budget=30)) == [
        "device: cpu -> cuda",
        "tune.budget: 50 -> 30",
    ]
