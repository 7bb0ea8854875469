"""Multilayer perceptrons, built as a NetworkConfig says."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import sqrt

import torch
from torch import Tensor, nn

from rltrack.nn.config import Activation, NetworkConfig
from rltrack.plugin.task import Task

_ACTIVATIONS: dict[Activation, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}


def linear(n_in: int, n_out: int, config: NetworkConfig, gain: float = sqrt(2)) -> nn.Linear:
    """An affine layer. `gain` scales orthogonal weights only."""
    layer = nn.Linear(n_in, n_out)
    match config.init:
        case "torch":
            return layer
        case "xavier_uniform":
            nn.init.xavier_uniform_(layer.weight)
        case "xavier_normal":
            nn.init.xavier_normal_(layer.weight)
        case "orthogonal":
            nn.init.orthogonal_(layer.weight, gain)
        case "uniform":
            nn.init.uniform_(layer.weight, -config.init_scale, config.init_scale)
        case "normal":
            nn.init.normal_(layer.weight, std=config.init_scale)
    nn.init.zeros_(layer.bias)
    return layer


class Network(nn.Module):
    """Maps observations, and actions too if it `takes_action`, to `n_out` numbers.

    With `n_out=None` there is no output layer: it gives the last hidden layer's features.
    """

    def __init__(
        self,
        task: Task,
        n_out: int | None,
        config: NetworkConfig,
        *,
        hidden: Sequence[int] | None = None,
        takes_action: bool = False,
        output_gain: float = 1.0,
    ) -> None:
        super().__init__()
        n_in = task.obs_size + (task.action_size if takes_action else 0)
        sizes = [n_in, *(config.hidden if hidden is None else hidden)]
        self.layers = nn.Sequential()
        for before, after in pairwise(sizes):
            self.layers.append(linear(before, after, config))
            self.layers.append(_ACTIVATIONS[config.activation]())
        if n_out is not None:
            self.layers.append(linear(sizes[-1], n_out, config, output_gain))

    def forward(self, obs: Tensor, action: Tensor | None = None) -> Tensor:
        """`action` may have leading axes that `obs` lacks: several actions for each state."""
        if action is None:
            return self.layers(obs)
        return self.layers(torch.cat([obs.expand(*action.shape[:-1], -1), action], -1))
