"""The options and critics that the off-policy agents for continuous actions share."""

import torch
from torch import Tensor, nn

from rltrack import OffPolicyConfig, Task, option
from rltrack.nn import ArchitectureConfig, Network, NetworkConfig, Sizes


class CriticsConfig(ArchitectureConfig, OffPolicyConfig):
    actor_lr: float = option(1e-3, "The actor's learning rate", gt=0, search="log(1e-4, 3e-3)")
    critic_lr: float = option(1e-3, "The critics' learning rate", gt=0, search="log(1e-4, 1e-2)")
    critic_hidden: Sizes | None = option(None, "The critics' own `hidden`", min_length=1)
    critic_weight_decay: float | None = option(None, "The critics' own `weight_decay`", ge=0)
    critic_max_grad_norm: float | None = option(None, "The critics' own `max_grad_norm`", gt=0)
    critic_dropout: float | None = option(None, "The critics' own `dropout`", ge=0, lt=1)

    def for_critic(self) -> NetworkConfig:
        """These options, with the critics' own in place of the actor's where they are set."""
        names = ("hidden", "weight_decay", "max_grad_norm", "dropout")
        own = {name: getattr(self, f"critic_{name}") for name in names}
        return self.model_copy(update={name: own[name] for name in names if own[name] is not None})


class ActorCriticConfig(CriticsConfig):
    tau: float = option(0.005, "How far the targets move", gt=0, le=1, search="log(0.002, 0.05)")


class Critics(nn.Module):
    """Independent estimates of Q(s, a), stacked along a new first axis. Quantiles add a last."""

    def __init__(self, count: int, task: Task, config: NetworkConfig, n_quantiles: int = 1) -> None:
        super().__init__()
        self.each = nn.ModuleList(
            Network(task, n_quantiles, config, takes_action=True) for _ in range(count)
        )

    def forward(self, obs: Tensor, action: Tensor) -> Tensor:
        return torch.stack([critic(obs, action).squeeze(-1) for critic in self.each])
