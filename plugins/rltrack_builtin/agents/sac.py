from math import log

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from rltrack import Agent, Batch, Task, Update, option
from rltrack.nn import Gaussian, Network, Optimizer, Target
from rltrack_builtin.agents.actor_critic import ActorCriticConfig, Critics


class SAC(Agent):
    """Soft actor-critic with a learned temperature (Haarnoja et al., 2018)."""

    actions = ("continuous",)
    traceable = True

    class Config(ActorCriticConfig):
        ent_coef: float = option(1.0, "The temperature at the start", gt=0, search="log(0.05, 1)")
        learn_ent_coef: bool = option(True, "Adjust it, at `actor_lr`, toward the target entropy")
        target_entropy: float | None = option(None, "Null is minus the action's size")

    config: Config

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        self.actor = Network(task, 2 * task.action_size, config)
        self.critics = Critics(2, task, config.for_critic())
        self.target_critics = Target(self.critics)
        self.log_temperature = nn.Parameter(torch.tensor(log(config.ent_coef)))
        self.actor_optimizer = Optimizer(
            self.actor.parameters(), config.actor_lr, config, self.clock
        )
        self.critic_optimizer = Optimizer(
            self.critics.parameters(), config.critic_lr, config.for_critic(), self.clock
        )
        undecayed = config.model_copy(update={"weight_decay": 0.0})
        self.temperature_optimizer = Optimizer(
            [self.log_temperature], config.actor_lr, undecayed, self.clock
        )

    def act(self, obs: Tensor) -> Tensor:
        return self.unsquashed(obs).mode().tanh()

    def explore(self, obs: Tensor) -> dict[str, Tensor]:
        return {"action": self.unsquashed(obs).sample(self.random).tanh()}

    def update(self, batch: Batch) -> Update:
        with torch.no_grad():
            temperature = self.log_temperature.exp()
            next_action, next_log_prob = self.sample(batch.next_obs)
            next_value = self.target_critics(batch.next_obs, next_action).amin(0)
            goal = batch.reward + batch.discount * (next_value - temperature * next_log_prob)
        values = self.critics(batch.obs, batch.action)
        errors = values - goal
        critic_loss = (batch.weight * errors.square().sum(0)).mean() / 2
        self.critic_optimizer.minimize(critic_loss)

        action, log_prob = self.sample(batch.obs)
        actor_loss = (temperature * log_prob - self.critics(batch.obs, action).amin(0)).mean()
        self.actor_optimizer.minimize(actor_loss)

        entropy = -log_prob.detach().mean()
        if self.config.learn_ent_coef:
            wanted = self.config.target_entropy
            surplus = entropy - (-self.task.action_size if wanted is None else wanted)
            self.temperature_optimizer.minimize(self.log_temperature * surplus)

        self.target_critics.follow(self.config.tau)
        metrics = {
            "loss/critic": critic_loss,
            "loss/actor": actor_loss,
            "value/q": values.mean(),
            "policy/entropy": entropy,
            "policy/temperature": temperature,
        }
        return Update(metrics, priority=errors.abs().mean(0))

    def unsquashed(self, obs: Tensor) -> Gaussian:
        mean, log_std = self.actor(obs).chunk(2, -1)
        return Gaussian(mean, log_std.clamp(-20, 2))

    def sample(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """An action in (-1, 1) and its log-density (the paper's appendix C)."""
        gaussian = self.unsquashed(obs)
        u = gaussian.sample(self.random)
        log_slope = 2 * (log(2) - u - softplus(-2 * u))  # log(1 − tanh²u), without cancellation
        return u.tanh(), gaussian.log_prob(u) - log_slope.sum(-1)
