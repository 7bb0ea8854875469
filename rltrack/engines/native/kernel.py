"""One method of an agent as a program in C, on which a trainer's members take turns."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch

from rltrack.engines.engine import Inputs, Notify
from rltrack.engines.learner import Learner
from rltrack.engines.native.feeding import Feeder
from rltrack.engines.native.program import Program
from rltrack.engines.tracing import Trace
from rltrack.plugin.task import Arrays

Turn: TypeAlias = Callable[[Inputs], Arrays]


class NativeKernel:
    """Members share only the code, so each gets the same bits as it would alone."""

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
    inputs = {name: torch.zeros_like(example) for name, example in trace.inputs.items()}
    draws = [(distribution, torch.zeros_like(example)) for distribution, example in trace.draws]
    options = torch.tensor([getattr(learner.agent.config, name) for name in trace.options])
    outputs = {name: one.new_zeros(one.shape) for name, one in trace.outputs.items()}
    given = [*inputs.values(), *(tensor for _, tensor in draws), options]
    run = program.bind([*state, *given, *outputs.values()])

    feed = Feeder({name: tensor.numpy() for name, tensor in inputs.items()}).feed
    fill = learner.agent.random.fill
    drawn = [(distribution, tensor.numpy()) for distribution, tensor in draws]
    results = {name: tensor.numpy() for name, tensor in outputs.items()}

    def turn(arrays: Inputs) -> Arrays:
        feed(arrays)
        for distribution, place in drawn:
            fill(distribution, place)
        run()
        return results

    return turn
