"""Target networks, and schedules that need no branch."""

from copy import deepcopy

import torch
from torch import Tensor, nn


class Target(nn.Module):
    """A target network: a copy that gets no gradients. Call it like the original.

    Args:
        network: The module to copy. Its parameters are followed, but not its buffers.

    Example:
        network = torch.nn.Linear(4, 2)
        target = nn.Target(network)
        target.follow(0.005)
        assert not target(torch.zeros(1, 4)).requires_grad
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = deepcopy(network).requires_grad_(False)
        self.sources = list(network.parameters())

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.network(*inputs)

    @torch.no_grad()
    def follow(self, tau: Tensor | float) -> None:
        """Move the copy toward the original: θ̄ ← (1 − τ)θ̄ + τθ.

        Args:
            tau: How far to move. 1 copies the original, and 0 changes nothing.
        """
        for own, source in zip(self.network.parameters(), self.sources, strict=True):
            own.lerp_(source, tau)


class Every(nn.Module):
    """A periodic schedule without an `if`, so that it can be compiled.

    Args:
        period: How often it is due.

    Example:
        is_due = nn.Every(100)
        assert [is_due(torch.tensor(step)).item() for step in (99, 101, 102)] == [0, 1, 0]
    """

    period: Tensor
    passed: Tensor

    def __init__(self, period: int) -> None:
        super().__init__()
        self.register_buffer("period", torch.tensor(period), persistent=False)
        self.register_buffer("passed", torch.tensor(0), persistent=False)

    def forward(self, count: Tensor) -> Tensor:
        """Return 1.0 if a multiple of the period was reached since the last call, and else 0.0.

        Args:
            count: A count that rises, such as `clock.steps`.
        """
        passed = count // self.period
        is_due = passed > self.passed
        self.passed.copy_(passed)
        return is_due.float()
