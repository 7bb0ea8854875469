import torch
from torch import Tensor

from rltrack import Agent, Batch, Noise, OnPolicyConfig, Task, Update, option
from rltrack.nn import ArchitectureConfig, Network, Optimizer, advantages, masked, pick


class PQN(Agent):
    """Q(λ) from rollouts, with no replay and no target network (Gallici et al., 2025)."""

    actions = ("discrete",)
    default_noise = "epsilon"
    traceable = True
    uses_masks = True

    class Config(ArchitectureConfig, OnPolicyConfig):
        lr: float = option(5e-4, "Learning rate", gt=0, search="log(1e-4, 3e-3)")
        q_lambda: float = option(
            0.65, "λ of the returns; 0 is one-step", ge=0, le=1, search="uniform(0.5, 0.95)"
        )
        n_epochs: int = option(4, "Passes over each rollout", gt=0, search="int(2, 8)")
        batch_size: int | None = option(64, "Transitions in each update; null takes them all", gt=0)
        layer_norm: bool = option(True, "Normalize each hidden layer before its activation")
        max_grad_norm: float | None = option(10.0, "Cap on the gradient's norm", gt=0)

    config: Config

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        self.q = Network(task, task.action_size, config)
        self.optimizer = Optimizer(self.q.parameters(), config.lr, config, self.clock)

    @classmethod
    def accepts_noise(cls, noise: type[Noise]) -> bool:
        return True

    def act(self, obs: Tensor, mask: Tensor | None = None) -> Tensor:
        return masked(self.q(obs), mask).argmax(-1)

    def prepare(self, rollout: Batch) -> dict[str, Tensor]:
        return {"goal": self.td_target(rollout)}

    def update(self, batch: Batch) -> Update:
        value = pick(self.q(batch.obs), batch.action)
        loss = self.td_loss(batch, value, batch.goal)
        self.optimizer.minimize(loss)
        return Update({"loss/td": loss, "value/q": value.mean()})

    def td_target(self, rollout: Batch) -> Tensor:
        """The λ-return of each row of a whole rollout."""
        best = masked(self.q(rollout.next_obs), getattr(rollout, "next_action_mask", None)).amax(-1)
        decay = torch.where(rollout.episode_end, 0.0, rollout.discount * self.config.q_lambda)
        return advantages(rollout.reward + (rollout.discount - decay) * best, decay)

    def td_loss(self, batch: Batch, value: Tensor, target: Tensor) -> Tensor:
        """`value` is Q(s, a) of each row."""
        return (value - target).square().mean()
