"""A GRU or an LSTM behind an encoder, in operations that can be traced."""

from typing import Literal

import torch
from torch import Tensor, nn

from rltrack.core.task import Task
from rltrack.nn.config import NetworkConfig
from rltrack.nn.layers import linear
from rltrack.nn.networks import Network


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
