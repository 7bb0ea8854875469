"""Encoders, and agents that have their own use for the names of the network's options."""

import torch
from torch import nn

from rltrack import Agent, OffPolicyConfig, Update, option
from rltrack.nn import Encoder, Network, NetworkConfig, Optimizer


class Wide(Encoder):
    class Config(Encoder.Config):
        width: int = option(6, "Features", gt=0, search="int(2, 9)")
        token: str = option("", "Unused", secret=True)

    def __init__(self, config, task):
        super().__init__(config, task)
        self.n_out = config.width
        self.affine = nn.Linear(task.obs_size, config.width)

    def forward(self, obs):
        return self.affine(obs.flatten(1).float()).tanh()


class Stock(Wide):
    """With torch's own layers that act differently in training."""

    traceable = False

    def __init__(self, config, task):
        super().__init__(config, task)
        self.after = nn.Sequential(nn.BatchNorm1d(config.width), nn.Dropout(0.5))

    def forward(self, obs):
        return self.after(super().forward(obs))


class Miscounts(Wide):
    def forward(self, obs):
        return obs


class Uncounted(Encoder):
    def forward(self, obs):
        return obs


class Namesakes(Agent):
    """As a plugin for 0.1.0 may be."""

    actions = ("discrete",)

    class Config(NetworkConfig, OffPolicyConfig):
        encoder: str = option("mlp", "Its own")
        dropout: float = option(0.5, "Its own")
        layer_norm: str = option("pre", "Its own")

    def __init__(self, config, task):
        super().__init__(config, task)
        self.encoder, self.dropout = nn.Identity(), config.dropout
        self.q = Network(task, task.action_size, config)
        self.optimizer = Optimizer(self.q.parameters(), 1e-3, config, self.clock)

    def act(self, obs):
        return self.q(self.encoder(obs)).argmax(-1)

    def update(self, batch):
        assert torch.equal(self.q(batch.obs), self.q(batch.obs))
        self.optimizer.minimize(self.q(batch.obs).square().mean())
        return Update()
