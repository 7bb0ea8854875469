"""torch.optim's update rules, with all their state in tensors so that they can be traced."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from rltrack.core.agent import Clock
from rltrack.nn.config import NetworkConfig


class Optimizer(nn.Module):
    """Adam, AdamW, SGD, Adagrad or RMSprop, in a form that can be compiled.

    Args:
        parameters: The weights to train.
        lr: The learning rate.
        config: A `NetworkConfig`, which chooses the algorithm and its constants.
        clock: The agent's `clock`, for `lr_decay`.

    Example:
        def __init__(self, config, task):
            super().__init__(config, task)
            self.q = nn.Network(task, task.action_size, config)
            self.optimizer = nn.Optimizer(self.q.parameters(), config.lr, config, self.clock)

        def update(self, batch):
            self.optimizer.minimize(self.loss(batch))
            return rltrack.Update()
    """

    constants: Tensor
    corrections: Tensor
    mean: Tensor
    square: Tensor
    latest: Tensor | None = None

    def __init__(
        self, parameters: Iterable[nn.Parameter], lr: float, config: NetworkConfig, clock: Clock
    ) -> None:
        super().__init__()
        self.rule = config.optimizer
        self.clips = config.max_grad_norm is not None
        self.clock = clock if config.lr_decay else None
        self.weights = list(parameters)
        rates = config.betas if self.rule in ("adam", "adamw") else (config.momentum, config.alpha)
        size = sum(weight.numel() for weight in self.weights)
        # Constants are a tensor too, so that runs which differ only in them share a graph.
        constants = [lr, *rates, config.eps, config.weight_decay, config.max_grad_norm or 0.0]
        self.register_buffer("constants", torch.tensor(constants), persistent=False)
        self.register_buffer("corrections", torch.zeros(2), persistent=False)
        self.register_buffer("mean", torch.zeros(size), persistent=False)
        self.register_buffer("square", torch.zeros(size), persistent=False)

    def minimize(self, loss: Tensor) -> None:
        """Compute the gradients and take one step. There is no need for `backward` or `zero_grad`.

        Args:
            loss: A scalar.
        """
        gradients = torch.autograd.grad(loss, self.weights, materialize_grads=True)
        with torch.no_grad():
            lr, mean_rate, square_rate, eps, weight_decay, max_norm = self.constants.unbind()
            if self.clock is not None:
                lr = lr * (1 - self.clock.progress)
            gradient = _flatten(gradients)
            if self.latest is not None:
                self.latest.copy_(gradient)
            if self.clips:
                gradient = gradient * (max_norm / (gradient.norm() + 1e-6)).clamp(max=1)
            decay = weight_decay * _flatten(self.weights)
            if self.rule == "adamw":
                step = self._direction(gradient, mean_rate, square_rate, eps) + decay
            else:
                step = self._direction(gradient + decay, mean_rate, square_rate, eps)
            for weight, part in self._by_weight(lr * step):
                weight.sub_(part)

    def keep_gradients(self) -> None:
        """Have `minimize` keep its gradients. Call it before a graph is made, as in `on_start`."""
        self.latest = torch.full_like(self.mean, torch.nan)

    def gradients(self) -> dict[nn.Parameter, Tensor]:
        """Each parameter's gradient at the latest step, before clipping, if one has been kept."""
        if self.latest is None or self.latest.isnan().all():
            return {}
        return dict(self._by_weight(self.latest))

    def _by_weight(self, flat: Tensor) -> list[tuple[nn.Parameter, Tensor]]:
        parts = flat.split([weight.numel() for weight in self.weights])
        return [(w, part.view_as(w)) for w, part in zip(self.weights, parts, strict=True)]

    def _direction(
        self, gradient: Tensor, mean_rate: Tensor, square_rate: Tensor, eps: Tensor
    ) -> Tensor:
        match self.rule:
            case "sgd":
                return self.mean.mul_(mean_rate).add_(gradient)
            case "adagrad":
                return gradient / (self.square.add_(gradient.square()).sqrt() + eps)
            case "rmsprop":
                self.square.lerp_(gradient.square(), 1 - square_rate)
                return self.mean.mul_(mean_rate).add_(gradient / (self.square.sqrt() + eps))
            case "adam" | "adamw":
                # 1 − βᵗ is the running mean of ones; as a power it would be redone for each weight.
                self.corrections.add_((1 - self.constants[1:3]) * (1 - self.corrections))
                mean = self.mean.lerp_(gradient, 1 - mean_rate)
                square = self.square.lerp_(gradient.square(), 1 - square_rate)
                return mean / self.corrections[0] / ((square / self.corrections[1]).sqrt() + eps)


def _flatten(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])
