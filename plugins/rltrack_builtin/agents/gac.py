from math import ceil, log
from typing import Literal

import torch
from torch import Tensor

from rltrack import Agent, Batch, Task, Update, option
from rltrack.nn import Activation, Network, Optimizer, Sizes, Target, huber
from rltrack_builtin.agents.actor_critic import ActorCriticConfig, Critics
from rltrack_builtin.agents.quantile_actors import AutoregressiveActor, PlainActor


class GAC(Agent):
    """Generative actor-critic (Tessler, Tennenholtz and Mannor, 2019)."""

    actions = ("continuous",)
    default_noise = "normal"
    traceable = True

    class Config(ActorCriticConfig):
        autoregressive: bool = option(True, "Condition each action dimension on the one before")
        target_policy: Literal["exponential", "linear", "boltzmann", "uniform"] = option(
            "exponential", "How the actor weighs the actions that beat the state's value"
        )
        target_policy_q: Literal["min", "max", "mean", "none"] = option(
            "min", "How the two critics are combined; `none` takes the first"
        )
        temp: float = option(1.0, "Temperature of the `boltzmann` weights", gt=0)
        actor_samples: int = option(16, "Actions drawn for each state", gt=0)
        q_normalization: float = option(0.01, "Jitter on the actions that the critics fit", ge=0)
        huber_threshold: float = option(
            1.0, "At 1 the actor fits expectiles; near 0, quantiles", gt=0, search="log(0.01, 1)"
        )
        hidden: Sizes = option(
            (400, 300), "The critics' hidden layers; the first is the actor's width", min_length=1
        )
        activation: Activation = option("leaky_relu", "Follows each hidden layer of the critics")
        actor_lr: float = option(1e-4, "The actor's learning rate", gt=0, search="log(5e-5, 3e-3)")
        tau: float = option(0.01, "How far the targets move", gt=0, le=1, search="log(0.002, 0.05)")
        max_grad_norm: float | None = option(1.0, "Cap on the gradient's norm", gt=0)
        critic_max_grad_norm: float | None = option(5.0, "The critics' own `max_grad_norm`", gt=0)

    config: Config

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        critic = config.for_critic()
        self.actor = (AutoregressiveActor if config.autoregressive else PlainActor)(task, config)
        self.critics, self.value = Critics(2, task, critic), Network(task, 1, critic)
        self.target_actor = Target(self.actor)
        self.target_critics, self.target_value = Target(self.critics), Target(self.value)
        self.actor_optimizer, self.critic_optimizer, self.value_optimizer = (
            Optimizer(self.actor.parameters(), config.actor_lr, config, self.clock),
            Optimizer(self.critics.parameters(), config.critic_lr, critic, self.clock),
            Optimizer(self.value.parameters(), config.critic_lr, critic, self.clock),
        )

    def act(self, obs: Tensor) -> Tensor:
        # The median may lie between two modes, so take the best of evenly spaced quantiles.
        k = self.config.actor_samples
        levels = (torch.arange(k, device=obs.device) + 0.5) / k
        # len(obs), unlike its shape, would fix the batch size of an exported policy.
        shape = (k, obs.shape[0], self.task.action_size)
        actions = self.actor(obs, levels.view(k, 1, 1).expand(shape))
        best = self.combine(self.critics(obs, actions)).argmax(0)
        return actions.gather(0, best.view(1, -1, 1).expand(1, *shape[1:])).squeeze(0)

    def explore(self, obs: Tensor) -> dict[str, Tensor]:
        return {"action": self.actor(obs, self.quantiles(1, obs)).squeeze(0)}

    def update(self, batch: Batch) -> Update:
        config, obs, k = self.config, batch.obs, self.config.actor_samples

        with torch.no_grad():
            proposals = self.target_actor(obs, self.quantiles(k, obs))
            value_target = self.value_target(batch, proposals)
        value_loss = self.value_loss(batch, self.value(obs).squeeze(-1), value_target)
        self.value_optimizer.minimize(value_loss)

        jitter = config.q_normalization * (2 * self.random.uniform(*batch.action.shape) - 1)
        with torch.no_grad():
            target = self.td_target(batch)
        values = self.critics(obs, (batch.action + jitter).clamp(-1, 1))
        critic_loss = self.critic_loss(batch, values, target)
        self.critic_optimizer.minimize(critic_loss)

        with torch.no_grad():
            nearby = (proposals + 0.01 * self.random.normal(*proposals.shape)).clamp(-1, 1)
            candidates = torch.cat([nearby, 2 * self.random.uniform(*proposals.shape) - 1])
            candidate_values = self.combine(self.target_critics(obs, candidates))
            advantage = candidate_values - self.target_value(obs).squeeze(-1)
        actor_loss = self.actor_loss(batch, candidates, advantage)
        self.actor_optimizer.minimize(actor_loss)

        for network in (self.target_actor, self.target_critics, self.target_value):
            network.follow(config.tau)
        metrics = {
            "loss/value": value_loss,
            "loss/critic": critic_loss,
            "loss/actor": actor_loss,
            "value/q": values.mean(),
        }
        return Update(metrics, priority=(values - target).abs().mean(0))

    def value_target(self, batch: Batch, proposals: Tensor) -> Tensor:
        """The mean Q⁻ of the best 70% of the actions that the target actor proposes."""
        n_best = ceil(7 * self.config.actor_samples / 10)
        best_values = self.target_critics(batch.obs, proposals).topk(n_best, dim=1).values
        return self.combine(best_values.mean(1))

    def value_loss(self, batch: Batch, value: Tensor, target: Tensor) -> Tensor:
        """`value` is V(s) of each row."""
        return (batch.weight * (value - target).square()).mean()

    def td_target(self, batch: Batch) -> Tensor:
        """r + γ V⁻(s')."""
        return batch.reward + batch.discount * self.target_value(batch.next_obs).squeeze(-1)

    def critic_loss(self, batch: Batch, values: Tensor, target: Tensor) -> Tensor:
        """`values` is Q(s, a), by critic and row."""
        return (batch.weight * (values - target).square().sum(0)).mean()

    def actor_loss(self, batch: Batch, candidates: Tensor, advantage: Tensor) -> Tensor:
        """Quantile regression toward the candidate actions (first axis) that have an advantage."""
        u = self.quantiles(len(candidates), batch.obs)
        miss = candidates - self.actor(batch.obs, u, candidates)
        quantile_loss = (u - (miss < 0).float()).abs() * huber(miss, self.config.huber_threshold)
        n_kept = (advantage > 0).sum().clamp(min=1)
        return (self.weigh(advantage) * quantile_loss.mean(-1)).sum() / n_kept

    def quantiles(self, count: int, obs: Tensor) -> Tensor:
        """`count` draws of u for each state: one number an action dimension, or one for all."""
        size = self.task.action_size if self.config.autoregressive else 1
        return self.random.uniform(count, len(obs), size)

    def combine(self, values: Tensor) -> Tensor:
        """One estimate from the two critics', which lie along the first axis."""
        match self.config.target_policy_q:
            case "min":
                return values.amin(0)
            case "max":
                return values.amax(0)
            case "mean":
                return values.mean(0)
            case "none":
                return values[0]

    def weigh(self, advantage: Tensor) -> Tensor:
        """The weight of each candidate (first axis) of each state; zero without an advantage."""
        kept = advantage > 0
        match self.config.target_policy:
            case "uniform":
                return kept.float()
            case "exponential":
                return kept * advantage.clamp(max=log(20)).exp()
            case "linear":
                score = kept * advantage
            case "boltzmann":
                score = kept * ((advantage - advantage.amax(0)) / self.config.temp).exp()
        return kept.sum(0) * score / score.sum(0).clamp(min=1e-30)
