"""Tracing one of an agent's methods, and enforcing the tracing rules."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from unittest.mock import patch

import torch
from torch import Tensor
from torch.fx import GraphModule

from rltrack.core.agent import Distribution
from rltrack.engines import torch_internals
from rltrack.engines.learner import Learner, Method, Tensors
from rltrack.engines.tape import Tape, TracingError, record


@dataclass
class Trace:
    """A method as a function of (*state, *inputs, *draws, options). It changes state in place."""

    title: str
    tape: Tape
    record_graph: Callable[[], GraphModule]
    """The same as one of torch's graphs. Call it first while the agent is still as it was."""
    arguments: list[Tensor]
    """Examples of them."""
    state: list[str]
    changed: list[int]
    """Places in `state`."""
    tallies: list[tuple[str, ...]]
    inputs: Tensors
    draws: list[tuple[Distribution, Tensor]]
    options: list[str]
    """The names of the float options, which are the last argument."""
    outputs: Tensors


def trace(learner: Learner, method: Method, inputs: Tensors) -> Trace:
    """Trace a method, leaving the learner unchanged. Float options become inputs of the tape.

    The method runs more than once, so it must be known to change nothing but its tensors.
    """
    inputs = {
        name: one.clone(memory_format=torch.contiguous_format) for name, one in inputs.items()
    }
    draws, tallies = _rehearse(learner, method, inputs)
    for names in tallies:
        learner.tally(names)
    agent, state = learner.agent, learner.tensors()
    config = agent.config
    floats = {name: value for name, value in config if isinstance(value, float)}
    options = torch.tensor(list(floats.values()), device=learner.device)
    outputs: Tensors = {}

    def call(*_: Tensor) -> list[Tensor]:
        # The arguments are the very tensors that the learner holds, so it needs none passed on.
        queue = (values for _, values in draws)
        traced = config.model_copy(update=dict(zip(floats, options, strict=True)))
        with (
            patch.object(agent.random, "draw", lambda *_: next(queue)),
            patch.object(agent, "config", traced),
        ):
            outputs.update(learner.run(method, inputs))
        return list(outputs.values())

    @cache
    def record_graph() -> GraphModule:
        with learner.undoing():
            return torch_internals.record(call, arguments)

    before = {name: _fingerprint(tensor) for name, tensor in state.items()}
    rest = [*inputs.values(), *(values for _, values in draws), options]
    generator = agent.random.generator.bit_generator
    with learner.undoing():
        undrawn = generator.state
        tape = record(call, [*state.values(), *rest])
        if generator.state != undrawn:
            raise TracingError("it draws from `self.random.generator`. Draw through self.random")
        changed = {name for name, tensor in state.items() if _fingerprint(tensor) != before[name]}

    views = dict(zip(state, tape.arguments, strict=False))
    used = [name for name, view in views.items() if view.block in tape.blocks]
    written = {view.block for operation in tape.operations for view in operation.changed}
    arguments = [*(state[name] for name in used), *rest]
    return Trace(
        title=f"{type(agent).__name__}.{method}",
        tape=replace(
            tape, arguments=[*(views[name] for name in used), *tape.arguments[len(state) :]]
        ),
        record_graph=record_graph,
        arguments=[tensor.detach().clone() for tensor in arguments],
        state=used,
        changed=[
            i for i, name in enumerate(used) if name in changed or views[name].block in written
        ],
        tallies=tallies,
        inputs=inputs,
        draws=draws,
        options=list(floats),
        outputs=outputs,
    )


def _fingerprint(tensor: Tensor) -> tuple[int, bytes]:
    # torch counts no change through `.data`, or to batch norm's statistics.
    return torch_internals.times_changed(tensor), tensor.numpy(force=True).tobytes()


def _rehearse(
    learner: Learner, method: Method, inputs: Tensors
) -> tuple[list[tuple[Distribution, Tensor]], list[tuple[str, ...]]]:
    """Run the method once, to learn what it draws and which metrics it sums."""
    draws = []
    draw = learner.agent.random.draw

    def note_draw(distribution: Distribution, shape: tuple[int, ...]) -> Tensor:
        draws.append((distribution, draw(distribution, shape)))
        return draws[-1][1]

    with learner.undoing(), patch.object(learner.agent.random, "draw", note_draw):
        learner.run(method, inputs)
        return draws, list(learner.tallies)
