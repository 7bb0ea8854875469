"""A policy as one torch module: the env's own observations in, the env's own actions out."""

import numpy as np
import torch
from torch import Tensor, nn

from rltrack.envs.normalization import standardize
from rltrack.envs.space_data import space_from_data
from rltrack.envs.spaces import Actions, Observations
from rltrack.policies.policy import Policy


class Standalone(nn.Module):
    """Takes a batch for each of `inputs`."""

    mean: Tensor | None
    std: Tensor | None

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.agent = policy.agent.requires_grad_(False)
        self.observations = Observations(space_from_data(policy.snapshot["spaces"]["observation"]))
        self.actions = Actions(space_from_data(policy.snapshot["spaces"]["action"]))
        self.inputs = self.observations.leaves
        moments = policy.snapshot["moments"].get("obs", {})
        self.register_buffer("mean", moments.get("mean"))
        self.register_buffer("std", moments.get("std"))
        self.eval()

    def forward(self, *parts: Tensor) -> Tensor:
        obs = self.observations.encode_batch(parts, torch)
        if self.mean is not None:
            obs = standardize(obs.double(), self.mean, self.std)
        action = self.agent.act(obs)
        if not self.agent.task.discrete:
            action = action.clamp(-1, 1)
        return self.actions.decode_batch(action, torch)

    def examples(self, count: int) -> tuple[Tensor, ...]:
        """A batch of random observations, the same every time."""
        batches = []
        for one in self.inputs:
            one.space.seed(0)
            rows = np.array([one.space.sample() for _ in range(count)])
            if one.dtype is np.float32:  # a bound of 1e38 often stands for none
                rows = np.nan_to_num(rows.astype(float)).clip(-100, 100)
            batches.append(torch.from_numpy(rows.astype(one.dtype)))
        return tuple(batches)
