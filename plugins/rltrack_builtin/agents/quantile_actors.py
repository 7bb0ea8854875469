"""GAC's actors: implicit quantile networks that turn uniform numbers into actions.

Each takes `u` of shape (samples, batch, action size) and gives actions of the same shape.
"""

from math import pi

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from rltrack import Task
from rltrack.nn import Network, NetworkConfig, linear


class CosineEmbedding(nn.Module):
    """An affine map of cos(πix), i = 1…64, for x in [0, 1] (Dabney et al., 2018)."""

    N_BASES = 64

    def __init__(self, width: int, config: NetworkConfig) -> None:
        super().__init__()
        self.affine = linear(self.N_BASES, width, config)

    def forward(self, x: Tensor) -> Tensor:
        frequencies = pi * torch.arange(1, self.N_BASES + 1, device=x.device)
        return self.affine((x.unsqueeze(-1) * frequencies).cos())


class AutoregressiveActor(nn.Module):
    """Draws one action dimension after another, each given the one before."""

    def __init__(self, task: Task, config: NetworkConfig) -> None:
        super().__init__()
        width = config.hidden[0]
        self.state = Network(task, width, config, hidden=[])
        self.previous = CosineEmbedding(width, config)
        self.quantile = CosineEmbedding(width, config)
        # A GRU cell, with its input split so that the state's share is worked out only once.
        self.state_gates = linear(width, 3 * width, config)
        self.previous_gates = linear(width, 3 * width, config)
        self.memory_gates = linear(width, 3 * width, config)
        self.head = nn.Sequential(
            linear(width, width, config), nn.LeakyReLU(), linear(width, 1, config, gain=1)
        )

    def forward(self, obs: Tensor, u: Tensor, teacher: Tensor | None = None) -> Tensor:
        """In training, each dimension is conditioned on the `teacher` action's, not its own."""
        state = leaky_relu(self.state(obs))
        state_gates = self.state_gates(state)
        previous, memory = state.new_zeros(()), state.new_zeros(state.shape[-1])
        actions = []
        for j in range(u.shape[-1]):
            # Cosine is even: without the shift to [0, 1], a and -a would look the same.
            embedded = leaky_relu(self.previous((previous + 1) / 2))
            memory = _gru(
                state_gates + self.previous_gates(embedded), self.memory_gates(memory), memory
            )
            actions.append(self.head(memory * self.quantile(u[..., j])).squeeze(-1).tanh())
            previous = actions[-1] if teacher is None else teacher[..., j]
        return torch.stack(actions, -1)


class PlainActor(nn.Module):
    """Draws all dimensions at once, from the first entry of `u`."""

    def __init__(self, task: Task, config: NetworkConfig) -> None:
        super().__init__()
        width, narrow = config.hidden[0], max(config.hidden[0] // 2, 1)
        self.state = Network(task, width, config, hidden=[])
        self.quantile = CosineEmbedding(width, config)
        self.head = nn.Sequential(
            linear(width, narrow, config),
            nn.LeakyReLU(),
            linear(narrow, task.action_size, config, gain=1),
        )

    def forward(self, obs: Tensor, u: Tensor, teacher: Tensor | None = None) -> Tensor:
        return self.head(leaky_relu(self.state(obs)) * leaky_relu(self.quantile(u[..., 0]))).tanh()


def _gru(input_gates: Tensor, memory_gates: Tensor, memory: Tensor) -> Tensor:
    input_reset, input_keep, input_new = input_gates.chunk(3, -1)
    memory_reset, memory_keep, memory_new = memory_gates.chunk(3, -1)
    reset, keep = (input_reset + memory_reset).sigmoid(), (input_keep + memory_keep).sigmoid()
    return (1 - keep) * (input_new + reset * memory_new).tanh() + keep * memory
