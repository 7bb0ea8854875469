"""Which agents may share a graph."""

import threading

import pytest
import torch

from rltrack.engines.learner import Learner
from rltrack.engines.signature import batching_key
from support import plan_of
from support.engines import CASES, DISCRETE, start


def learner_of(agent="dqn", **options):
    plan = plan_of(agent, DISCRETE, **{f"agent.{key}": value for key, value in options.items()})
    return Learner(plan.new_agent(0), torch.device("cpu"))


@pytest.mark.parametrize("case", CASES)
def test_seeds_and_the_floats_that_are_searched_make_no_difference(case):
    [one], _ = start(case, False, [0])
    config = one.agent.config
    floats = [key for key in config.search_ranges() if isinstance(getattr(config, key), float)]
    changed = {key: getattr(config, key) * 0.9 or 0.01 for key in floats}
    [other], _ = start(case, False, [1], **changed)
    assert batching_key(one.learner) == batching_key(other.learner) is not None


@pytest.mark.parametrize(
    ("agent", "ours", "theirs"),
    [
        ("dqn", {}, {"double": True}),
        ("dqn", {}, {"activation": "tanh"}),
        ("dqn", {}, {"max_grad_norm": 1.0}),
        ("dqn", {}, {"dropout": 0.2}),
        ("support.together:FreezesAFloat", {"gamma": 0.9}, {"gamma": 0.8}),
        ("support.together:HidesAFloat", {"gamma": 0.9}, {"gamma": 0.8}),
    ],
)
def test_whatever_a_graph_would_freeze_does(agent, ours, theirs):
    first, again, other = (batching_key(learner_of(agent, **one)) for one in (ours, ours, theirs))
    assert first == again != other


def test_an_agent_that_cannot_be_described_is_like_no_other():
    learner = learner_of()
    learner.agent.lock = threading.Lock()
    assert batching_key(learner) is None
