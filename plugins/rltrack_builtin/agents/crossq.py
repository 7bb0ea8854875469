from itertools import pairwise

import torch
from torch import Tensor, nn

from rltrack import Batch, Task, Update, option
from rltrack.nn import DecayRate, Network, linear
from rltrack_builtin.agents.max_entropy import MaxEntropy


class CrossQ(MaxEntropy):
    """SAC with batch renormalization in place of target networks (Bhatt et al., 2024)."""

    class Config(MaxEntropy.Config):
        betas: tuple[DecayRate, DecayRate] = option((0.5, 0.999), "Decay rates of adam and adamw")
        policy_delay: int = option(3, "Critic updates per actor update", gt=0)
        norm_momentum: float = option(0.99, "Decay rate of the running statistics", ge=0, lt=1)
        norm_warmup: int = option(100_000, "Updates with plain batch norm, at the start", ge=0)

    config: Config

    def new_critics(self) -> nn.Module:
        return nn.ModuleList(RenormalizedCritic(self.task, self.config) for _ in range(2))

    def values(self, obs: Tensor, action: Tensor, *, learns: bool) -> Tensor:
        return torch.stack([critic(obs, action, learns) for critic in self.critics.children()])

    def value(self, obs: Tensor, action: Tensor) -> Tensor:
        return self.values(obs, action, learns=False).amin(0)

    def update_critics(self, batch: Batch) -> Update:
        next_action, bonus = self.next_step(batch)
        # In one batch, so that both halves are normalized alike.
        obs, action = torch.cat([batch.obs, batch.next_obs]), torch.cat([batch.action, next_action])
        values, next_values = self.values(obs, action, learns=True).chunk(2, 1)
        with torch.no_grad():
            target = self.td_target(batch, next_values, bonus)
        return self.fit_critics(batch, values, target)

    def td_target(self, batch: Batch, next_values: Tensor, bonus: Tensor) -> Tensor:
        """r + γ (min Q(s', a') + `bonus`), where the bonus is −α log π(a' | s')."""
        return batch.reward + batch.discount * (next_values.amin(0) + bonus)


class RenormalizedCritic(nn.Module):
    """Q(s, a), with the input of each layer renormalized."""

    def __init__(self, task: Task, config: CrossQ.Config) -> None:
        super().__init__()
        own = config.for_critic()
        self.inputs = Network(task, None, own, hidden=[], takes_action=True)
        sizes = [self.inputs.n_out, *own.hidden]
        plain = own.model_copy(update={"encoder": None})
        self.layers = nn.ModuleList(
            Network(Task((before,), "continuous", 1), None, plain, hidden=[after])
            for before, after in pairwise(sizes)
        )
        self.layers.append(linear(sizes[-1], 1, own, gain=1.0))
        self.norms = nn.ModuleList(BatchRenorm(size, config) for size in sizes)

    def forward(self, obs: Tensor, action: Tensor, learns: bool) -> Tensor:
        features = self.inputs(obs, action)
        for norm, layer in zip(self.norms, self.layers, strict=True):
            features = layer(norm(features, learns))
        return features.squeeze(-1)


class BatchRenorm(nn.Module):
    """Batch norm whose output is corrected toward the running statistics (Ioffe, 2017)."""

    mean: Tensor
    variance: Tensor
    rate: Tensor
    warmup_left: Tensor

    def __init__(self, size: int, config: CrossQ.Config) -> None:
        super().__init__()
        self.scale, self.shift = nn.Parameter(torch.ones(size)), nn.Parameter(torch.zeros(size))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        self.register_buffer("rate", torch.tensor(1 - config.norm_momentum), persistent=False)
        self.register_buffer("warmup_left", torch.tensor(config.norm_warmup), persistent=False)

    def forward(self, features: Tensor, learns: bool) -> Tensor:
        running_std = _std(self.variance)
        if not learns:
            return self.scale * (features - self.mean) / running_std + self.shift
        mean = features.mean(0)
        variance = (features - mean).square().mean(0)
        with torch.no_grad():
            is_warm = self.warmup_left <= 0
            stretch = torch.where(is_warm, (_std(variance) / running_std).clamp(1 / 3, 3), 1.0)
            offset = torch.where(is_warm, ((mean - self.mean) / running_std).clamp(-5, 5), 0.0)
            self.mean.lerp_(mean, self.rate)
            self.variance.lerp_(variance, self.rate)
            self.warmup_left.sub_(1)
        return self.scale * ((features - mean) / _std(variance) * stretch + offset) + self.shift


def _std(variance: Tensor) -> Tensor:
    return (variance + 1e-3).sqrt()
