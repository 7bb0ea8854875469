"""One method of an agent, compiled over all of a trainer's members."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rltrack.engines import backends, cuda
from rltrack.engines.backends import Notify
from rltrack.engines.eager import to_tensors
from rltrack.engines.learner import Learner, Method, Tensors
from rltrack.engines.staging import Staging
from rltrack.engines.tracing import trace
from rltrack.plugin.task import Arrays


class Kernel:
    """Traces `method` on the `example` inputs. Kernels share `stacks`."""

    def __init__(
        self,
        learners: Sequence[Learner],
        stacks: Tensors,
        method: Method,
        example: Arrays,
        notify: Notify,
    ) -> None:
        n_seeds, device = len(learners), learners[0].device
        inputs = to_tensors(example, device)
        one = trace(learners[0], method, inputs)
        for learner in learners:
            for names in one.tallies:
                learner.tally(names)
        self.state = _stack(learners, one.state, stacks)

        given = one.example[len(one.state) :]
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
        title = f"{type(learners[0].agent).__name__}.{method}"
        backend = cuda if device.type == "cuda" else backends
        self._run = backend.build_runner(one, active, arguments, title, notify)

    def __call__(self, inputs: Sequence[Arrays | None]) -> Sequence[Arrays]:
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
