"""Sharing a machine's cores and GPUs among scripts, through their environment variables."""

import os
from contextlib import suppress
from functools import cache

import pynvml

from rltrack.config.command import CommandConfig
from rltrack.errors import InputError
from rltrack.execution.job import Job, thread_limits

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def variables_for(job: Job, config: CommandConfig) -> dict[str, str]:
    """A script that runs alone gets all that it would from a shell."""
    variables: dict[str, str] = {}
    if config.threads:
        variables |= thread_limits(config.threads)
    elif not job.is_alone:
        for name, share in thread_limits(job.cores).items():
            given = os.environ.get(name, "")
            variables[name] = given if given.isdigit() and 0 < int(given) < job.cores else share
    if config.device != "auto" or not job.is_alone:
        own = gpus_of(config.device)
        if own or config.device == "cpu":
            variables[_VISIBLE] = own[job.slot % len(own)] if own else ""
    if not job.is_alone:  # or the first script in JAX would take most of a GPU's memory
        name = "XLA_PYTHON_CLIENT_PREALLOCATE"
        variables[name] = os.environ.get(name, "false")
    return variables


def gpus_of(device: str) -> list[str]:
    """Those that the workers take in turn. Our own torch may be a build that sees none."""
    visible = os.environ.get(_VISIBLE)
    gpus = _installed_gpus() if visible is None else visible.replace(" ", "").split(",")
    gpus = [one for one in gpus if one not in ("", "-1")]
    index = device.partition(":")[2]
    if device.startswith("cuda") and int(index or 0) >= len(gpus):
        raise InputError(f"There is no device {device}. Use --device auto or --device cpu.")
    return [] if device == "cpu" else [gpus[int(index)]] if index else gpus


@cache
def _installed_gpus() -> list[str]:
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        return [str(index) for index in range(pynvml.nvmlDeviceGetCount())]
    return []
