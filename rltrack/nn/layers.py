"""Single layers, and how their weights start."""

from math import sqrt

from torch import nn

from rltrack.nn.config import Initialization, NetworkConfig


def linear(n_in: int, n_out: int, config: NetworkConfig, gain: float = sqrt(2)) -> nn.Linear:
    """An affine layer. `gain` scales orthogonal weights only."""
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
