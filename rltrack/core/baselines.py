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
            seen = decode_observation(self.task.observation_space, one.copy())
            actions.append(self._encode(type(self).function(seen, **given)))
        return torch.as_tensor(np.array(actions), device=obs.device)

    def _encode(self, action: Any) -> np.ndarray:
        space = self.task.action_space
        if (encoded := encode_action(space, action)) is None:
            raise InputError(f"{type(self).__name__} gave {action!r:.80}, which is not in {space}.")
        return encoded.ravel() if self.task.action_branches else encoded


def decode_observation(space: Any, obs: np.ndarray) -> Any:
    """One observation as the env gave it, from the form that agents get."""
    return in_layout(obs, space.shape) if obs.ndim == 3 else spaces.unflatten(space, obs)


def encode_action(space: Any, action: Any) -> np.ndarray | None:
    """One of the env's actions as agents give it, or None if it is none. A Box's may pass ±1."""
    try:
        values = np.asarray(action, float).reshape(space.shape)
    except (TypeError, ValueError):
        return None
    if not np.isfinite(values).all():
        return None
    if isinstance(space, spaces.Box):
        span = np.maximum(space.high - space.low, np.finfo(np.float32).tiny)
        return (2 * (values - space.low) / span - 1).astype(np.float32).ravel()
    if (values % 1).any() or values.astype(space.dtype) not in space:
        return None
    return np.asarray(values - getattr(space, "start", 0), np.int64)


@cache
def fixed_policy(function: Callable[..., Any]) -> type[FixedPolicy]:
    attributes = {
        "function": staticmethod(function),
        "takes_mask": "mask" in signature(function).parameters,
    }
    return type(function.__name__, (FixedPolicy,), attributes)
