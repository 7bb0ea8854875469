from torch import Tensor

from rltrack import Batch, Noise, option
from rltrack_builtin.agents.policy_gradient import PolicyGradient


class A2C(PolicyGradient):
    """Advantage actor-critic, the synchronous form of A3C (Mnih et al., 2016)."""

    class Config(PolicyGradient.Config):
        n_steps: int = option(5, "Steps per env copy in a rollout", gt=0)

    @classmethod
    def accepts_noise(cls, noise: type[Noise]) -> bool:
        return "epsilon" in noise.extras or not noise.changes_actions

    def policy_loss(self, batch: Batch, log_prob: Tensor) -> Tensor:
        advantage = self.advantage_of(batch)
        if "epsilon" in batch:
            # ε-greedy chose the actions, not π: weigh each by the ratio of the two probabilities.
            prob, mask = log_prob.detach().exp(), getattr(batch, "action_mask", None)
            n_legal = self.task.action_size if mask is None else mask.float().sum(-1)
            behaviour = (1 - batch.epsilon) * prob + batch.epsilon / n_legal
            advantage = advantage * prob / behaviour
        return -(advantage * log_prob).mean()
