"""Multilayer perceptrons, behind an encoder."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from rltrack.core.agent import random_of_update
from rltrack.core.task import Task
from rltrack.nn.config import Activation, ArchitectureConfig, NetworkConfig
from rltrack.nn.encoders import CNN, new_encoder
from rltrack.nn.layers import Dropout, linear

_ACTIVATIONS: dict[Activation, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}


class Network(nn.Module):
    """A multilayer perceptron for a task's observations, behind an encoder if they need one.

    Args:
        task: The `Task`.
        n_out: The number of outputs. With None, it returns the last hidden layer's features.
        config: A `NetworkConfig`.
        hidden: The sizes of the hidden layers, instead of `config.hidden`.
        takes_action: Whether it also takes an action, as a critic does.
        output_gain: The gain of the last layer's orthogonal initialization.

    Example:
        task = rltrack.Task((3,), "continuous", 2)
        critic = nn.Network(task, 1, nn.NetworkConfig(), takes_action=True)
        assert critic(torch.zeros(5, 3), torch.zeros(5, 2)).shape == (5, 1)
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
        encoder = new_encoder(task, config)
        # The default keeps the name under which 0.1.0 saved its weights.
        self._encoder_name = "convolutions" if isinstance(encoder, CNN | None) else "encoder"
        setattr(self, self._encoder_name, encoder)
        n_features = task.obs_size if encoder is None else encoder.n_out
        n_in = n_features + (task.action_size if takes_action else 0)
        sizes = [n_in, *(config.hidden if hidden is None else hidden)]
        self.n_out = sizes[-1] if n_out is None else n_out
        self.layers = nn.Sequential()
        for before, after in pairwise(sizes):
            self.layers.extend([linear(before, after, config), _activation(after, config)])
        if n_out is not None:
            self.layers.append(linear(sizes[-1], n_out, config, output_gain))

    def forward(self, obs: Tensor, action: Tensor | None = None) -> Tensor:
        """Return the outputs for each row.

        Args:
            obs: A batch of observations.
            action: With `takes_action`, their actions. Extra leading axes give several actions for
                each observation.
        """
        if (encoder := getattr(self, self._encoder_name)) is not None:
            is_updating = random_of_update.get() is not None
            if encoder.training == is_updating:
                obs = encoder(obs)
            else:  # and back again, as a traced method must leave the modes as they were
                obs = encoder.train(is_updating)(obs)
                encoder.train(not is_updating)
        if action is None:
            return self.layers(obs)
        return self.layers(torch.cat([obs.expand(*action.shape[:-1], -1), action], -1))


def _activation(width: int, config: NetworkConfig) -> nn.Module:
    """One module with whatever goes before it, so that no option renames the layers' weights."""
    activation = _ACTIVATIONS[config.activation]()
    steps: OrderedDict[str, nn.Module] = OrderedDict()
    if isinstance(config, ArchitectureConfig):
        if config.dropout:
            steps["dropout"] = Dropout(config.dropout)
        if config.layer_norm:
            steps["norm"] = nn.LayerNorm(width)
    return nn.Sequential(steps | {"activation": activation}) if steps else activation
