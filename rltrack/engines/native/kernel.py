"""One method of an agent as a program in C, on which a trainer's members take turns."""

from collections.abc import Sequence

import torch

from rltrack.engines.engine import Notify
from rltrack.engines.learner import Learner
from rltrack.engines.native.program import Program, fits
from rltrack.engines.tracing import Trace
from rltrack.plugin.task import Arrays


class NativeKernel:
    """Members share only the code, so each gets the same bits as it would alone."""

    def __init__(self, learners: Sequence[Learner], trace: Trace, notify: Notify) -> None:
        program = Program(trace.tape, lambda: notify(f"Compiling {trace.title}."))
        self._turns = [_Turn(program, trace, learner) for learner in learners]

    def __call__(self, inputs: Sequence[Arrays | None]) -> Sequence[Arrays]:
        return [
            {} if arrays is None else turn(arrays)
            for turn, arrays in zip(self._turns, inputs, strict=True)
        ]


class _Turn:
    """The program, bound to one member's state and to arrays of its own."""

    def __init__(self, program: Program, trace: Trace, learner: Learner) -> None:
        tensors = learner.tensors()
        state = [tensors[name] for name in trace.state]
        for tensor, view in zip(state, trace.tape.arguments, strict=False):
            if not fits(tensor, view):  # a slice, say, where the traced copy is dense
                tensor.data = tensor.detach().clone()
        inputs = {name: torch.zeros_like(example) for name, example in trace.inputs.items()}
        draws = [(distribution, torch.zeros_like(example)) for distribution, example in trace.draws]
        options = torch.tensor([getattr(learner.agent.config, name) for name in trace.options])
        outputs = {name: one.new_zeros(one.shape) for name, one in trace.outputs.items()}
        given = [*inputs.values(), *(tensor for _, tensor in draws), options]
        self._run = program.bind([*state, *given, *outputs.values()])

        self._fill = learner.agent.random.fill
        self._inputs = [(name, tensor.numpy()) for name, tensor in inputs.items()]
        self._draws = [(distribution, tensor.numpy()) for distribution, tensor in draws]
        self._outputs = {name: tensor.numpy() for name, tensor in outputs.items()}

    def __call__(self, arrays: Arrays) -> Arrays:
        for name, place in self._inputs:
            place[...] = arrays[name]
        for distribution, place in self._draws:
            self._fill(distribution, place)
        self._run()
        return self._outputs
