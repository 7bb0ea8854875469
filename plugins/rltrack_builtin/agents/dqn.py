from typing import Literal

import torch
from torch import Tensor, nn

from rltrack import Agent, Batch, OffPolicyConfig, Task, Update, option
from rltrack.nn import ArchitectureConfig, Every, Network, Optimizer, Target, huber, masked, pick


class DQN(Agent):
    """Deep Q-learning (Mnih et al., 2015)."""

    actions = ("discrete",)
    default_noise = "epsilon"
    traceable = True
    uses_masks = True

    class Config(ArchitectureConfig, OffPolicyConfig):
        lr: float = option(1e-3, "Learning rate", gt=0, search="log(1e-4, 1e-2)")
        loss: Literal["huber", "squared"] = option("huber", "Loss on the TD error")
        double: bool = option(False, "Choose the next action with the online network")
        dueling: bool = option(False, "Use a dueling network")
        tau: float = option(
            0.02, "How far the target moves; 1 copies", gt=0, le=1, search="log(0.005, 0.5)"
        )
        target_update_interval: int = option(1, "Time between target network updates", gt=0)
        target_update_unit: Literal["steps", "episodes"] = option("steps", "Unit of that interval")

    config: Config
    is_always_due: Tensor

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        self.q = (
            Dueling(task, config) if config.dueling else Network(task, task.action_size, config)
        )
        self.target = Target(self.q)
        self.target_is_due = Every(config.target_update_interval)
        # The updates of a burst share one step, but a soft target has to keep up with each.
        is_each_step = (config.target_update_interval, config.target_update_unit) == (1, "steps")
        is_always_due = torch.tensor(float(is_each_step and config.tau < 1))
        self.register_buffer("is_always_due", is_always_due, persistent=False)
        self.optimizer = Optimizer(self.q.parameters(), config.lr, config, self.clock)

    def act(self, obs: Tensor, mask: Tensor | None = None) -> Tensor:
        return masked(self.q(obs), mask).argmax(-1)

    def update(self, batch: Batch) -> Update:
        config = self.config
        elapsed = self.clock.steps if config.target_update_unit == "steps" else self.clock.episodes
        self.target.follow(config.tau * self.target_is_due(elapsed).maximum(self.is_always_due))

        with torch.no_grad():
            target = self.td_target(batch)
        value = pick(self.q(batch.obs), batch.action)
        loss = self.td_loss(batch, value, target)
        self.optimizer.minimize(loss)
        return Update({"loss/td": loss, "value/q": value.mean()}, priority=(value - target).abs())

    def td_target(self, batch: Batch) -> Tensor:
        """r + γ Q⁻(s', a'), where a' is the best legal action."""
        next_values = self.target(batch.next_obs)
        scores = self.q(batch.next_obs) if self.config.double else next_values
        best = masked(scores, getattr(batch, "next_action_mask", None)).argmax(-1)
        return batch.reward + batch.discount * pick(next_values, best)

    def td_loss(self, batch: Batch, value: Tensor, target: Tensor) -> Tensor:
        """`value` is Q(s, a) of each row."""
        error = value - target
        losses = huber(error) if self.config.loss == "huber" else error.square()
        return (batch.weight * losses).mean()


class DoubleDQN(DQN):
    """Double Q-learning (van Hasselt et al., 2016): `dqn` with `double` on."""

    class Config(DQN.Config):
        double: bool = option(True, "Choose the next action with the online network")


class Dueling(nn.Module):
    """Q = V + A − mean(A), on a shared first layer (Wang et al., 2016)."""

    def __init__(self, task: Task, config: ArchitectureConfig) -> None:
        super().__init__()
        first, *rest = config.hidden
        features = Task((first,), task.action_kind, task.action_size)
        self.shared = Network(task, None, config, hidden=[first])
        heads = config.model_copy(update={"encoder": None})
        self.value = Network(features, 1, heads, hidden=rest)
        self.advantage = Network(features, task.action_size, heads, hidden=rest)

    def forward(self, obs: Tensor) -> Tensor:
        features = self.shared(obs)
        advantage = self.advantage(features)
        return self.value(features) + advantage - advantage.mean(-1, keepdim=True)
