"""Choosing the device, and setting the process up to repeat its results there."""

import os
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
import torch.utils.deterministic
from torch import Tensor, nn

from rltrack.errors import InputError
from rltrack.plugin.agent import Agent


def choose_device(name: str) -> torch.device:
    """`auto` takes a GPU where there is one."""
    n_gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    device = torch.device(("cuda" if n_gpus else "cpu") if name == "auto" else name)
    if device.type == "cuda" and (device.index or 0) >= n_gpus:
        raise InputError(
            f"There is no device {name}: torch {torch.__version__} sees {n_gpus} GPUs. "
            "Use --device auto or --device cpu."
        )
    return device


def device_for_resuming(name: str) -> str:
    """The device that was asked for at the start, or the best one here if that is gone."""
    try:
        return str(choose_device(name))
    except InputError:
        return str(choose_device("auto"))


def move(agent: Agent, device: torch.device) -> Agent:
    """As `agent.to(device)`, which would leave behind the tensors that are plain attributes."""
    moved: dict[Tensor, Tensor] = {}  # a tensor that is held twice stays one tensor

    def place(value: Any) -> Any:
        if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
            return moved.setdefault(value, value.to(device))
        if isinstance(value, dict):
            value.update({key: place(item) for key, item in value.items()})
        elif isinstance(value, list):
            value[:] = map(place, value)
        return tuple(map(place, value)) if type(value) is tuple else value

    if device.type != "cpu":
        for module in agent.modules():
            place(vars(module))
    agent.random.device = device
    return agent.to(device)


@contextmanager
def process_set_up(device: torch.device, threads: int = 1) -> Iterator[None]:
    """A run changes torch's settings and seeds the global generators. The caller gets them back."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        if device.type == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            undo.enter_context(torch.cuda.device(device))
            # With TF32, two forms of one convolution differ by more than the start-up check allows.
            _set(torch.backends.cudnn, "allow_tf32", False, undo)
            _set(torch.utils.deterministic, "fill_uninitialized_memory", False, undo)
            if not torch.are_deterministic_algorithms_enabled():
                undo.callback(torch.use_deterministic_algorithms, False)
                torch.use_deterministic_algorithms(True, warn_only=True)
        yield


def _set(owner: object, name: str, value: object, undo: ExitStack) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)
