"""A trace as one of torch's graphs, which a GPU needs: for one seed, or batched over many."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fx import GraphModule

from rltrack.engines import torch_internals
from rltrack.engines.tracing import Trace


class Graph:
    """Its forms take the trace's arguments and then its outputs, and write into them."""

    def __init__(self, trace: Trace) -> None:
        self._graph = trace.record_graph()
        self._graph.graph.set_codegen(torch.fx.graph.CodeGen())
        self._graph.recompile()
        self._example = trace.arguments
        self._changed = trace.changed

    def run(self, *arguments: Tensor) -> None:
        """As the graph of `for_one_seed`, in fewer operations: it changes state in place."""
        given, places = arguments[: len(self._example)], arguments[len(self._example) :]
        for place, value in zip(places, self._graph(*given), strict=True):
            place.copy_(value)

    def key(self, arguments: Sequence[Tensor]) -> str:
        """Equal for graphs that can share compiled code."""
        nodes = self._graph.graph.find_nodes(op="get_attr")
        constants = [getattr(self._graph, str(node.target)).tolist() for node in nodes]
        shapes = [(tuple(tensor.shape), tensor.dtype) for tensor in arguments]
        return repr((torch.__version__, self._graph.code, self._changed, constants, shapes))

    def batch_over_seeds(self, arguments: Sequence[Tensor]) -> GraphModule:
        """Each argument has a first axis of seeds. Before them comes a mask of the active seeds."""
        pure = torch.vmap(self._without_effects())

        def batched(active: Tensor, *rest: Tensor) -> Tensor:
            written = self._written(rest)
            masked = [
                torch.where(active.view(-1, *[1] * (old.dim() - 1)), new, old)
                for old, new in zip(written, pure(*rest[: len(self._example)]), strict=True)
            ]
            return _write(written, masked, active.device)

        return torch_internals.record(batched, [tensor.clone() for tensor in arguments])

    def for_one_seed(self, arguments: Sequence[Tensor]) -> GraphModule:
        pure = self._without_effects()

        def single(*given: Tensor) -> Tensor:
            values = pure(*given[: len(self._example)])
            return _write(self._written(given), values, given[0].device)

        return torch_internals.record(single, [tensor.clone() for tensor in arguments])

    def _without_effects(self) -> GraphModule:
        """From the trace's arguments to the new values of what it changes, and its outputs."""

        def pure(*given: Tensor) -> list[Tensor]:
            own = [one.clone() if i in self._changed else one for i, one in enumerate(given)]
            outputs = self._graph(*own)
            return [*(own[index] for index in self._changed), *outputs]

        return torch_internals.record_pure(pure, self._example)

    def _written(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        return [*(arguments[index] for index in self._changed), *arguments[len(self._example) :]]


def _write(tensors: Sequence[Tensor], values: Sequence[Tensor], device: torch.device) -> Tensor:
    # A value may be a view of a tensor that is written before it.
    for tensor, value in zip(tensors, [value.clone() for value in values], strict=True):
        tensor.copy_(value)
    # A graph must return something. For a tensor on the CPU, Inductor would need g++.
    return torch.zeros((), device=device)
