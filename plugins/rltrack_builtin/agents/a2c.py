from rltrack import Batch, Noise, Update, option
from rltrack_builtin.agents.policy_gradient import PolicyGradient


class A2C(PolicyGradient):
    """Advantage actor-critic, the synchronous form of A3C (Mnih et al., 2016)."""

    class Config(PolicyGradient.Config):
        n_steps: int = option(5, "Steps of each stream in a rollout", gt=0)

    @classmethod
    def accepts_noise(cls, noise: type[Noise]) -> bool:
        return "epsilon" in noise.extras or not noise.changes_actions

    def update(self, batch: Batch) -> Update:
        mask = getattr(batch, "action_mask", None)
        policy, value = self.actor(batch.obs, mask), self.value(batch.obs)
        log_prob = policy.log_prob(self.action_of(batch))
        advantage = self.advantage_of(batch)
        if "epsilon" in batch:
            # ε-greedy chose the actions, not π: weigh each by the ratio of the two probabilities.
            prob = log_prob.detach().exp()
            n_legal = self.task.action_size if mask is None else mask.float().sum(-1)
            behaviour = (1 - batch.epsilon) * prob + batch.epsilon / n_legal
            advantage = advantage * prob / behaviour

        policy_loss = -(advantage * log_prob).mean()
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
            }
        )
