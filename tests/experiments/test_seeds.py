"""A run whose seeds are separate jobs equals one that trains them together."""

import pytest
import torch

import rltrack
from rltrack.storage.journal import Journal
from support import train, weights_of
from support.comparing import assert_same_run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots")]

RUN = {"seeds": "0-1", "engine": "eager", "agent.hidden": 4, "agent.learning_starts": 50}
RUN |= {"eval.every": 50, "horizon": 300}


def test_a_group_goes_on_as_separate_jobs_and_is_forked_whole(home):
    for name in ("whole", "apart"):
        train("dqn", "CartPole-v1", **RUN, steps=100, name=name)
    whole = rltrack.resume("whole", steps=150)
    apart = rltrack.resume("apart", steps=150, workers=2)

    assert (apart.status, apart.score) == ("FINISHED", whole.score)
    ours, theirs = (Journal(run.folder).points() for run in (apart, whole))
    assert ours["eval/return_mean"] == theirs["eval/return_mean"]
    assert ours["score"][150] == theirs["score"][150] == ours["test/final_return"][150]
    for seed in ("seed-0", "seed-1"):
        weights = (weights_of(run.folder / seed) for run in (apart, whole))
        torch.testing.assert_close(*weights, rtol=0, atol=0)

    forks = [rltrack.train(fork=name, steps=190).folder for name in ("apart", "whole")]
    for seed in ("seed-0", "seed-1"):
        assert_same_run(*(folder / seed for folder in forks))
    rltrack.gc(states=True)
    assert not list(home.glob("runs/apart/**/state"))
