"""One method of an agent as one graph over all of a trainer's members, for a GPU."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rltrack.engines import cuda
from rltrack.engines.engine import Inputs, Notify
from rltrack.engines.learner import Learner, Tensors
from rltrack.engines.staging import Staging
from rltrack.engines.tracing import Trace
from rltrack.plugin.task import Arrays


class BatchedKernel:
    """The kernels of one engine share `stacks`."""

    def __init__(
        self, learners: Sequence[Learner], one: Trace, notify: Notify, stacks: Tensors
    ) -> None:
        n_seeds, device, inputs = len(learners), learners[0].device, one.inputs
        self.state = _stack(learners, one.state, stacks)

        given = one.arguments[len(one.state) :]
        self._in = Staging([torch.tensor(False), *given], n_seeds, device)
        self._out = Staging(list(one.outputs.values()), n_seeds, device)
        self._active, *arrays, options = self._in.arrays
        options[:] = [[getattr(each.agent.config, k) for k in one.options] for each in learners]
        self._in.upload()

        # Each seed's own views are made once, here, to keep `__call__` short.
        columns, draws = arrays[: len(inputs)], arrays[len(inputs) :]
        self._fills = [learner.agent.random.fill for learner in learners]
        self._inputs = [
            [(name, array[seed, ...]) for name, array in zip(inputs, columns, strict=True)]
            for seed in range(n_seeds)
        ]
        self._draws = [
            [(kind, array[seed, ...]) for (kind, _), array in zip(one.draws, draws, strict=True)]
            for seed in range(n_seeds)
        ]
        self._outputs = [
            {name: array[seed] for name, array in zip(one.outputs, self._out.arrays, strict=True)}
            for seed in range(n_seeds)
        ]

        active, *staged = self._in.tensors
        arguments = [*self.state, *staged, *self._out.tensors]
        self._run = cuda.build_runner(one, active, arguments, notify)

    def __call__(self, inputs: Sequence[Inputs | None]) -> Sequence[Arrays]:
        """A GPU is waited for only if there are outputs, so the next batch is drawn meanwhile."""
        self._in.wait()
        for seed, arrays in enumerate(inputs):
            self._active[seed] = arrays is not None
            if arrays is not None:
                for name, view in self._inputs[seed]:
                    view[...] = arrays[name]
                for distribution, view in self._draws[seed]:
                    self._fills[seed](distribution, view)
        self._in.upload()
        self._run()
        self._out.download()
        return self._outputs


def _stack(learners: Sequence[Learner], names: Sequence[str], stacks: Tensors) -> list[Tensor]:
    """Join the seeds' tensors. Each agent keeps a view of its row, and so still runs eagerly."""
    states = [learner.tensors() for learner in learners]
    for name in names:
        if name not in stacks:
            stacks[name] = torch.stack([state[name].detach() for state in states])
            for state, row in zip(states, stacks[name], strict=True):
                state[name].data = row
    return [stacks[name] for name in names]
