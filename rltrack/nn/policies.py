"""Policies and their distributions. Unlike torch's, they can be traced."""

from math import log, pi

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rltrack.core.agent import Random
from rltrack.core.options import Options, option
from rltrack.core.task import Task
from rltrack.errors import InputError
from rltrack.nn.config import NetworkConfig
from rltrack.nn.functions import ILLEGAL, masked, pick
from rltrack.nn.layers import linear
from rltrack.nn.networks import Network

_NEVER = 2**62
_HALF_LOG_TWO_PI = log(2 * pi) / 2


class Categorical:
    """A distribution over discrete actions that can be compiled.

    Args:
        logits: Unnormalized log probabilities, along the last axis.

    Example:
        policy = nn.Categorical(torch.tensor([[0.0, 2.0]]))
        loss = -policy.log_prob(policy.mode()) - 0.01 * policy.entropy()
    """

    def __init__(self, logits: Tensor) -> None:
        self.log_probs = logits.log_softmax(-1)

    def mode(self) -> Tensor:
        """Return the most likely action of each row."""
        return self.log_probs.argmax(-1)

    def sample(self, random: Random) -> Tensor:
        """Draw an action for each row.

        Args:
            random: The agent's `self.random`.

        Example:
            def explore(self, obs):
                return {"action": nn.Categorical(self.logits(obs)).sample(self.random)}
        """
        return random.categorical(self.log_probs)

    def log_prob(self, action: Tensor) -> Tensor:
        """Return the log probability of each row's action.

        Args:
            action: One action for each row.
        """
        return pick(self.log_probs, action)

    def entropy(self) -> Tensor:
        """Return the entropy of each row."""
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
    """Independent normal distributions along the last axis, which can be compiled.

    Args:
        mean: The means.
        log_std: The log standard deviations. They are broadcast to the means.

    Example:
        policy = nn.Gaussian(torch.zeros(5, 2), torch.zeros(2))
        loss = -policy.log_prob(policy.mode()) - 0.01 * policy.entropy()
    """

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean = mean
        self.log_std = log_std.expand_as(mean)

    def mode(self) -> Tensor:
        """Return the most likely action of each row."""
        return self.mean

    def sample(self, random: Random) -> Tensor:
        """Draw an action for each row. Gradients flow through it.

        Args:
            random: The agent's `self.random`.

        Example:
            def explore(self, obs):
                return {"action": nn.Gaussian(self.mean(obs), self.log_std).sample(self.random)}
        """
        return self.mean + self.log_std.exp() * random.normal(*self.mean.shape)

    def log_prob(self, action: Tensor) -> Tensor:
        """Return the log probability of each row's action.

        Args:
            action: One action for each row.
        """
        distance = (action - self.mean) / self.log_std.exp()
        return -(distance.square() / 2 + self.log_std + _HALF_LOG_TWO_PI).sum(-1)

    def entropy(self) -> Tensor:
        """Return the entropy of each row."""
        return (0.5 + _HALF_LOG_TWO_PI + self.log_std).sum(-1)


class StochasticActor(nn.Module):
    """A policy network for any kind of action. A Gaussian's spread does not depend on the state.

    Args:
        task: The `Task`.
        config: A `NetworkConfig`.
        log_std_init: The initial log standard deviation of continuous actions.

    Example:
        actor = nn.StochasticActor(rltrack.Task((4,), "discrete", 2), nn.NetworkConfig())
        policy = actor(torch.zeros(1, 4), torch.tensor([[False, True]]))
        assert policy.mode().item() == 1
    """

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
        """Return a `Categorical` or a `Gaussian`, or for branches an object with the same methods.

        Args:
            obs: A batch of observations.
            mask: Which actions are legal in each row, if the env has masks.
        """
        output = masked(self.network(obs), mask)
        if self.branches:
            return MultiCategorical(output, self.branches)
        return Categorical(output) if self.log_std is None else Gaussian(output, self.log_std)


class StateDependentConfig(Options):
    use_sde: bool = option(False, "Explore smoothly, with noise that is a function of the state")
    sde_sample_freq: int | None = option(
        None,
        "Steps between resampling the gSDE noise; null resamples after each update",
        gt=0,
        search="choice(4, 16, 64)",
    )

    def unsearched_options(self) -> set[str]:
        own = set() if self.use_sde else {"sde_sample_freq", "log_std_init"}
        return super().unsearched_options() | own


class StateDependentActor(nn.Module):
    """Generalized state-dependent exploration, or gSDE (Raffin et al., 2022).

    The noise is the last hidden layer times a matrix, which each stream keeps for a while.
    """

    matrices: Tensor
    age: Tensor

    def __init__(
        self,
        task: Task,
        config: NetworkConfig,
        log_std_init: float,
        sample_freq: int | None,
        *,
        output_gain: float = 1.0,
        spread_shapes_features: bool = True,
    ) -> None:
        super().__init__()
        if task.discrete:
            raise InputError("agent.use_sde needs continuous actions. Turn it off.")
        shape = config.hidden[-1], task.action_size
        self.features = Network(task, None, config)
        self.mean = linear(*shape, config, output_gain)
        self.log_std = nn.Parameter(torch.full(shape, log_std_init))
        self.lifetime = sample_freq or _NEVER
        self.spread_shapes_features = spread_shapes_features
        self.register_buffer("matrices", torch.zeros(task.n_streams, *shape), persistent=False)
        self.register_buffer("age", torch.tensor(_NEVER), persistent=False)

    def forward(self, obs: Tensor) -> Gaussian:
        """The distribution of the action over all matrices."""
        return self._policy(self.features(obs))

    def explore(self, obs: Tensor, random: Random) -> tuple[Tensor, Gaussian]:
        """An action for each stream, by its own matrix, and their distribution."""
        is_due = self.age >= self.lifetime
        self.matrices.copy_(torch.where(is_due, random.normal(*self.matrices.shape), self.matrices))
        self.age.copy_(torch.where(is_due, 0, self.age) + 1)
        features = self.features(obs)
        noise = (features.unsqueeze(-1) * self.matrices * self.log_std.exp()).sum(-2)
        policy = self._policy(features)
        return policy.mean + noise, policy

    def expire(self) -> None:
        """Have every stream draw a new matrix for its next step."""
        self.age.fill_(_NEVER)

    def _policy(self, features: Tensor) -> Gaussian:
        spread = features if self.spread_shapes_features else features.detach()
        variance = spread.square() @ (2 * self.log_std).exp()
        return Gaussian(self.mean(features), (variance + 1e-6).log() / 2)
