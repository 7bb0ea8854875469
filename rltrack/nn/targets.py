"""Target networks, and schedules that need no branch."""

from copy import deepcopy

import torch
from torch import Tensor, nn


class Target(nn.Module):
    """A copy of a network that takes no gradient. Its parameters follow slowly; buffers do not."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = deepcopy(network).requires_grad_(False)
        self.sources = list(network.parameters())

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.network(*inputs)

    @torch.no_grad()
    def follow(self, tau: Tensor | float) -> None:
        """θ̄ ← (1 − τ)θ̄ + τθ. A τ of 1 copies, and 0 leaves it as it is."""
        for own, source in zip(self.network.parameters(), self.sources, strict=True):
            own.lerp_(source, tau)


class Every(nn.Module):
    """Called with a rising count, gives 1.0 if a multiple of `period` was passed, else 0.0."""

    period: Tensor
    passed: Tensor

    def __init__(self, period: int) -> None:
        super().__init__()
        self.register_buffer("period", torch.tensor(period), persistent=False)
        self.register_buffer("passed", torch.tensor(0), persistent=False)

    def forward(self, count: Tensor) -> Tensor:
        passed = count // self.period
        is_due = passed > self.passed
        self.passed.copy_(passed)
        return is_due.float()
