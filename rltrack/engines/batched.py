"""One method of an agent as one graph over many members, for a GPU. Each has a seat in it."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch

from rltrack.engines import cuda
from rltrack.engines.engine import Inputs, Notify
from rltrack.engines.learner import Learner, Tensors
from rltrack.engines.staging import Staging
from rltrack.engines.tracing import Trace
from rltrack.plugin.randomness import Distribution
from rltrack.plugin.task import Arrays


class BatchedKernel:
    """State lies in `stacks`, a row for each seat. The kernels of one agent share them."""

    def __init__(
        self, one: Trace, n_seats: int, device: torch.device, notify: Notify, stacks: Tensors
    ) -> None:
        examples, given = one.arguments[: len(one.state)], one.arguments[len(one.state) :]
        for name, example in zip(one.state, examples, strict=True):
            if name not in stacks:  # an empty seat is computed too, so it needs valid numbers
                stacks[name] = torch.stack([example.detach().to(device)] * n_seats)
        self._stacks = {name: stacks[name] for name in one.state}

        self._in = Staging([torch.tensor(False), *given], n_seats, device)
        self._out = Staging(list(one.outputs.values()), n_seats, device)
        self._active, *arrays, self._options = self._in.arrays
        self._option_names = one.options
        self._options[:] = given[-1].numpy(force=True)
        self._in.upload()

        # Each seat's own views are made once, here, to keep `__call__` short.
        columns, draws = arrays[: len(one.inputs)], arrays[len(one.inputs) :]
        self._fills: dict[int, Callable[[Distribution, np.ndarray], None]] = {}
        self._inputs = [
            [(name, array[seat, ...]) for name, array in zip(one.inputs, columns, strict=True)]
            for seat in range(n_seats)
        ]
        self._draws = [
            [(kind, array[seat, ...]) for (kind, _), array in zip(one.draws, draws, strict=True)]
            for seat in range(n_seats)
        ]
        self.outputs = [
            {name: array[seat] for name, array in zip(one.outputs, self._out.arrays, strict=True)}
            for seat in range(n_seats)
        ]

        active, *staged = self._in.tensors
        arguments = [*self._stacks.values(), *staged, *self._out.tensors]
        self._run = cuda.build_runner(one, active, arguments, notify)

    def seat(self, seat: int, learner: Learner) -> None:
        """In place of whoever had it. The agent's tensors become views, and it can still run."""
        tensors = learner.tensors()
        for name, stack in self._stacks.items():
            tensors[name].data = stack[seat].copy_(tensors[name].detach())
        self._in.wait()
        self._options[seat] = [getattr(learner.agent.config, name) for name in self._option_names]
        self._fills[seat] = learner.agent.random.fill

    def __call__(self, inputs: Mapping[int, Inputs]) -> None:
        """A GPU is waited for only if there are outputs, so the next batch is drawn meanwhile."""
        self._in.wait()
        self._active[:] = False
        for seat, arrays in inputs.items():
            self._active[seat] = True
            for name, view in self._inputs[seat]:
                view[...] = arrays[name]
            for distribution, view in self._draws[seat]:
                self._fills[seat](distribution, view)
        self._in.upload()
        self._run()
        self._out.download()


class Seats:
    """One job's part of a batched kernel. Called alone, it leaves the other seats as they are."""

    def __init__(self, kernel: BatchedKernel, first: int, learners: Sequence[Learner]) -> None:
        self.kernel, self._first = kernel, first
        self.outputs = kernel.outputs[first : first + len(learners)]
        for seat, learner in enumerate(learners, first):
            kernel.seat(seat, learner)

    def by_seat(self, inputs: Sequence[Inputs | None]) -> dict[int, Inputs]:
        return {seat: one for seat, one in enumerate(inputs, self._first) if one is not None}

    def __call__(self, inputs: Sequence[Inputs | None]) -> Sequence[Arrays]:
        self.kernel(self.by_seat(inputs))
        return self.outputs
