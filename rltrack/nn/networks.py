"""Multilayer perceptrons and recurrent networks, behind an encoder."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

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


class Recurrent(nn.Module):
    """A GRU or an LSTM behind an encoder, for an agent with `memory_per_stream`.

    Args:
        task: The `Task`.
        config: A `NetworkConfig`.
        cell: "gru" or "lstm".
        width: The number of features that it returns.

    Attributes:
        memory_size: The size of its state. Set the agent's `memory_per_stream` to it.

    Example:
        gru = nn.Recurrent(rltrack.Task((4,), "discrete", 2), nn.NetworkConfig(), "gru", 32)
        obs, memory = torch.zeros(8, 4), torch.zeros(8, gru.memory_size)
        features, next_memory = gru(obs, memory)
        features = gru.unroll(obs, memory, torch.zeros(8, dtype=torch.bool), length=4)
    """

    def __init__(
        self, task: Task, config: NetworkConfig, cell: Literal["gru", "lstm"], width: int
    ) -> None:
        super().__init__()
        self.width = width
        self.is_lstm = cell == "lstm"
        self.memory_size = 2 * width if self.is_lstm else width
        n_gates = 4 if self.is_lstm else 3
        self.encoder = Network(task, None, config, hidden=[])
        self.from_input = linear(self.encoder.n_out, n_gates * width, config, gain=1.0)
        self.from_memory = linear(width, n_gates * width, config, gain=1.0)

    def forward(self, obs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Take one step, and return the features and the next memory.

        Args:
            obs: A batch of observations.
            memory: The state of each row.
        """
        memory = self._advance(self.from_input(self.encoder(obs)), memory)
        return memory[:, : self.width], memory

    def unroll(self, obs: Tensor, stored: Tensor, ends: Tensor, length: int) -> Tensor:
        """Return the features of sequences of rows, with gradients through time.

        Args:
            obs: The observations, one sequence after another.
            stored: The memory that each row had when it was played. It is used at the start of a
                sequence and of an episode.
            ends: Whether each row ends an episode.
            length: The number of rows in each sequence.
        """
        inputs, memories, has_ended = (
            rows.unflatten(0, (-1, length)).unbind(1)
            for rows in (self.from_input(self.encoder(obs)), stored, ends[:, None])
        )
        steps = [self._advance(inputs[0], memories[0])]
        for at in range(1, length):
            memory = torch.where(has_ended[at - 1], memories[at], steps[-1])
            steps.append(self._advance(inputs[at], memory))
        return torch.stack(steps, 1).flatten(0, 1)[:, : self.width]

    def _advance(self, inputs: Tensor, memory: Tensor) -> Tensor:
        if self.is_lstm:
            output, cell = memory.chunk(2, -1)
            admit, keep, new, show = (inputs + self.from_memory(output)).chunk(4, -1)
            cell = keep.sigmoid() * cell + admit.sigmoid() * new.tanh()
            return torch.cat([show.sigmoid() * cell.tanh(), cell], -1)
        reset, keep, new = zip(
            inputs.chunk(3, -1), self.from_memory(memory).chunk(3, -1), strict=True
        )
        candidate = (new[0] + (reset[0] + reset[1]).sigmoid() * new[1]).tanh()
        return candidate + (keep[0] + keep[1]).sigmoid() * (memory - candidate)
