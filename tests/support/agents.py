"""Agents and batches, for checking losses against their equations."""

import pytest
import torch

from rltrack import Batch, Task
from rltrack.core.registry import load_component

N = 6


def make(name, kind="continuous", **options):
    torch.manual_seed(0)
    agent_class = load_component("agent", name)
    agent = agent_class(agent_class.Config(hidden=[8, 8], **options), Task((3,), kind, 2))
    with torch.no_grad():  # so that a network mistaken for its target shows
        for parameter in agent.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return agent


def batch_for(agent, **extras):
    columns = {
        "obs": torch.randn(N, 3),
        "action": torch.arange(N) % 2 if agent.task.discrete else torch.rand(N, 2) * 2 - 1,
        "reward": 3 * torch.randn(N),
        "next_obs": torch.randn(N, 3),
        "discount": torch.tensor([0.9, 0, 0.81, 0.9, 0, 0.9]),
        "weight": torch.rand(N),
    }
    return Batch(**(columns | extras))


def assert_metrics(update, wanted):
    got = {key: update.metrics[key].item() for key in wanted}
    assert got == pytest.approx({key: value.item() for key, value in wanted.items()}, rel=1e-4)
