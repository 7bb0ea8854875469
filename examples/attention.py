"""Attention over the parts of a Dict observation: rltrack train examples/beacons.yaml"""

import torch
from torch import nn

from rltrack import option
from rltrack.nn import Encoder


class Attention(Encoder):
    """A vector is one item, and a matrix an item a row. The order of rows does not matter."""

    class Config(Encoder.Config):
        width: int = option(32, "Features of each item", gt=0, search="choice(16, 32, 64)")
        heads: int = option(2, "Attention heads; they must divide `width`", gt=0)

    def __init__(self, config, task):
        super().__init__(config, task)
        self.n_out = width = config.width
        sizes = [part.shape[-1] for part in task.parts.values()]
        self.embed = nn.ModuleList(nn.Sequential(nn.Linear(n, width), nn.ReLU()) for n in sizes)
        self.attend = nn.MultiheadAttention(width, config.heads, batch_first=True)

    def forward(self, obs):
        parts = zip(self.embed, self.task.split(obs).values(), strict=True)
        items = torch.cat([f(part).reshape(obs.shape[0], -1, self.n_out) for f, part in parts], 1)
        return (items + self.attend(items, items, items)[0]).mean(1)
