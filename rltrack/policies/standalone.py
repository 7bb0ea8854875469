"""A policy as one torch module: the env's own observations in, the env's own actions out."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rltrack.envs.normalization import CLIP
from rltrack.envs.space_data import space_from_data
from rltrack.envs.spaces import Observations
from rltrack.plugin.images import channels_first
from rltrack.policies.policy import Policy


class Input(NamedTuple):
    """An observation, or one simple part of a Dict or a Tuple."""

    keys: tuple[Any, ...]
    space: spaces.Space[Any]

    @property
    def name(self) -> str:
        return ".".join(map(str, ["obs", *self.keys]))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.space.shape or ()

    @property
    def dtype(self) -> Any:
        if isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete):
            return np.int64
        return np.uint8 if Observations(self.space).is_image else np.float32


class Standalone(nn.Module):
    """Takes a batch for each of `inputs`. It mirrors `Observations`, `Policy` and `Actions`."""

    mean: Tensor | None
    std: Tensor | None
    low: Tensor
    high: Tensor

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.agent = policy.agent.requires_grad_(False)
        self.observation_space = space_from_data(policy.snapshot["spaces"]["observation"])
        self.action_space = space_from_data(policy.snapshot["spaces"]["action"])
        self.inputs = list(_inputs(self.observation_space))
        moments = policy.snapshot["moments"].get("obs", {})
        self.register_buffer("mean", moments.get("mean"))
        self.register_buffer("std", moments.get("std"))
        if isinstance(self.action_space, spaces.Box):
            self.register_buffer("low", torch.tensor(self.action_space.low))
            self.register_buffer("high", torch.tensor(self.action_space.high))
        self.eval()

    def forward(self, *parts: Tensor) -> Tensor:
        if self.agent.task.obs_is_image:
            obs = channels_first(parts[0])
        else:
            flat = [_flatten(part, one.space) for part, one in zip(parts, self.inputs, strict=True)]
            obs = torch.cat(flat, 1)
        if self.mean is not None and self.std is not None:
            obs = ((obs.double() - self.mean) / self.std).float().clamp(-CLIP, CLIP)
        action = self.agent.act(obs)
        if isinstance(self.action_space, spaces.Discrete):
            return action + int(self.action_space.start)
        action = action.clamp(-1, 1).reshape(-1, *self.low.shape)
        return (self.low + (action + 1) * ((self.high - self.low) / 2)).minimum(self.high)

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


def _inputs(space: spaces.Space[Any], keys: tuple[Any, ...] = ()) -> Iterator[Input]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _inputs(part, (*keys, key))
    else:
        yield Input(keys, space)


def _flatten(part: Tensor, space: spaces.Space[Any]) -> Tensor:
    rows = part.flatten(1) if space.shape else part[:, None]
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return rows.float()
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
    one_hot = [
        rows[:, column, None] == torch.arange(start, start + size)
        for column, (start, size) in enumerate(
            zip(np.ravel(space.start).tolist(), sizes, strict=True)
        )
    ]
    return torch.cat(one_hot, 1).float()
