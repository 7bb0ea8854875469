import numpy as np
import torch
from torch import Tensor, nn

from rltrack import Arrays, Callback, Options, Run, Task, option, saves

_CLIP = 5.0
_SMALLEST_MAP = 6
_CHANNELS = 16


@saves("count", "mean", "variance")
class _Moments:
    """The mean and variance of all rows so far."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.count = 0
        self.mean, self.variance = torch.zeros(shape), torch.zeros(shape)

    def add(self, rows: Tensor) -> None:
        self.count += len(rows)
        share, shift = len(rows) / self.count, rows.mean(0) - self.mean
        self.mean += share * shift
        self.variance.lerp_(rows.var(0, correction=0) + (1 - share) * shift.square(), share)


@saves("target", "predictor", "optimizer", "observations", "errors", "pending", "bonuses")
class RND(Callback):
    """Adds a reward for new observations, by random network distillation (Burda et al., 2019).

    A predictor learns to match a fixed random network on what the agent has seen, so its error is
    high on what is new. Both stay on the CPU and outside the agent, whose engine need not know.
    """

    class Config(Options):
        coef: float = option(0.1, "The bonus for a typical error", ge=0, search="log(0.01, 1)")
        lr: float = option(1e-3, "The predictor's learning rate", gt=0, search="log(1e-4, 1e-2)")
        batch_size: int = option(64, "New transitions in each update of the predictor", gt=1)
        hidden: int = option(64, "Width of both networks", gt=0, le=2**16)
        features: int = option(32, "Outputs of both networks", gt=0, le=2**16)

    config: Config

    def __init__(self, config: Config, task: Task, rng: np.random.Generator) -> None:
        super().__init__(config, task, rng)
        self.target = self._network().requires_grad_(False)
        self.predictor = self._network()
        self.optimizer = torch.optim.Adam(self.predictor.parameters(), config.lr)
        self.observations, self.errors = _Moments(task.obs_shape), _Moments(())
        self.pending: list[Tensor] = []
        self.bonuses: list[float] = []

    def transitions(self, rows: Arrays) -> Arrays:
        obs = torch.tensor(rows["next_obs"], dtype=torch.float32)
        if self.errors.count:  # before that, nothing says what is typical
            with torch.no_grad():
                typical = (self.errors.variance + self.errors.mean.square()).sqrt()
                bonus = self.config.coef * self._error(obs) / (typical + 1e-12)
            rows["reward"] += bonus.numpy()
            self.bonuses += bonus.tolist()
        self.pending += obs.unbind()
        if len(self.pending) >= self.config.batch_size:
            self._learn(torch.stack(self.pending))
            self.pending = []
        return rows

    def on_interval(self, run: Run) -> None:
        if self.bonuses:
            run.log({"rnd/bonus": float(np.mean(self.bonuses)), "rnd/bonus_max": max(self.bonuses)})
            self.bonuses = []

    def _learn(self, obs: Tensor) -> None:
        self.observations.add(obs)
        error = self._error(obs)
        self.errors.add(error.detach())
        self.optimizer.zero_grad()
        error.mean().backward()
        self.optimizer.step()

    def _error(self, obs: Tensor) -> Tensor:
        seen = self.observations
        inputs = ((obs - seen.mean) / (seen.variance + 1e-8).sqrt()).clamp(-_CLIP, _CLIP)
        error: Tensor = self.predictor(inputs) - self.target(inputs)
        return error.square().mean(-1)

    def _network(self) -> nn.Sequential:
        layers: list[nn.Module] = []
        size, hidden = self.task.obs_size, self.config.hidden
        if self.task.obs_is_image:
            channels, height, width = self.task.obs_shape
            while max(height, width) > _SMALLEST_MAP:
                layers += [nn.Conv2d(channels, _CHANNELS, 3, stride=2, padding=1), nn.LeakyReLU()]
                channels, height, width = _CHANNELS, (height + 1) // 2, (width + 1) // 2
            size = channels * height * width
        layers += [nn.Flatten(), nn.Linear(size, hidden), nn.LeakyReLU()]
        network = nn.Sequential(*layers, nn.Linear(hidden, self.config.features))
        for layer in network:
            if isinstance(layer, nn.Linear | nn.Conv2d):  # or depth would fade the input away
                nn.init.kaiming_normal_(layer.weight)
        return network
