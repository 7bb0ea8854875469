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
        """`action` may have leading axes that `obs` lacks: several actions for each state."""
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
