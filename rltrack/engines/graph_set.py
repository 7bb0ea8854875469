"""The traces and kernels of one agent. They are made once, and serve all that are alike."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

import torch

from rltrack.engines.batched import BatchedKernel, Seats
from rltrack.engines.eager import to_tensors
from rltrack.engines.engine import Inputs, Notify
from rltrack.engines.learner import Learner, Method, Tensors
from rltrack.engines.native.kernel import NativeKernel
from rltrack.engines.tracing import Trace, trace
from rltrack.plugin.task import Arrays

Kernel: TypeAlias = Callable[[Sequence[Inputs | None]], Sequence[Arrays]]


def batches_members(device: torch.device) -> bool:
    """On a CPU they take turns on one program instead."""
    return device.type != "cpu"


class GraphSet:
    def __init__(self, device: torch.device, n_seats: int) -> None:
        self.is_batched = batches_members(device)
        self._device = device
        self._traces: dict[Hashable, Trace] = {}
        self.constants: dict[str, object] | None = None
        """What the traces freeze, as a `Watch` lists it."""
        self.resize(n_seats)

    def resize(self, n_seats: int) -> None:
        """A batched kernel has a fixed size, so its members have to be bound again."""
        self._n_seats = n_seats
        self._batched: dict[Hashable, BatchedKernel] = {}
        self._stacks: Tensors = {}

    def bind(
        self,
        method: Method,
        example: Inputs,
        learners: Sequence[Learner],
        first_seat: int,
        notify: Notify,
    ) -> Kernel:
        """The kernel of `method` for these learners. Only the first of its kind is traced."""
        # Agents that are alike may still get other columns from their buffers.
        key = method, *((name, array.shape, array.dtype) for name, array in example.items())
        for learner in () if self.is_batched else learners:
            _give_own_memory(learner)
        if key not in self._traces:
            self._traces[key] = trace(learners[0], method, to_tensors(example, self._device))
        traced = self._traces[key]
        for learner in learners:
            for names in traced.tallies:
                learner.tally(names)
        if not self.is_batched:
            return NativeKernel(learners, traced, notify)
        if key not in self._batched:
            kernel = BatchedKernel(traced, self._n_seats, self._device, notify, self._stacks)
            self._batched[key] = kernel
        return Seats(self._batched[key], first_seat, learners)


def _give_own_memory(learner: Learner) -> None:
    """A program takes each tensor for a whole block, which a slice is not."""
    for tensor in learner.tensors().values():
        if tensor.untyped_storage().nbytes() != tensor.nbytes:
            tensor.data = tensor.detach().clone()
