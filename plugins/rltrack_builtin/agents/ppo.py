import torch

from rltrack import Batch, Update, option
from rltrack_builtin.agents.policy_gradient import PolicyGradient


class PPO(PolicyGradient):
    """Proximal policy optimization with the clipped objective (Schulman et al., 2017)."""

    class Config(PolicyGradient.Config):
        lr: float = option(3e-4, "Learning rate", gt=0, search="log(5e-5, 3e-3)")
        clip_range: float = option(
            0.2, "How far the probability ratio may leave 1", gt=0, search="uniform(0.1, 0.3)"
        )
        n_steps: int = option(2048, "Steps of each stream in a rollout", gt=0)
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

    def update(self, batch: Batch) -> Update:
        mask = getattr(batch, "action_mask", None)
        policy, value = self.actor(batch.obs, mask), self.value(batch.obs)
        log_ratio = policy.log_prob(self.action_of(batch)) - batch.log_prob
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - self.config.clip_range, 1 + self.config.clip_range)
        advantage = self.advantage_of(batch)

        policy_loss = -torch.minimum(ratio * advantage, clipped * advantage).mean()
        value_loss = (batch.value_goal - value).square().mean()
        entropy = policy.entropy().mean()
        self.optimizer.minimize(
            policy_loss + self.config.value_coef * value_loss - self.config.ent_coef * entropy
        )
        return Update(
            {
                "loss/policy": policy_loss,
                "loss/value": value_loss,
                "loss/entropy": -entropy,
                "value/v": value.mean(),
                "policy/kl": (ratio - 1 - log_ratio).mean(),
            }
        )
