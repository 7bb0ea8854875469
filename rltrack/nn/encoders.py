"""Encoders: their base class, the built-in ones, and making the one that the options ask for."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import prod
from numbers import Integral
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rltrack.core.options import EncoderChoice, Options, option
from rltrack.core.registry import load_component
from rltrack.core.task import Task, channels_first, channels_first_shape
from rltrack.errors import InputError
from rltrack.nn.config import Initialization, NetworkConfig
from rltrack.nn.layers import initialize


class Encoder(nn.Module, ABC):
    """Turns observations into features, in front of a network's hidden layers.

    Each network of an agent builds its own. It is in training mode only during an update.

    Attributes:
        Config: Its options, derived from `Options`.
        n_out: The number of features. Set it in the constructor.
        traceable: Set it to False if it does not follow the tracing rules.
        config: The values of its options.
        task: The `Task`.

    Example:
        class Fourier(nn.Encoder):
            def __init__(self, config, task):
                super().__init__(config, task)
                self.n_out = 2 * task.obs_size

            def forward(self, obs):
                return torch.cat([obs.sin(), obs.cos()], -1)
    """

    Config: ClassVar[type[Options]] = Options
    traceable: ClassVar[bool] = True

    config: Any
    n_out: int

    def __init__(self, config: Options, task: Task) -> None:
        super().__init__()
        self.config = config
        self.task = task

    @abstractmethod
    def forward(self, obs: Tensor) -> Tensor:
        """Return float32 features of shape (rows, n_out).

        Args:
            obs: A batch of observations. `task.split(obs)` returns its parts.
        """


# Each convolution's filters, kernel size and stride.
_LARGE_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al., 2015
_SMALL_CONVOLUTIONS = ((16, 3, 1), (32, 3, 2))
_SMALLEST_LARGE_SIDE = 36  # of which the large ones leave one pixel


class Flat(Encoder):
    """The observation as it is, with any pixels scaled to [0, 1].

    Args:
        config: An empty `Flat.Config`.
        task: The `Task`.

    Example:
        encoder = nn.Flat(nn.Flat.Config(), rltrack.Task((3, 8, 8), "discrete", 2))
        assert encoder.n_out == 192
    """

    divisors: Tensor

    def __init__(self, config: Options, task: Task) -> None:
        super().__init__(config, task)
        self.n_out = task.obs_size
        divisors = torch.full((task.obs_size,), 255.0 if task.obs_is_image else 1.0)
        for start, shape in task.image_parts:
            divisors[start : start + prod(shape)] = 255
        self.register_buffer("divisors", divisors, persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        return obs.flatten(1) / self.divisors


class CNN(Encoder):
    """Convolutions for each image. The other parts of an observation pass as they are.

    Args:
        config: A `CNN.Config`, with `init` and `init_scale`.
        task: The `Task`.

    Example:
        encoder = nn.CNN(nn.CNN.Config(), rltrack.Task((4, 84, 84), "discrete", 6))
        assert encoder(torch.zeros(1, 4, 84, 84, dtype=torch.uint8)).shape == (1, encoder.n_out)
    """

    class Config(Options):
        init: Initialization | None = option(None, "Weight initialization; null is the agent's")
        init_scale: float | None = option(None, "As the agent's option; null is its value", gt=0)

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        if task.obs_is_image:
            whole = _Convolutions(task.obs_shape, config)
            self.layers, self.n_out = whole.layers, whole.n_out
            return
        shapes = [shape for _, shape in task.image_parts]
        each = [_Convolutions(channels_first_shape(shape), config) for shape in shapes]
        self.each = nn.ModuleList(each)
        self.n_out = task.obs_size - sum(map(prod, shapes)) + sum(one.n_out for one in each)

    def forward(self, obs: Tensor) -> Tensor:
        if self.task.obs_is_image:
            return _convolve(self.layers, obs)
        features, end = [], 0
        for (start, shape), convolutions in zip(self.task.image_parts, self.each, strict=True):
            features.append(obs[:, end:start])
            end = start + prod(shape)
            features.append(convolutions(channels_first(obs[:, start:end].unflatten(1, shape))))
        return torch.cat([part for part in (*features, obs[:, end:]) if part.shape[1]], 1)


class _Convolutions(nn.Module):
    """Maps images of bytes to `n_out` features."""

    def __init__(self, shape: Sequence[int], config: CNN.Config) -> None:
        super().__init__()
        channels, *sides = shape
        is_large = min(sides) >= _SMALLEST_LARGE_SIDE
        usual = NetworkConfig()
        self.layers = nn.Sequential()
        for filters, kernel, stride in _LARGE_CONVOLUTIONS if is_large else _SMALL_CONVOLUTIONS:
            layer = nn.Conv2d(channels, filters, kernel, stride, padding=0 if is_large else 1)
            initialize(layer, config.init or usual.init, config.init_scale or usual.init_scale)
            self.layers.extend([layer, nn.ReLU()])
            channels = filters
        with torch.no_grad():
            self.n_out = self(torch.zeros(1, *shape)).numel()

    def forward(self, images: Tensor) -> Tensor:
        return _convolve(self.layers, images)


def _convolve(layers: nn.Module, images: Tensor) -> Tensor:
    return layers(images.float() / 255).flatten(1)


def new_encoder(task: Task, config: NetworkConfig) -> Encoder | None:
    """The one that `config` chooses. With no choice, images get a CNN and vectors need none."""
    choice = getattr(config, "encoder", None)
    if isinstance(choice, EncoderChoice):
        kind = load_component("encoder", choice.name)
        options = kind.Config.model_validate(choice.model_extra)
    elif task.sees_images:
        kind, options = CNN, CNN.Config()
    else:
        return None
    if isinstance(options, CNN.Config):
        unset = [name for name in CNN.Config.model_fields if getattr(options, name) is None]
        options = options.model_copy(update={name: getattr(config, name) for name in unset})
    encoder: Encoder = kind(options, task).eval()
    _check_features(encoder, task)
    return encoder


def _check_features(encoder: Encoder, task: Task) -> None:
    """Or the fault would show as a failed product in some later layer."""
    title = f"The encoder {type(encoder).__name__}"
    n_out = getattr(encoder, "n_out", None)
    if not isinstance(n_out, Integral) or n_out < 1:
        raise InputError(f"{title} must set self.n_out to its number of features, not {n_out!r}.")
    obs = torch.zeros(2, *task.obs_shape, dtype=torch.uint8 if task.obs_is_image else torch.float32)
    with torch.no_grad():
        features = encoder(obs)
    if not isinstance(features, Tensor):
        raise InputError(f"{title} should give a tensor, not {features!r:.40}.")
    if (features.dtype, features.shape) != (torch.float32, (2, n_out)):
        raise InputError(
            f"{title} has n_out = {n_out}, so for 2 observations it should give torch.float32 of "
            f"shape (2, {n_out}). It gave {features.dtype} of shape {tuple(features.shape)}."
        )
