"""Distributions over actions. Unlike torch's, they can be traced and draw through the core."""

from math import log, pi

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rltrack.core.agent import Random
from rltrack.core.task import Task
from rltrack.nn.config import NetworkConfig
from rltrack.nn.functions import ILLEGAL, masked, pick
from rltrack.nn.networks import Network

_HALF_LOG_TWO_PI = log(2 * pi) / 2


class Categorical:
    """A choice among the entries of the last axis."""

    def __init__(self, logits: Tensor) -> None:
        self.log_probs = logits.log_softmax(-1)

    def mode(self) -> Tensor:
        return self.log_probs.argmax(-1)

    def sample(self, random: Random) -> Tensor:
        return random.categorical(self.log_probs)

    def log_prob(self, action: Tensor) -> Tensor:
        return pick(self.log_probs, action)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)


class MultiCategorical:
    """An independent choice in each branch. The last axis has the branches' logits, joined."""

    def __init__(self, logits: Tensor, branches: tuple[int, ...]) -> None:
        widest = max(branches)
        if min(branches) < widest:
            parts = logits.split(list(branches), -1)
            logits = torch.cat(
                [pad(x, (0, widest - x.shape[-1]), value=ILLEGAL) for x in parts], -1
            )
        self.each = Categorical(logits.unflatten(-1, (len(branches), widest)))

    def mode(self) -> Tensor:
        return self.each.mode()

    def sample(self, random: Random) -> Tensor:
        return self.each.sample(random)

    def log_prob(self, action: Tensor) -> Tensor:
        return self.each.log_prob(action).sum(-1)

    def entropy(self) -> Tensor:
        return self.each.entropy().sum(-1)


class Gaussian:
    """Independent normal distributions along the last axis. Samples carry gradients."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean = mean
        self.log_std = log_std.expand_as(mean)

    def mode(self) -> Tensor:
        return self.mean

    def sample(self, random: Random) -> Tensor:
        return self.mean + self.log_std.exp() * random.normal(*self.mean.shape)

    def log_prob(self, action: Tensor) -> Tensor:
        distance = (action - self.mean) / self.log_std.exp()
        return -(distance.square() / 2 + self.log_std + _HALF_LOG_TWO_PI).sum(-1)

    def entropy(self) -> Tensor:
        return (0.5 + _HALF_LOG_TWO_PI + self.log_std).sum(-1)


class StochasticActor(nn.Module):
    """A policy for any kind of action. A Gaussian's spread is learned apart from the state."""

    def __init__(self, task: Task, config: NetworkConfig, log_std_init: float = 0.0) -> None:
        super().__init__()
        self.network = Network(task, task.action_size, config, output_gain=0.01)
        self.branches = task.action_branches
        self.log_std = (
            None if task.discrete else nn.Parameter(torch.full((task.action_size,), log_std_init))
        )

    def forward(
        self, obs: Tensor, mask: Tensor | None = None
    ) -> Categorical | MultiCategorical | Gaussian:
        output = masked(self.network(obs), mask)
        if self.branches:
            return MultiCategorical(output, self.branches)
        return Categorical(output) if self.log_std is None else Gaussian(output, self.log_std)
