"""One method of an agent as a C program, which the members run one after another."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch

from rltrack.core.task import Arrays
from rltrack.engines.cpu.program import Program
from rltrack.engines.engine import Inputs, Notify, PackedArrays
from rltrack.engines.learner import Learner
from rltrack.engines.tracing import Trace

Turn: TypeAlias = Callable[[Inputs], Arrays]


class NativeKernel:
    """Runs a method for several members. They share only the code, so results are bit-exact."""

    def __init__(self, learners: Sequence[Learner], trace: Trace, notify: Notify) -> None:
        program = Program(trace.tape, lambda: notify(f"Compiling {trace.title}."))
        self.turns = [_bind(program, trace, learner) for learner in learners]
        """For each member, a function from its inputs to its outputs."""

    def __call__(self, inputs: Sequence[Inputs | None]) -> Sequence[Arrays]:
        return [
            {} if arrays is None else turn(arrays)
            for turn, arrays in zip(self.turns, inputs, strict=True)
        ]


def _bind(program: Program, trace: Trace, learner: Learner) -> Turn:
    """To one member's state, and to arrays of its own for the rest."""
    tensors = learner.tensors()
    state = [tensors[name] for name in trace.state]
    inputs = PackedArrays({name: one.numpy(force=True) for name, one in trace.inputs.items()})
    draws = [(distribution, torch.zeros_like(example)) for distribution, example in trace.draws]
    options = torch.tensor([getattr(learner.agent.config, name) for name in trace.options])
    outputs = {name: one.new_zeros(one.shape) for name, one in trace.outputs.items()}
    given = [*map(torch.from_numpy, inputs.values()), *(tensor for _, tensor in draws), options]
    run = program.bind([*state, *given, *outputs.values()])

    places = list(inputs.items())
    fill = learner.agent.random.fill
    drawn = [(distribution, tensor.numpy()) for distribution, tensor in draws]
    results = {name: tensor.numpy() for name, tensor in outputs.items()}

    def turn(arrays: Inputs) -> Arrays:
        if type(arrays) is PackedArrays and arrays.layout == inputs.layout:
            inputs.memory[:] = arrays.memory
        else:
            for name, place in places:
                place[...] = arrays[name]
        for distribution, place in drawn:
            fill(distribution, place)
        run()
        return results

    return turn
