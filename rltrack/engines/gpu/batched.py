"""One method of an agent as one graph over many members, for a GPU. Each has a slot in it."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from rltrack.core.agent import Distribution
from rltrack.core.task import Arrays
from rltrack.engines.engine import Inputs, Notify
from rltrack.engines.gpu import cuda
from rltrack.engines.learner import Learner, Tensors
from rltrack.engines.tracing import Trace

_ALIGNMENT = 64  # compiled kernels assume it


class Staging:
    """For each example, a NumPy array and a tensor with a row per seed. One transfer moves all.

    On a CPU the arrays and the tensors are the same bytes, and there is nothing to move.
    """

    def __init__(self, examples: Sequence[Tensor], n_seeds: int, device: torch.device) -> None:
        starts = [0]
        for example in examples:
            starts.append(starts[-1] + -(-n_seeds * example.nbytes // _ALIGNMENT) * _ALIGNMENT)
        is_apart = device.type == "cuda" and starts[-1] > 0
        self._host = torch.zeros(starts[-1], dtype=torch.uint8, pin_memory=is_apart)
        self._device = self._host.to(device)
        self._uploaded = torch.cuda.Event() if is_apart else None

        def views(block: Tensor) -> list[Tensor]:
            return [
                block[start : start + n_seeds * example.nbytes]
                .view(example.dtype)
                .view(n_seeds, *example.shape)
                for start, example in zip(starts, examples, strict=False)
            ]

        self.arrays = [view.numpy() for view in views(self._host)]
        self.tensors = views(self._device)

    def upload(self) -> None:
        """Queue the transfer behind what the GPU is doing. `wait` before changing the arrays."""
        if self._uploaded:
            self._device.copy_(self._host, non_blocking=True)
            self._uploaded.record()

    def wait(self) -> None:
        if self._uploaded:
            self._uploaded.synchronize()

    def download(self) -> None:
        if self._uploaded:
            self._host.copy_(self._device)


class BatchedKernel:
    """Runs a method for all slots. `stacks` has a row of state per slot, shared between kernels."""

    def __init__(
        self, one: Trace, n_slots: int, device: torch.device, notify: Notify, stacks: Tensors
    ) -> None:
        examples, given = one.arguments[: len(one.state)], one.arguments[len(one.state) :]
        for name, example in zip(one.state, examples, strict=True):
            if name not in stacks:  # an empty slot is computed too, so it needs valid numbers
                stacks[name] = torch.stack([example.detach().to(device)] * n_slots)
        self._stacks = {name: stacks[name] for name in one.state}

        self._in = Staging([torch.tensor(False), *given], n_slots, device)
        self._out = Staging(list(one.outputs.values()), n_slots, device)
        self._active, *arrays, self._options = self._in.arrays
        self._option_names = one.options
        self._options[:] = given[-1].numpy(force=True)
        self._in.upload()

        # Each slot's own views are made once, here, to keep `__call__` short.
        columns, draws = arrays[: len(one.inputs)], arrays[len(one.inputs) :]
        self._fills: dict[int, Callable[[Distribution, np.ndarray], None]] = {}
        self._inputs = [
            [(name, array[slot, ...]) for name, array in zip(one.inputs, columns, strict=True)]
            for slot in range(n_slots)
        ]
        self._draws = [
            [(kind, array[slot, ...]) for (kind, _), array in zip(one.draws, draws, strict=True)]
            for slot in range(n_slots)
        ]
        self.outputs = [
            {name: array[slot] for name, array in zip(one.outputs, self._out.arrays, strict=True)}
            for slot in range(n_slots)
        ]

        active, *staged = self._in.tensors
        arguments = [*self._stacks.values(), *staged, *self._out.tensors]
        self._run = cuda.build_runner(one, active, arguments, notify)

    def assign(self, slot: int, learner: Learner) -> None:
        """Give a slot to a learner. Its tensors become views of that row, and it can still run."""
        tensors = learner.tensors()
        for name, stack in self._stacks.items():
            tensors[name].data = stack[slot].copy_(tensors[name].detach())
        self._in.wait()
        self._options[slot] = [getattr(learner.agent.config, name) for name in self._option_names]
        self._fills[slot] = learner.agent.random.fill

    def __call__(self, inputs: Mapping[int, Inputs]) -> None:
        """A GPU is waited for only if there are outputs, so the next batch is drawn meanwhile."""
        self._in.wait()
        self._active[:] = False
        for slot, arrays in inputs.items():
            self._active[slot] = True
            for name, view in self._inputs[slot]:
                view[...] = arrays[name]
            for distribution, view in self._draws[slot]:
                self._fills[slot](distribution, view)
        self._in.upload()
        self._run()
        self._out.download()


class Slots:
    """One job's part of a batched kernel. Called alone, it leaves the other slots as they are."""

    def __init__(self, kernel: BatchedKernel, first: int, learners: Sequence[Learner]) -> None:
        self.kernel, self._first = kernel, first
        self.outputs = kernel.outputs[first : first + len(learners)]
        for slot, learner in enumerate(learners, first):
            kernel.assign(slot, learner)

    def by_slot(self, inputs: Sequence[Inputs | None]) -> dict[int, Inputs]:
        return {slot: one for slot, one in enumerate(inputs, self._first) if one is not None}

    def __call__(self, inputs: Sequence[Inputs | None]) -> Sequence[Arrays]:
        self.kernel(self.by_slot(inputs))
        return self.outputs
