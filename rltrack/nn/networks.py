"""Multilayer perceptrons, behind convolutions where they see images."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import prod, sqrt

import torch
from torch import Tensor, nn

from rltrack.nn.config import Activation, NetworkConfig
from rltrack.plugin.images import channels_first, channels_first_shape
from rltrack.plugin.task import Task

_ACTIVATIONS: dict[Activation, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}

# Each convolution's filters, kernel size and stride.
_LARGE_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al., 2015
_SMALL_CONVOLUTIONS = ((16, 3, 1), (32, 3, 2))
_SMALLEST_LARGE_SIDE = 36  # of which the large ones leave one pixel


def linear(n_in: int, n_out: int, config: NetworkConfig, gain: float = sqrt(2)) -> nn.Linear:
    """An affine layer. `gain` scales orthogonal weights only."""
    layer = nn.Linear(n_in, n_out)
    _initialize(layer, config, gain)
    return layer


def _initialize(layer: nn.Linear | nn.Conv2d, config: NetworkConfig, gain: float) -> None:
    match config.init:
        case "torch":
            return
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
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)


class Convolutions(nn.Module):
    """Maps images of bytes to `n_out` features."""

    def __init__(self, shape: Sequence[int], config: NetworkConfig) -> None:
        super().__init__()
        channels, *sides = shape
        is_large = min(sides) >= _SMALLEST_LARGE_SIDE
        self.layers = nn.Sequential()
        for filters, kernel, stride in _LARGE_CONVOLUTIONS if is_large else _SMALL_CONVOLUTIONS:
            layer = nn.Conv2d(channels, filters, kernel, stride, padding=0 if is_large else 1)
            _initialize(layer, config, sqrt(2))
            self.layers.extend([layer, nn.ReLU()])
            channels = filters
        with torch.no_grad():
            self.n_out = self(torch.zeros(1, *shape)).numel()

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images.float() / 255).flatten(1)


class ConvolvedParts(nn.Module):
    """Replaces the images that lie in a vector by their features, to give `n_out` numbers."""

    def __init__(self, task: Task, config: NetworkConfig) -> None:
        super().__init__()
        self.parts = task.image_parts
        each = [Convolutions(channels_first_shape(shape), config) for _, shape in self.parts]
        self.each = nn.ModuleList(each)
        n_pixels = sum(prod(shape) for _, shape in self.parts)
        self.n_out = task.obs_size - n_pixels + sum(one.n_out for one in each)

    def forward(self, obs: Tensor) -> Tensor:
        features, end = [], 0
        for (start, shape), convolutions in zip(self.parts, self.each, strict=True):
            features.append(obs[:, end:start])
            end = start + prod(shape)
            features.append(convolutions(channels_first(obs[:, start:end].unflatten(1, shape))))
        return torch.cat([part for part in (*features, obs[:, end:]) if part.shape[1]], 1)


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
        self.convolutions: Convolutions | ConvolvedParts | None = None
        if task.obs_is_image:
            self.convolutions = Convolutions(task.obs_shape, config)
        elif task.image_parts:
            self.convolutions = ConvolvedParts(task, config)
        n_features = self.convolutions.n_out if self.convolutions else task.obs_size
        n_in = n_features + (task.action_size if takes_action else 0)
        sizes = [n_in, *(config.hidden if hidden is None else hidden)]
        self.layers = nn.Sequential()
        for before, after in pairwise(sizes):
            self.layers.append(linear(before, after, config))
            self.layers.append(_ACTIVATIONS[config.activation]())
        if n_out is not None:
            self.layers.append(linear(sizes[-1], n_out, config, output_gain))

    def forward(self, obs: Tensor, action: Tensor | None = None) -> Tensor:
        """`action` may have leading axes that `obs` lacks: several actions for each state."""
        if self.convolutions:
            obs = self.convolutions(obs)
        if action is None:
            return self.layers(obs)
        return self.layers(torch.cat([obs.expand(*action.shape[:-1], -1), action], -1))
