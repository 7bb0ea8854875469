import torch
from torch import Tensor

from rltrack import Batch, option
from rltrack_builtin.agents.policy_gradient import PolicyGradient


class PPO(PolicyGradient):
    """Proximal policy optimization with the clipped objective (Schulman et al., 2017)."""

    class Config(PolicyGradient.Config):
        lr: float = option(3e-4, "Learning rate", gt=0, search="log(5e-5, 3e-3)")
        clip_range: float = option(
            0.2, "Clips the probability ratio to 1 ± this", gt=0, search="uniform(0.1, 0.3)"
        )
        clip_range_decay: bool = option(False, "Decay `clip_range` linearly to zero")
        n_steps: int = option(2048, "Steps per env copy in a rollout", gt=0)
        n_epochs: int = option(10, "Passes over each rollout", gt=0, search="int(3, 12)")
        batch_size: int | None = option(
            64,
            "Transitions in each update; null takes them all",
            gt=0,
            search="choice(32, 64, 128, 256)",
        )
        gae_lambda: float = option(0.95, "GAE's λ", ge=0, le=1, search="log1m(0.8, 0.995)")
        normalize_advantage: bool = option(True, "Standardize the advantages of each batch")

    config: Config

    def policy_loss(self, batch: Batch, log_prob: Tensor) -> Tensor:
        ratio, advantage = (log_prob - batch.log_prob).exp(), self.advantage_of(batch)
        return -torch.minimum(ratio * advantage, self.clip_ratio(ratio) * advantage).mean()

    def clip_ratio(self, ratio: Tensor) -> Tensor:
        bound: Tensor | float = self.config.clip_range
        if self.config.clip_range_decay:
            bound = bound * (1 - self.clock.progress)
        return ratio.clamp(1 - bound, 1 + bound)  # type: ignore[arg-type]

    def policy_metrics(self, batch: Batch, log_prob: Tensor) -> dict[str, Tensor]:
        log_ratio = log_prob - batch.log_prob
        ratio = log_ratio.exp()
        return {
            "policy/kl": (ratio - 1 - log_ratio).mean(),
            "policy/clip_fraction": (ratio != self.clip_ratio(ratio)).float().mean(),
        }
