"""A resume that cannot go on from where the run stood must leave it as it is."""

import shlex
import shutil
from pathlib import Path

import pytest
import torch

import rltrack
from support import train, weights_of
from support.comparing import assert_same_run
from support.folders import unchanged

pytestmark = pytest.mark.usefixtures("no_plots")

SMALL = {"steps": 40, "agent.hidden": 4, "agent.learning_starts": 99, "checkpoint.every": 20}


def run(name="run", env="support.envs:Dial", **config):
    return train("dqn", env, name=name, **(SMALL | config))


def failed_run(**config):
    """Its env raises at step 30, once."""
    with pytest.raises(rltrack.RunFailedError, match="on fire"):
        run(**{"env.kwargs": {"fault": "raise", "once": "burnt"}} | config)


def delete_state(folder):
    shutil.rmtree(folder / "state")


def change_a_shared_chunk(folder):
    assert len(list(folder.glob("state/*.pt"))) == 2
    for chunk in (chunks := list(folder.glob("state/chunks/*"))):
        content = bytearray(chunk.read_bytes())
        content[0] ^= 1
        chunk.write_bytes(content)
    assert chunks


@pytest.mark.parametrize("seeds", ["0", "0-1"])
@pytest.mark.parametrize(
    ("harm", "word"), [(delete_state, "missing"), (change_a_shared_chunk, "damaged")]
)
def test_a_finished_run_is_not_extended_without_its_state(harm, word, seeds, home, cli):
    harm(run(seeds=seeds).folder)
    with unchanged(home):
        error = cli("resume", "run", "--steps=80", code=2).stderr
        assert cli("resume", "run", "--json").data["status"] == "FINISHED"
    assert f"are {word}" in error
    assert "--init run" in error


def test_mlflow_is_left_alone_and_the_advice_works(mlflow, home, cli):
    delete_state(old := run(loggers="mlflow").folder)
    with unchanged(home):
        advice = cli("resume", "run", "--steps=80", code=2).stderr.splitlines()[-1]
    cli(*shlex.split(advice)[1:], "--name=next", "--set=loggers=[]")
    torch.testing.assert_close(weights_of(home / "runs/next"), weights_of(old, "best"))


def test_an_unfinished_run_without_its_state_or_any_weights_is_refused_too(home):
    failed_run()
    delete_state(home / "runs/run")
    with unchanged(home), pytest.raises(rltrack.InputError, match=r"no best\.pt for --init"):
        rltrack.resume("run")


def test_a_run_that_never_reached_a_checkpoint_starts_again():
    failed_run(**{"checkpoint.every": 35, "eval.every": 10})
    whole = run("whole", **{"eval.every": 10})
    assert_same_run(rltrack.resume("run").folder, whole.folder)


@pytest.mark.parametrize(
    ("lost", "complaint"),
    [("home/runs/run/episodes.monitor.csv", "has lost episodes"), ("mine.py", r"mine\.py")],
)
def test_a_run_that_has_lost_another_file_stays_finished(lost, complaint, home):
    Path("mine.py").write_text("from support.envs import Dial")
    run(env="./mine.py:Dial")
    Path(lost).rename("aside")
    with unchanged(home), pytest.raises(rltrack.InputError, match=complaint):
        rltrack.resume("run", steps=80)
    Path("aside").rename(lost)
    assert rltrack.resume("run", steps=60).runs.steps[0] == 60
