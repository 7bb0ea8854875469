"""Choosing the device, and setting the process up to repeat its results there."""

import math
import os
import random
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
import torch.utils.deterministic
from torch import Tensor, nn

from rltrack.core.agent import Agent
from rltrack.errors import InputError, causes_of
from rltrack.system.machine import FOR_A_CLUSTER

# CUDA and its libraries tell their errors apart only by the text.
_NO_MEMORY = re.compile(r"CUDA (error: )?out of memory|CU(BLAS|DNN)_STATUS_ALLOC_FAILED")
_BUSY = re.compile(r"CUDA-capable device.* busy or unavailable")
_FAULT = re.compile(r"CUDA (driver )?error: |cuDNN error: |Triton Error \[CUDA\]")


def choose_device(name: str, slot: int = 0) -> torch.device:
    """Choose a device. `auto` prefers a GPU, and workers are spread over GPUs by their `slot`."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise InputError(f"There is no device {name!r}. Use auto, cpu, cuda or cuda:N.")
    if name == "cpu" or FOR_A_CLUSTER.get() or (name == "auto" and not usable_gpus()):
        return torch.device("cpu")
    gpus = usable_gpus() or [0]
    index = int(name.partition(":")[2] or gpus[slot % len(gpus)])
    if index in usable_gpus():
        return torch.device("cuda", index)
    if index < _n_gpus():
        raise InputError(f"{why_unusable(index)} Or use --device cpu.")
    raise InputError(
        f"There is no device {name}: torch {torch.__version__} sees {_n_gpus()} GPUs. "
        "Use --device auto or --device cpu."
    )


def gpus_for(name: str) -> int:
    """How many GPUs the workers share, if they are given this device."""
    return 0 if name == "cpu" else 1 if ":" in name else len(usable_gpus())


def usable_gpus() -> list[int]:
    """Return the GPUs that work. torch also lists cards that its build has no kernels for."""
    return [index for index in range(_n_gpus()) if _has_kernels(index)]


def why_unusable(index: int) -> str:
    major, minor = torch.cuda.get_device_capability(index)
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)} "
        f"(sm_{major}{minor}). Install a build that has, from pytorch.org."
    )


def n_cores() -> int:
    """Those that this process may run on, and no more than its container's quota."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    import proclimits

    cores = len(os.sched_getaffinity(0))
    return min(cores, math.ceil(proclimits.get_cpu_limit() or cores))


def device_for_resuming(name: str) -> str:
    """The device that was asked for at the start, or `auto` if that is gone."""
    try:
        choose_device(name)
    except InputError:
        return "auto"
    return name


def is_out_of_memory(error: BaseException) -> bool:
    return any(
        isinstance(one, torch.OutOfMemoryError) or _NO_MEMORY.search(str(one))
        for one in causes_of(error)
    )


def is_gpu_busy(error: BaseException) -> bool:
    """Whether another process holds a GPU that is in exclusive-process mode."""
    return any(_BUSY.search(str(one)) for one in causes_of(error))


def is_device_fault(error: BaseException) -> bool:
    """Whether the GPU has failed, or a capture was invalidated. Only a new process recovers.

    A GPU reports late, so another job may have caused the error.
    """
    return not (is_out_of_memory(error) or is_gpu_busy(error)) and any(
        isinstance(one, torch.AcceleratorError) or _FAULT.search(str(one))
        for one in causes_of(error)
    )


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


def get_rngs(device: torch.device) -> list[Tensor]:
    """The states of torch's global generators: the CPU's, and then the GPU's if it is one."""
    on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return [torch.get_rng_state(), *on_gpu]


def set_rngs(states: list[Tensor], device: torch.device) -> None:
    """`states` may have been taken on another device."""
    torch.set_rng_state(states[0])
    if device.type == "cuda" and len(states) > 1:
        torch.cuda.set_rng_state(states[1], device)


def fork_rngs(device: torch.device) -> AbstractContextManager[object]:
    """Restores torch's global generators on exit."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


@contextmanager
def process_set_up(device: torch.device, threads: int = 1) -> Iterator[None]:
    """Set torch up for a run, and afterwards restore its settings and the global generators."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.enter_context(fork_rngs(device))
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        if device.type == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            undo.enter_context(torch.cuda.device(device))
            _turn_tf32_off(undo)
            _set(torch.utils.deterministic, "fill_uninitialized_memory", False, undo)
            if not torch.are_deterministic_algorithms_enabled():
                undo.callback(torch.use_deterministic_algorithms, False)
                torch.use_deterministic_algorithms(True, warn_only=True)
        yield


def _turn_tf32_off(undo: ExitStack) -> None:
    """With it, two forms of one product differ by more than the start-up check allows.

    torch has an older and a newer set of switches, and reading an older one raises if they differ.
    """
    backends: Any = torch.backends
    newer = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul]
    for switch in newer:
        undo.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
    for_products, for_cudnn = "highest", True  # as they are if the caller has used only the newer
    with suppress(RuntimeError):
        for_products = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        for_cudnn = backends.cudnn.allow_tf32
    undo.callback(torch.set_float32_matmul_precision, for_products)
    undo.callback(setattr, backends.cudnn, "allow_tf32", for_cudnn)
    torch.set_float32_matmul_precision("highest")
    backends.cudnn.allow_tf32 = False
    for switch in newer:
        switch.fp32_precision = "ieee"


def _set(owner: object, name: str, value: object, undo: ExitStack) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def _n_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _has_kernels(index: int) -> bool:
    """Machine code (sm) serves later cards of its generation, and PTX (compute) all later ones."""
    card = torch.cuda.get_device_capability(index)
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not builds or any(  # a build for ROCm names none
        (int(major), int(minor)) <= card and (kind == "compute" or int(major) == card[0])
        for kind, major, minor in builds
    )
