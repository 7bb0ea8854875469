"""Single layers, and how their weights start."""

from math import sqrt

import torch
from torch import Tensor, nn

from rltrack.core.agent import random_of_update
from rltrack.nn.config import Initialization, NetworkConfig


def linear(n_in: int, n_out: int, config: NetworkConfig, gain: float = sqrt(2)) -> nn.Linear:
    """Return a `torch.nn.Linear` that is initialized as the config says.

    Args:
        n_in: The number of inputs.
        n_out: The number of outputs.
        config: A `NetworkConfig`.
        gain: The gain of orthogonal initialization.

    Example:
        layer = nn.linear(64, 2, nn.NetworkConfig(init="orthogonal"), gain=0.01)
    """
    layer = nn.Linear(n_in, n_out)
    initialize(layer, config.init, config.init_scale, gain)
    return layer


def initialize(
    layer: nn.Linear | nn.Conv2d, init: Initialization, scale: float, gain: float = sqrt(2)
) -> None:
    match init:
        case "torch":
            return
        case "xavier_uniform":
            nn.init.xavier_uniform_(layer.weight)
        case "xavier_normal":
            nn.init.xavier_normal_(layer.weight)
        case "orthogonal":
            nn.init.orthogonal_(layer.weight, gain)
        case "uniform":
            nn.init.uniform_(layer.weight, -scale, scale)
        case "normal":
            nn.init.normal_(layer.weight, std=scale)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)


class Dropout(nn.Module):
    """Dropout that can be compiled. It is active only during an agent's update.

    Args:
        rate: The share of features to drop, from 0 to below 1.

    Example:
        layers = torch.nn.Sequential(torch.nn.Linear(4, 64), nn.Dropout(0.1), torch.nn.ReLU())
    """

    rate: Tensor

    def __init__(self, rate: float) -> None:
        super().__init__()
        if not 0 <= rate < 1:
            raise ValueError(f"A dropout rate should be at least 0 and below 1, not {rate}.")
        # A tensor, so that runs which differ only in it share a graph.
        self.register_buffer("rate", torch.tensor(float(rate)), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        if (random := random_of_update.get()) is None:
            return features
        is_kept = random.uniform(*features.shape) >= self.rate
        return features * is_kept / (1 - self.rate)
