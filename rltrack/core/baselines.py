"""Agents that learn nothing, to compare others with."""

from collections.abc import Callable
from functools import cache
from inspect import signature
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rltrack.core.agent import Agent, Batch, Update
from rltrack.core.options import OnPolicyConfig
from rltrack.core.task import in_layout
from rltrack.errors import InputError


class Baseline(Agent):
    """An agent that learns nothing. It is tested like any other, and plotted as a flat line."""

    Config = OnPolicyConfig
    is_baseline = True
    uses_masks = True
    uses_branches = True

    def update(self, batch: Batch) -> Update:
        return Update()


class FixedPolicy(Baseline):
    """A function from one of the env's own observations to one of its own actions."""

    function: ClassVar[Callable[..., Any]]
    takes_mask: ClassVar[bool]

    def act(self, obs: Tensor, mask: Tensor | None = None) -> Tensor:
        actions = []
        for row, one in enumerate(obs.numpy(force=True)):
            given = (
                {"mask": mask[row].numpy(force=True)}
                if self.takes_mask and mask is not None
                else {}
            )
            actions.append(self._encode(type(self).function(self._decode(one.copy()), **given)))
        return torch.as_tensor(np.array(actions), device=obs.device)

    def _decode(self, obs: np.ndarray) -> Any:
        space = self.task.observation_space
        return (
            in_layout(obs, space.shape) if self.task.obs_is_image else spaces.unflatten(space, obs)
        )

    def _encode(self, action: Any) -> np.ndarray:
        space = self.task.action_space
        try:
            values = np.asarray(action, float).reshape(space.shape)
        except (TypeError, ValueError):
            values = np.asarray(np.nan)
        if not self.task.discrete and np.isfinite(values).all():
            span = np.maximum(space.high - space.low, np.finfo(np.float32).tiny)
            return (2 * (values - space.low) / span - 1).astype(np.float32).ravel()
        if (values % 1).any() or values.astype(space.dtype) not in space:
            raise InputError(f"{type(self).__name__} gave {action!r:.80}, which is not in {space}.")
        choices = (values - getattr(space, "start", 0)).astype(np.int64)
        return choices.ravel() if self.task.action_branches else choices


@cache
def fixed_policy(function: Callable[..., Any]) -> type[FixedPolicy]:
    attributes = {
        "function": staticmethod(function),
        "takes_mask": "mask" in signature(function).parameters,
    }
    return type(function.__name__, (FixedPolicy,), attributes)
