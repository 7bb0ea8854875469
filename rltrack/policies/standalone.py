"""A policy as one torch module: the env's own observations in, the env's own actions out."""

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rltrack.envs.masks import KEY, as_seen
from rltrack.envs.normalization import has_prior, standardize
from rltrack.envs.space_data import space_from_data
from rltrack.envs.spaces import Leaf, Observations
from rltrack.policies.policy import Policy


class Standalone(nn.Module):
    """Takes a batch for each of `inputs`: the observation's parts, any mask outside it, any memory.

    It gives the actions, and with memory also that for the next step.
    """

    mean: Tensor | None
    std: Tensor | None

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.agent = policy.agent.requires_grad_(False)
        self.observations = Observations(space_from_data(policy.snapshot["spaces"]["observation"]))
        self.actions = policy.actions
        self.inputs = list(self.observations.leaves)
        part, has_masks = policy.snapshot["spaces"].get("mask_part"), self.agent.task.has_masks
        self.takes_mask = has_masks and not part
        if self.takes_mask:
            mask = Leaf(spaces.MultiBinary(self.actions.mask_size), ())
            mask.name, mask.dtype = KEY, np.bool_
            self.inputs.append(mask)
        in_mask = self.inputs[-1:] if self.takes_mask else self.observations.leaves_of(str(part))
        self._mask_places = [self.inputs.index(one) for one in in_mask if has_masks]
        if size := self.agent.memory_per_stream:
            self.inputs.append(Leaf(spaces.Box(-1, 1, (size,)), ()))
            self.inputs[-1].name = "memory"
        moments = policy.snapshot["moments"].get("obs", {})
        is_exact = moments and not has_prior(moments["count"])
        if is_exact and _needs_float64(moments["mean"], moments["std"]):
            self.observations.keep_precision()
        self.register_buffer("mean", moments.get("mean"))
        self.register_buffer("std", moments.get("std"))
        self.eval()

    def forward(self, *parts: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        obs = self.observations.encode_batch(parts[: len(self.observations.leaves)], torch)
        if self.mean is not None:
            obs = standardize(obs.double(), self.mean, self.std, self.agent.task.image_parts, torch)
        masks = [parts[at].reshape(obs.shape[0], -1).bool() for at in self._mask_places]
        joined = (
            [as_seen(torch.cat(masks, 1), self.actions, self.agent.task, torch)] if masks else []
        )
        if not self.agent.memory_per_stream:
            return self._decode(self.agent.act(obs, *joined))
        action, memory = self.agent.act_with_memory(obs, parts[-1], *joined)
        return self._decode(action), memory

    def _decode(self, action: Tensor) -> Tensor:
        if not self.agent.task.discrete:
            action = action.clamp(-1, 1)
        return self.actions.decode_batch(action, torch)

    def examples(self, count: int) -> tuple[Tensor, ...]:
        """A batch of random observations, the same every time."""
        batches = []
        for one in self.inputs:
            one.space.seed(0)
            rows = np.array([one.space.sample() for _ in range(count)])
            if one.dtype in (np.float32, np.float64):  # a bound of 1e38 often stands for none
                rows = np.nan_to_num(rows.astype(float)).clip(-100, 100)
            batches.append(torch.from_numpy(rows.astype(one.dtype)))
        return tuple(batches)


def _needs_float64(mean: Tensor, std: Tensor) -> bool:
    """Whether float32 would round an observation by more than a thousandth of its deviation."""
    limits, size = torch.finfo(torch.float32), mean.abs() + std
    return bool(((size * limits.eps + limits.tiny > std / 1000) | (size > limits.max / 1000)).any())
