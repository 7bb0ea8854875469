"""What SAC, TQC and CrossQ share: everything but their critics."""

from abc import abstractmethod
from math import log

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from rltrack import Agent, Batch, Task, Update, option
from rltrack.nn import Gaussian, Network, Optimizer, StateDependentActor, StateDependentConfig
from rltrack_builtin.agents.actor_critic import CriticsConfig


class MaxEntropy(Agent):
    """A squashed Gaussian actor that maximizes value plus entropy, at a learned temperature."""

    actions = ("continuous",)
    traceable = True

    class Config(StateDependentConfig, CriticsConfig):
        ent_coef: float = option(1.0, "The temperature at the start", gt=0, search="log(0.05, 1)")
        learn_ent_coef: bool = option(True, "Learn the temperature, at the rate `actor_lr`")
        target_entropy: float | None = option(None, "Target entropy; null is -action size")
        policy_delay: int = option(1, "Critic updates per actor update", gt=0)
        log_std_init: float = option(
            -3.0, "Initial log std of the noise, with `use_sde`", search="uniform(-4, 0)"
        )

    config: Config

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        self.update_delay = config.policy_delay if config.policy_delay > 1 else None
        self.actor = (
            StateDependentActor(task, config, config.log_std_init, config.sde_sample_freq)
            if config.use_sde
            else Network(task, 2 * task.action_size, config)
        )
        self.critics = self.new_critics()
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

    @abstractmethod
    def new_critics(self) -> nn.Module: ...

    @abstractmethod
    def update_critics(self, batch: Batch) -> Update: ...

    def value(self, obs: Tensor, action: Tensor) -> Tensor:
        """What the actor maximizes, beside its entropy."""
        return self.critics(obs, action).amin(0)

    def act(self, obs: Tensor) -> Tensor:
        return self.unsquashed(obs).mode().tanh()

    def explore(self, obs: Tensor) -> dict[str, Tensor]:
        if isinstance(self.actor, StateDependentActor):
            return {"action": self.actor.explore(obs, self.random)[0].tanh()}
        return {"action": self.unsquashed(obs).sample(self.random).tanh()}

    def update(self, batch: Batch) -> Update:
        if isinstance(self.actor, StateDependentActor) and not self.config.sde_sample_freq:
            self.actor.expire()
        update = self.update_critics(batch)
        if self.update_delay:
            return update
        return Update({**update.metrics, **self.delayed_update(batch).metrics}, update.priority)

    def delayed_update(self, batch: Batch) -> Update:
        temperature = self.log_temperature.detach().exp()
        action, log_prob = self.sample(batch.obs)
        loss = self.actor_loss(batch, action, log_prob)
        self.actor_optimizer.minimize(loss)

        entropy = -log_prob.detach().mean()
        if self.config.learn_ent_coef:
            wanted = self.config.target_entropy
            surplus = entropy - (-self.task.action_size if wanted is None else wanted)
            self.temperature_optimizer.minimize(self.log_temperature * surplus)
        return Update(
            {"loss/actor": loss, "policy/entropy": entropy, "policy/temperature": temperature}
        )

    def critic_loss(self, batch: Batch, values: Tensor, target: Tensor) -> Tensor:
        """`values` is Q(s, a), by critic and row."""
        return (batch.weight * (values - target).square().sum(0)).mean() / 2

    def actor_loss(self, batch: Batch, action: Tensor, log_prob: Tensor) -> Tensor:
        """α log π(a | s) − Q(s, a), for an `action` that the actor has drawn."""
        temperature = self.log_temperature.detach().exp()
        return (temperature * log_prob - self.value(batch.obs, action)).mean()

    def unsquashed(self, obs: Tensor) -> Gaussian:
        if isinstance(self.actor, StateDependentActor):
            return self.actor(obs)
        mean, log_std = self.actor(obs).chunk(2, -1)
        return Gaussian(mean, log_std.clamp(-20, 2))

    def sample(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """An action in (-1, 1) and its log-density (Haarnoja et al., 2018, appendix C)."""
        gaussian = self.unsquashed(obs)
        u = gaussian.sample(self.random)
        log_slope = 2 * (log(2) - u - softplus(-2 * u))  # log(1 − tanh²u), without cancellation
        return u.tanh(), gaussian.log_prob(u) - log_slope.sum(-1)

    @torch.no_grad()
    def next_step(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """An action for `next_obs`, and the bonus that its entropy adds to its value."""
        action, log_prob = self.sample(batch.next_obs)
        return action, -self.log_temperature.exp() * log_prob

    def fit_critics(self, batch: Batch, values: Tensor, target: Tensor) -> Update:
        loss = self.critic_loss(batch, values, target)
        self.critic_optimizer.minimize(loss)
        metrics = {"loss/critic": loss, "value/q": values.mean()}
        return Update(metrics, self.td_errors(values, target).abs().mean(0))

    def td_errors(self, values: Tensor, target: Tensor) -> Tensor:
        """By critic and row, for prioritized replay."""
        return values - target
