"""Generalized state-dependent exploration, or gSDE (Raffin et al., 2022)."""

import torch
from torch import Tensor, nn

from rltrack.core.agent import Random
from rltrack.core.options import Options, option
from rltrack.core.task import Task
from rltrack.errors import InputError
from rltrack.nn.config import NetworkConfig
from rltrack.nn.layers import linear
from rltrack.nn.networks import Network
from rltrack.nn.policies import Gaussian

_NEVER = 2**62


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
    """Its noise is the last hidden layer times a matrix, which each stream keeps for a while."""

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
