from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from rltrack import Batch, option
from rltrack.nn import huber
from rltrack_builtin.agents.actor_critic import Critics
from rltrack_builtin.agents.sac import SAC


class TQC(SAC):
    """Truncated quantile critics (Kuznetsov et al., 2020)."""

    class Config(SAC.Config):
        n_critics: int = option(2, "Critics", gt=0, le=100)
        n_quantiles: int = option(25, "Quantiles per critic", gt=1, le=1000)
        dropped_quantiles: int = option(
            2, "Highest quantiles of the target left out, for each critic", ge=0, search="int(0, 5)"
        )

        @model_validator(mode="after")
        def _some_are_kept(self) -> Self:
            if self.dropped_quantiles >= self.n_quantiles:
                raise ValueError(
                    f"dropped_quantiles should be below n_quantiles ({self.n_quantiles})"
                )
            return self

    config: Config

    def new_critics(self) -> nn.Module:
        config = self.config
        return Critics(config.n_critics, self.task, config.for_critic(), config.n_quantiles)

    def value(self, obs: Tensor, action: Tensor) -> Tensor:
        return self.critics(obs, action).mean(-1).mean(0)

    def td_target(self, batch: Batch) -> Tensor:
        """For each row, the target critics' pooled quantiles without the highest, backed up."""
        config = self.config
        next_action, bonus = self.next_step(batch)
        atoms = self.target_critics(batch.next_obs, next_action).transpose(0, 1).flatten(1)
        n_kept = config.n_critics * (config.n_quantiles - config.dropped_quantiles)
        kept = atoms.sort().values[:, :n_kept]
        return batch.reward[:, None] + batch.discount[:, None] * (kept + bonus[:, None])

    def critic_loss(self, batch: Batch, values: Tensor, target: Tensor) -> Tensor:
        """The quantile Huber loss. `values` is by critic, row and quantile."""
        n = self.config.n_quantiles
        misses = target[:, None] - values[..., None]  # critic, row, quantile, atom
        levels = (torch.arange(n, device=target.device) + 0.5) / n
        losses = (levels[:, None] - (misses < 0).float()).abs() * huber(misses)
        return (batch.weight * losses.mean(-1).mean(-1)).mean()

    def td_errors(self, values: Tensor, target: Tensor) -> Tensor:
        return values.mean(-1) - target.mean(-1)
