"""What A2C and PPO share: everything but the policy's loss."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor

from rltrack import Agent, Batch, OnPolicyConfig, Task, Update, option
from rltrack.nn import (
    Activation,
    ArchitectureConfig,
    Initialization,
    Network,
    Optimizer,
    Recurrent,
    StateDependentActor,
    StateDependentConfig,
    StochasticActor,
    advantages,
)


class PolicyGradient(Agent):
    """A stochastic actor and a state-value critic that learn from the latest rollout."""

    traceable = True
    uses_masks = True
    uses_branches = True

    class Config(StateDependentConfig, ArchitectureConfig, OnPolicyConfig):
        lr: float = option(7e-4, "Learning rate", gt=0, search="log(1e-4, 5e-3)")
        gae_lambda: float = option(1.0, "GAE's λ; 1 gives plain n-step returns", ge=0, le=1)
        value_coef: float = option(0.5, "Weight of the value loss", ge=0)
        ent_coef: float = option(
            0.0, "Weight of the entropy bonus", ge=0, search="uniform(0, 0.02)"
        )
        normalize_advantage: bool = option(False, "Standardize the advantages of each batch")
        log_std_init: float = option(
            0.0, "Initial log std of continuous actions", search="uniform(-4, 0)"
        )
        activation: Activation = option("tanh", "Follows each hidden layer")
        init: Initialization = option("orthogonal", "Weight initialization")
        max_grad_norm: float | None = option(0.5, "Cap on the gradient's norm", gt=0)
        memory: Literal["none", "gru", "lstm"] = option("none", "Recurrent layer")
        memory_width: int = option(
            64, "Recurrent layer size", gt=0, le=2**14, search="choice(32, 64, 128)"
        )
        sequence_length: int = option(
            16,
            "Steps of backpropagation in time, up to `n_steps`",
            gt=0,
            le=1024,
            search="choice(8, 16, 32)",
        )

        def unsearched_options(self) -> set[str]:
            own = {"memory_width", "sequence_length"} if self.memory == "none" else set()
            return super().unsearched_options() | own

        def rows_in_sequence(self) -> int:
            return 1 if self.memory == "none" else min(self.sequence_length, self.n_steps)

    config: Config

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        self.recurrent = None
        if config.memory != "none":
            self.recurrent = Recurrent(task, config, config.memory, config.memory_width)
            self.memory_per_stream = self.recurrent.memory_size
            task = replace(task, obs_shape=(config.memory_width,), image_parts=(), part_shapes=())
            config = config.model_copy(update={"encoder": None})
        self.actor = _new_actor(task, config)
        self.critic = Network(task, 1, config)
        self.optimizer = Optimizer(self.parameters(), config.lr, config, self.clock)

    def act(self, obs: Tensor, mask: Tensor | None = None) -> Tensor:
        if self.recurrent:
            blank = torch.zeros(obs.shape[0], self.memory_per_stream, device=obs.device)
            return self.act_with_memory(obs, blank, mask)[0]
        return self.policy(obs, mask).mode()

    def act_with_memory(
        self, obs: Tensor, memory: Tensor, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        assert self.recurrent
        seen, memory = self.recurrent(obs, memory)
        return self.policy(seen, mask).mode(), memory

    def explore(
        self, obs: Tensor, mask: Tensor | None = None, memory: Tensor | None = None
    ) -> dict[str, Tensor]:
        extras = {}
        if self.recurrent:
            obs, extras["next_memory"] = self.recurrent(obs, memory)
        if isinstance(self.actor, StateDependentActor):
            action, policy = self.actor.explore(obs, self.random)
        else:
            policy = self.actor(obs, mask)
            action = policy.sample(self.random)
        return {
            "action": action,
            "unclipped": action,
            "log_prob": policy.log_prob(action),
            **extras,
        }

    def prepare(self, rollout: Batch) -> dict[str, Tensor]:
        if isinstance(self.actor, StateDependentActor):
            self.actor.expire()
        seen, seen_next = rollout.obs, rollout.next_obs
        if self.recurrent:
            seen = rollout.next_memory[:, : self.recurrent.width]
            seen_next, _ = self.recurrent(seen_next, rollout.next_memory)
        value = self.value(seen)
        td_error = rollout.reward + rollout.discount * self.value(seen_next) - value
        decay = torch.where(rollout.episode_end, 0.0, rollout.discount * self.config.gae_lambda)
        advantage = advantages(td_error, decay)
        return {"advantage": advantage, "value_goal": value + advantage}

    def update(self, batch: Batch) -> Update:
        log_prob, entropy, value = self.assess(batch)
        policy_loss = self.policy_loss(batch, log_prob)
        value_loss = self.value_loss(batch, value, batch.value_goal)
        loss = policy_loss + self.config.value_coef * value_loss - self.config.ent_coef * entropy
        imitation = {}
        if demos := batch.demos():
            imitation["loss/imitation"] = self.imitation_loss(demos)
            loss = loss + imitation["loss/imitation"]
        self.optimizer.minimize(loss)
        unexplained = _variance(batch.advantage) / _variance(batch.value_goal).clamp(min=1e-8)
        metrics = {
            "loss/policy": policy_loss,
            "loss/value": value_loss,
            "loss/entropy": -entropy,
            "value/v": value.mean(),
            "value/explained_variance": (1 - unexplained).clamp(min=-1),
        }
        return Update(metrics | imitation | self.policy_metrics(batch, log_prob.detach()))

    def imitation_loss(self, demos: Batch) -> Tensor:
        seen = self.seen(demos)
        policy = self.policy(seen, getattr(demos, "action_mask", None))
        loss = -(demos.weight * policy.log_prob(demos.action)).mean()
        if "value_goal" in demos:  # or the first advantages would be noise
            loss = (
                loss
                + self.config.value_coef * (demos.value_goal - self.value(seen)).square().mean()
            )
        return loss

    @abstractmethod
    def policy_loss(self, batch: Batch, log_prob: Tensor) -> Tensor:
        """`log_prob` is log π(a | s) of each row, under the policy as it is now."""

    def value_loss(self, batch: Batch, value: Tensor, target: Tensor) -> Tensor:
        """`value` is V(s) of each row, and `target` its λ-return."""
        return (target - value).square().mean()

    def policy_metrics(self, batch: Batch, log_prob: Tensor) -> dict[str, Tensor]:
        return {}

    def policy(self, seen: Tensor, mask: Tensor | None) -> Any:
        """`seen` is observations, or with memory their features."""
        return self.actor(seen) if mask is None else self.actor(seen, mask)

    def value(self, seen: Tensor) -> Tensor:
        return self.critic(seen).squeeze(-1)

    def seen(self, batch: Batch) -> Tensor:
        if not self.recurrent:
            return batch.obs
        length = self.config.rows_in_sequence()
        return self.recurrent.unroll(batch.obs, batch.memory, batch.episode_end, length)

    def assess(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The log-probability of each row's action, the mean entropy, and each row's value."""
        seen = self.seen(batch)
        policy, value = self.policy(seen, getattr(batch, "action_mask", None)), self.value(seen)
        # Clipping is part of the env, not of the policy.
        action = batch.action if self.task.discrete else batch.unclipped
        return policy.log_prob(action), policy.entropy().mean(), value

    def advantage_of(self, batch: Batch) -> Tensor:
        if not self.config.normalize_advantage or len(batch.advantage) == 1:
            return batch.advantage
        return (batch.advantage - batch.advantage.mean()) / (batch.advantage.std() + 1e-8)


def _new_actor(task: Task, config: PolicyGradient.Config) -> StochasticActor | StateDependentActor:
    if not config.use_sde:
        return StochasticActor(task, config, config.log_std_init)
    return StateDependentActor(
        task,
        config,
        config.log_std_init,
        config.sde_sample_freq,
        output_gain=0.01,
        spread_shapes_features=False,
    )


def _variance(values: Tensor) -> Tensor:
    return (values - values.mean()).square().mean()
