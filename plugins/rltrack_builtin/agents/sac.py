import torch
from torch import Tensor, nn

from rltrack import Batch, Task, Update
from rltrack.nn import Target
from rltrack_builtin.agents.actor_critic import ActorCriticConfig, Critics
from rltrack_builtin.agents.max_entropy import MaxEntropy


class SAC(MaxEntropy):
    """Soft actor-critic with a learned temperature (Haarnoja et al., 2018)."""

    class Config(MaxEntropy.Config, ActorCriticConfig):
        pass

    config: Config

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        self.target_critics = Target(self.critics)

    def new_critics(self) -> nn.Module:
        return Critics(2, self.task, self.config.for_critic())

    def update_critics(self, batch: Batch) -> Update:
        with torch.no_grad():
            target = self.td_target(batch)
        update = self.fit_critics(batch, self.critics(batch.obs, batch.action), target)
        self.target_critics.follow(self.config.tau)
        return update

    def td_target(self, batch: Batch) -> Tensor:
        """r + γ (min Q⁻(s', a') − α log π(a' | s'))."""
        next_action, bonus = self.next_step(batch)
        next_value = self.target_critics(batch.next_obs, next_action).amin(0)
        return batch.reward + batch.discount * (next_value + bonus)
