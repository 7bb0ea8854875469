import torch
from torch import Tensor

from rltrack import Agent, Batch, OffPolicyConfig, Task, Update, option
from rltrack.nn import ArchitectureConfig, Network, Optimizer, Target, huber, masked, pick


class QRDQN(Agent):
    """Learns quantiles of the return, not only its mean (Dabney et al., 2018)."""

    actions = ("discrete",)
    default_noise = "epsilon"
    traceable = True
    uses_masks = True

    class Config(ArchitectureConfig, OffPolicyConfig):
        lr: float = option(1e-3, "Learning rate", gt=0, search="log(1e-4, 1e-2)")
        n_quantiles: int = option(16, "Quantiles of each action's return", gt=0)
        kappa: float = option(1.0, "Where the loss turns from squared to linear", gt=0)
        tau: float = option(0.02, "How far the target moves", gt=0, le=1, search="log(0.005, 0.2)")

    config: Config
    levels: Tensor

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        n = config.n_quantiles
        self.quantiles = torch.nn.Sequential(
            Network(task, n * task.action_size, config),
            torch.nn.Unflatten(-1, (n, task.action_size)),
        )
        self.target = Target(self.quantiles)
        self.optimizer = Optimizer(self.quantiles.parameters(), config.lr, config, self.clock)
        self.register_buffer("levels", (torch.arange(n) + 0.5) / n, persistent=False)

    def act(self, obs: Tensor, mask: Tensor | None = None) -> Tensor:
        return masked(self.quantiles(obs).mean(1), mask).argmax(-1)

    def update(self, batch: Batch) -> Update:
        with torch.no_grad():
            following = self.target(batch.next_obs)
            legal = getattr(batch, "next_action_mask", None)
            best = masked(following.mean(1), legal).argmax(-1, keepdim=True)
            goals = batch.reward[:, None] + batch.discount[:, None] * pick(following, best)
        quantiles = pick(self.quantiles(batch.obs), batch.action[:, None])

        errors = goals[:, None, :] - quantiles[:, :, None]  # row, quantile, goal
        asymmetry = (self.levels[:, None] - (errors < 0).float()).abs()
        kappa = self.config.kappa
        losses = (asymmetry * huber(errors, kappa) / kappa).mean(2).sum(1)
        loss = (batch.weight * losses).mean()
        self.optimizer.minimize(loss)
        self.target.follow(self.config.tau)
        return Update({"loss/quantile": loss, "value/q": quantiles.mean()}, priority=losses)
