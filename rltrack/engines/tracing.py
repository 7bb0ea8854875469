"""Turning one seed's method into a graph, and that into a graph over all seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.fx import GraphModule

from rltrack.engines import torch_internals
from rltrack.engines.inventory import changes, inventory
from rltrack.engines.learner import Learner, Method, Tensors
from rltrack.plugin.randomness import Distribution


class TracingError(Exception):
    """An agent that says it is traceable breaks one of the rules."""


@dataclass
class Trace:
    """A graph from (*state, *inputs, *draws, options) to the outputs. It changes state in place."""

    graph: GraphModule
    example: list[Tensor]
    state: list[str]
    changed: list[int]
    """Places in `state`."""
    tallies: list[tuple[str, ...]]
    draws: list[tuple[Distribution, Tensor]]
    options: list[str]
    """The names of the float options, which are the last argument."""
    outputs: Tensors

    def run(self, *arguments: Tensor) -> None:
        """As the graph of `for_one_seed`, in fewer operations: it changes state in place."""
        given, places = arguments[: len(self.example)], arguments[len(self.example) :]
        for place, value in zip(places, self.graph(*given), strict=True):
            place.copy_(value)

    def key(self, arguments: Sequence[Tensor]) -> str:
        """Equal for traces that can share compiled code."""
        nodes = self.graph.graph.find_nodes(op="get_attr")
        constants = [getattr(self.graph, str(node.target)).tolist() for node in nodes]
        shapes = [(tuple(tensor.shape), tensor.dtype) for tensor in arguments]
        return repr((self.graph.code, self.changed, constants, shapes))


def trace(original: Learner, method: Method, inputs: Tensors) -> Trace:
    """Trace on a copy of the learner. Float options become an input, not constants of the graph."""
    _refuse_stock_optimizers(original.agent)
    learner = original.clone()
    draws = _rehearse(learner, method, inputs)
    agent, state = learner.agent, learner.tensors()
    config = agent.config
    floats = {name: value for name, value in config if isinstance(value, float)}
    options = torch.tensor(list(floats.values()), device=learner.device)
    outputs: Tensors = {}

    def call(*_: Tensor) -> list[Tensor]:
        # The arguments are the very tensors that the learner holds, so it needs none passed on.
        queue = iter(draws)
        agent.random.draw = lambda *_: next(queue)[1]  # type: ignore[method-assign]
        agent.config = config.model_copy(update=dict(zip(floats, options, strict=True)))
        outputs.update(learner.run(method, inputs))
        return list(outputs.values())

    before = {name: _fingerprint(tensor) for name, tensor in state.items()}
    rest = [*inputs.values(), *(values for _, values in draws), options]
    try:
        graph = torch_internals.record(call, [*state.values(), *rest])
    except RuntimeError as error:
        if "data-dependent" not in str(error) and "_local_scalar_dense" not in str(error):
            raise
        raise TracingError(
            "it branches on, or takes a number out of, a tensor or a float option. Use torch.where"
        ) from error
    if any(torch_internals.draws_randomly(node.target) for node in graph.graph.nodes):
        raise TracingError("it draws from torch's generator. Draw through self.random")

    used = _drop_unused_state(graph, list(state))
    return Trace(
        graph=graph,
        example=[tensor.detach() for tensor in (*(state[name] for name in used), *rest)],
        state=used,
        changed=[i for i, name in enumerate(used) if _fingerprint(state[name]) != before[name]],
        tallies=list(learner.tallies),
        draws=draws,
        options=list(floats),
        outputs=outputs,
    )


def batch_over_seeds(
    one: Trace, arguments: Sequence[Tensor], decompose: bool = True
) -> GraphModule:
    """A graph of (active, *trace's arguments, *outputs), each with a first axis of seeds.

    It writes into the outputs, and into the state of the seeds that are active.
    """
    pure = torch.vmap(_without_effects(one, decompose))

    def batched(active: Tensor, *rest: Tensor) -> Tensor:
        written = _written(one, rest)
        masked = [
            torch.where(active.view(-1, *[1] * (old.dim() - 1)), new, old)
            for old, new in zip(written, pure(*rest[: len(one.example)]), strict=True)
        ]
        return _write(written, masked)

    return torch_internals.record(batched, [tensor.clone() for tensor in arguments])


def for_one_seed(one: Trace, arguments: Sequence[Tensor], decompose: bool = True) -> GraphModule:
    """A graph of (*trace's arguments, *outputs). It writes into the state and the outputs."""
    pure = _without_effects(one, decompose)

    def single(*given: Tensor) -> Tensor:
        return _write(_written(one, given), pure(*given[: len(one.example)]))

    return torch_internals.record(single, [tensor.clone() for tensor in arguments])


def _fingerprint(tensor: Tensor) -> tuple[int, bytes]:
    # torch counts no change through `.data`, or to batch norm's statistics.
    return torch_internals.times_changed(tensor), tensor.numpy(force=True).tobytes()


def _without_effects(one: Trace, decompose: bool) -> GraphModule:
    """A graph from the trace's arguments to the new values of what it changes, and its outputs."""

    def pure(*given: Tensor) -> list[Tensor]:
        own = [tensor.clone() if i in one.changed else tensor for i, tensor in enumerate(given)]
        outputs = one.graph(*own)
        return [*(own[index] for index in one.changed), *outputs]

    return torch_internals.record_pure(pure, one.example, decompose)


def _written(one: Trace, arguments: Sequence[Tensor]) -> list[Tensor]:
    return [*(arguments[index] for index in one.changed), *arguments[len(one.example) :]]


def _write(tensors: Sequence[Tensor], values: Sequence[Tensor]) -> Tensor:
    # A value may be a view of a tensor that is written before it.
    for tensor, value in zip(tensors, [value.clone() for value in values], strict=True):
        tensor.copy_(value)
    return torch.zeros(())  # a graph must return something


def _rehearse(
    learner: Learner, method: Method, inputs: Tensors
) -> list[tuple[Distribution, Tensor]]:
    """Run the method once, to learn what it draws and to catch state that a graph would freeze."""
    draws = []
    draw = learner.agent.random.draw

    def note_draw(distribution: Distribution, shape: tuple[int, ...]) -> Tensor:
        draws.append((distribution, draw(distribution, shape)))
        return draws[-1][1]

    learner.agent.random.draw = note_draw  # type: ignore[method-assign]
    traced = list(learner.tensors().values())
    before = inventory(learner.agent, leave_out=traced)
    with torch.random.fork_rng(devices=[]):
        learner.run(method, inputs)
    if frozen := next(iter(changes(before, inventory(learner.agent, leave_out=traced))), None):
        raise TracingError(
            f"it changes `{frozen}`. Keep such state in a tensor attribute, updated in place"
        )
    return draws


def _refuse_stock_optimizers(agent: nn.Module) -> None:
    for module in agent.modules():
        if any(isinstance(value, torch.optim.Optimizer) for value in vars(module).values()):
            raise TracingError("it uses torch.optim. Optimize with rltrack.nn.Optimizer")


def _drop_unused_state(graph: GraphModule, names: list[str]) -> list[str]:
    # Each argument costs time on every call, and acting needs few of them.
    used = []
    for name, node in zip(names, graph.graph.find_nodes(op="placeholder"), strict=False):
        if node.users:
            used.append(name)
        else:
            graph.graph.erase_node(node)
    graph.graph.set_codegen(torch.fx.graph.CodeGen())
    graph.recompile()
    return used
