"""What A2C and PPO share: everything but the loss."""

import torch
from torch import Tensor

from rltrack import Agent, Batch, OnPolicyConfig, Task, option
from rltrack.nn import (
    Activation,
    ArchitectureConfig,
    Initialization,
    Network,
    Optimizer,
    StochasticActor,
    advantages,
)


class PolicyGradient(Agent):
    """A stochastic actor and a state-value critic that learn from the latest rollout."""

    traceable = True
    uses_masks = True
    uses_branches = True

    class Config(ArchitectureConfig, OnPolicyConfig):
        lr: float = option(7e-4, "Learning rate", gt=0, search="log(1e-4, 5e-3)")
        gae_lambda: float = option(1.0, "GAE's λ; 1 gives plain n-step returns", ge=0, le=1)
        value_coef: float = option(0.5, "Weight of the value loss", ge=0)
        ent_coef: float = option(
            0.0, "Weight of the entropy bonus", ge=0, search="uniform(0, 0.02)"
        )
        normalize_advantage: bool = option(False, "Standardize the advantages of each batch")
        log_std_init: float = option(0.0, "Log of the first deviation of continuous actions")
        activation: Activation = option("tanh", "Follows each hidden layer")
        init: Initialization = option("orthogonal", "How weights start")
        max_grad_norm: float | None = option(0.5, "Cap on the gradient's norm", gt=0)

    config: Config

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        self.actor = StochasticActor(task, config, config.log_std_init)
        self.critic = Network(task, 1, config)
        self.optimizer = Optimizer(self.parameters(), config.lr, config, self.clock)

    def act(self, obs: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.actor(obs, mask).mode()

    def explore(self, obs: Tensor, mask: Tensor | None = None) -> dict[str, Tensor]:
        policy = self.actor(obs, mask)
        action = policy.sample(self.random)
        return {"action": action, "unclipped": action, "log_prob": policy.log_prob(action)}

    def prepare(self, rollout: Batch) -> dict[str, Tensor]:
        value = self.value(rollout.obs)
        td_error = rollout.reward + rollout.discount * self.value(rollout.next_obs) - value
        decay = torch.where(rollout.episode_end, 0.0, rollout.discount * self.config.gae_lambda)
        advantage = advantages(td_error, decay)
        return {"advantage": advantage, "value_goal": value + advantage}

    def value(self, obs: Tensor) -> Tensor:
        return self.critic(obs).squeeze(-1)

    def action_of(self, batch: Batch) -> Tensor:
        """The action whose probability counts: clipping is part of the env, not of the policy."""
        return batch.action if self.task.discrete else batch.unclipped

    def advantage_of(self, batch: Batch) -> Tensor:
        if not self.config.normalize_advantage or len(batch.advantage) == 1:
            return batch.advantage
        return (batch.advantage - batch.advantage.mean()) / (batch.advantage.std() + 1e-8)
