"""Whether jobs fit in memory. The estimates err low, so that what would fit is not refused."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import psutil
import torch
from torch.overrides import TorchFunctionMode

from rltrack.core.options import OnPolicyConfig, Options
from rltrack.demos.transitions import Demos
from rltrack.engines.devices import process_set_up
from rltrack.errors import InputError
from rltrack.nn.config import NetworkConfig
from rltrack.system.machine import FOR_A_CLUSTER
from rltrack.text import cell

if TYPE_CHECKING:
    from rltrack.training.plan import Plan

_ENV_BYTES = 2_000
_ENV_PROCESS_BYTES = 20 * 10**6
_WORKER_BYTES = 200 * 10**6
_CUDA_CONTEXT_BYTES = 500 * 10**6
_COPIES_OF_A_WEIGHT = 4  # itself, the optimizer's two averages, and the best policy's
_COPIES_IN_AN_UPDATE = 5  # the gradient, and what the optimizer works out from it


class TooLargeError(InputError):
    """More memory is needed than there is."""


class Need(NamedTuple):
    what: str
    size: int
    """In bytes."""
    keys: Mapping[str, Any]
    """The settings that decide it."""
    is_on_device: bool = False
    passing: int = 0
    """More bytes, which seeds need only in turn."""


@dataclass(frozen=True)
class Load:
    """How many seeds are in memory at once."""

    seeds: int
    seeds_key: str = "seeds"
    workers: int = 0
    """Processes beside this one, each with that many seeds."""
    gpus: int = 1
    """Over which the workers are spread."""


def needs_of_a_seed(plan: "Plan") -> list[Need]:
    options, task, env = plan.agent_options, plan.task, plan.config.env
    rollout = {}
    if isinstance(options, OnPolicyConfig):
        rollout = {"agent.n_steps": options.n_steps, "env.n_envs": env.n_envs}
    rows = plan.batch_size
    batch_keys = {"agent.batch_size": rows} if options.batch_size else rollout
    network = _measure_network(plan)
    shaping = _shaping(options, network.width)
    row_bytes = 2 * task.obs_size * (1 if task.obs_is_image else 4) + 4 * network.width
    buffer_bytes = plan.buffer.bytes_needed(plan.buffer_options, options, task)
    if plan.obs_dtype == np.float64 and env.normalize_obs:  # a replay stores them as they came
        buffer_bytes += getattr(plan.buffer_options, "capacity", 0) * 2 * 4 * task.obs_size
    env_bytes = _ENV_PROCESS_BYTES if env.subprocesses else _ENV_BYTES
    return [
        Need("buffers", buffer_bytes, _largest("buffer", plan.buffer_options) or rollout),
        Need("networks", network.size, shaping, is_on_device=True, passing=network.passing),
        Need("batches", rows * row_bytes, batch_keys, is_on_device=True),
        Need("envs", env.n_envs * env_bytes, {"env.n_envs": env.n_envs}),
    ]


def need_of_demos(plan: "Plan", stored: bytes) -> Need:
    """Each seed fills a buffer of its own, from one copy that a job has unpacked."""
    demos = Demos.from_bytes(stored)
    size = unpacked = sum(column.nbytes for column in demos.columns.values())
    if not plan.buffer.on_policy:
        options = plan.buffer_options.model_copy(update={"capacity": len(demos)})
        size = plan.buffer.bytes_needed(options, plan.agent_options, plan.task)
    keys = {"demos.episodes": len(demos.returns())}
    return Need("demonstrations", size, keys, passing=unpacked)


def check_memory(needs: Sequence[Need], device: torch.device, load: Load) -> None:
    """Raise TooLargeError, naming the keys behind the largest need, unless `load` fits."""
    if FOR_A_CLUSTER.get():
        return
    jobs = max(load.workers, 1)
    totals = [one._replace(size=jobs * (load.seeds * one.size + one.passing)) for one in needs]
    totals.append(Need("workers", load.workers * _WORKER_BYTES, {}))
    if device.type == "cuda":
        _check_gpu([one for one in totals if one.is_on_device], device, load)
        totals = [one for one in totals if not one.is_on_device]
    _check(totals, _memory_of(torch.device("cpu")), "this machine has", load)


def _check_gpu(needs: Sequence[Need], device: torch.device, load: Load) -> None:
    contexts = Need("workers", load.workers * _CUDA_CONTEXT_BYTES, {}, is_on_device=True)
    room = _memory_of(device) * min(load.gpus, max(load.workers, 1))
    _check([*needs, contexts], room, "the GPU memory here is", load)


def _check(needs: Sequence[Need], room: float, whose: str, load: Load) -> None:
    if (total := sum(need.size for need in needs)) <= room:
        return
    largest = max(needs, key=lambda need: need.size)
    counts = {load.seeds_key: load.seeds, "tune.workers": load.workers}
    keys = {key: value for key, value in {**largest.keys, **counts}.items() if value not in (0, 1)}
    rest = f" ({_gb(total)} with all else)" if largest.size <= room else ""
    advice = " or ".join(f"{key} ({cell(value)})" for key, value in keys.items())
    raise TooLargeError(
        f"The {largest.what} need at least {_gb(largest.size)}{rest}, and {whose} {_gb(room)}. "
        + (f"Lower {advice}." if advice else "Make them smaller.")
    )


def _gb(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


def _memory_of(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if sys.platform == "linux":
        import proclimits

        if container := proclimits.get_memory_budget():
            return container.limit
    return psutil.virtual_memory().total


def _largest(kind: str, options: Options) -> dict[str, int]:
    counts = [(value, name) for name, value in options if type(value) is int]
    return {f"{kind}.{name}": value for value, name in sorted(counts)[-1:]}


def _shaping(options: Options, width: int) -> dict[str, Any]:
    """The options with the largest size of which the widest layer is a multiple."""

    def factor(value: Any) -> int:
        sizes = value if isinstance(value, list) else [value]
        return max((n for n in sizes if type(n) is int and n > 0 and width % n == 0), default=0)

    values = options.model_dump(mode="json")
    largest = max([1, *map(factor, values.values())])
    return {f"agent.{name}": value for name, value in values.items() if factor(value) == largest}


class _Network(TorchFunctionMode):
    """Adds up an agent's layers as they are made, and stops before one that cannot fit."""

    def __init__(self, room: float, seeds: int) -> None:
        super().__init__()
        self.size = self.passing = self.width = 0
        self._room, self._seeds = room, seeds

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.empty:  # from which every layer of torch has its weights
            weights = func(*args, **kwargs | {"device": "meta"})
            self.size += _COPIES_OF_A_WEIGHT * weights.nbytes
            self.passing = max(self.passing, _COPIES_IN_AN_UPDATE * weights.nbytes)
            self.width = max([self.width, *weights.shape[:1]])
            if self._seeds * self.size + self.passing > self._room:
                raise TooLargeError
        return func(*args, **kwargs)


def _measure_network(plan: "Plan") -> _Network:
    options = plan.agent_options
    network = _Network(_memory_of(plan.device), len(plan.config.seeds))
    if isinstance(options, NetworkConfig):  # orthogonal weights are slow to make
        options = options.model_copy(update={"init": "torch"})
    # Any other fault of the constructor's is for the run to report, with its traceback.
    with process_set_up(torch.device("cpu")), suppress(Exception), network:
        plan.agent(options, plan.task)
    return network
