"""A trace as a torch graph, batched over seeds, fused by Triton and captured as a CUDA graph."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import TypeAlias

import torch
from torch import Tensor
from torch.fx import GraphModule

from rltrack.engines import torch_internals
from rltrack.engines.devices import is_device_fault
from rltrack.engines.engine import Notify
from rltrack.engines.tracing import Trace
from rltrack.errors import describe
from rltrack.system.compiler import compiling


class Graph:
    """A trace as a function of its arguments and then its outputs, which it writes in place."""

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


Runner: TypeAlias = Callable[[], object]
_Program: TypeAlias = Callable[..., object]

_WARM_UP_CALLS = 2  # libraries set themselves up on first use, which a capture does not allow
_fused: dict[tuple[str, torch.device], _Program] = {}  # for the next trial in this process


def build_runner(trace: Trace, active: Tensor, arguments: list[Tensor], notify: Notify) -> Runner:
    """A function that runs the trace for the seeds that are `active`, in place on `arguments`."""
    with torch.cuda.device(active.device), _restoring([arguments[i] for i in trace.changed]):
        run = uncaptured(trace, active, arguments, notify)
        return _Captured(run, _side_stream(active.device))


def uncaptured(trace: Trace, active: Tensor, arguments: list[Tensor], notify: Notify) -> Runner:
    """As `build_runner`, with a launch for each kernel."""
    is_alone = len(active) == 1  # a kernel is called only if some seed is active, so needs no mask
    arguments = [tensor[0] for tensor in arguments] if is_alone else [active, *arguments]
    graph = Graph(trace)
    make_graph = partial(graph.for_one_seed if is_alone else graph.batch_over_seeds, arguments)

    key = graph.key(arguments), active.device
    if key not in _fused and torch_internals.has_triton():
        try:
            with compiling(key[0], ".fused") as marker:  # torch keeps the kernels themselves
                if not marker.exists():
                    notify(f"Compiling {trace.title} for the GPU. Later runs start sooner.")
                _fused[key] = torch_internals.fuse(make_graph(), arguments)
                marker.touch()
        except Exception as error:
            if is_device_fault(error):
                raise
            notify(f"Warning: {trace.title} runs unfused, which is slower: {describe(error)}.")
    return partial(_fused.get(key) or (graph.run if is_alone else make_graph()), *arguments)


class _Captured:
    """Replays, in one launch, the kernels that `run` launched."""

    def __init__(self, run: Runner, stream: torch.cuda.Stream) -> None:
        self._run = run  # the graph reads its constants by address, so they must stay alive
        self._graph = torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        # The outer context gives the caller its stream back even if the capture fails.
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_CALLS):
                run()
            with (
                _no_garbage_collection(),
                _own_workspace(),
                torch.cuda.graph(self._graph, stream=stream),
            ):
                run()

    def __call__(self) -> None:
        self._graph.replay()


@cache  # torch keeps freed memory apart for every stream
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def _restoring(tensors: list[Tensor]) -> Iterator[None]:
    saved = [tensor.clone() for tensor in tensors]
    try:
        yield
    finally:
        torch.cuda.synchronize()
        for tensor, value in zip(tensors, saved, strict=True):
            tensor.copy_(value)


@contextmanager
def _own_workspace() -> Iterator[None]:
    """torch frees a stream's cuBLAS workspace when any graph that was captured on it is destroyed.

    With none at hand, cuBLAS takes one during the capture, from the graph's private pool. That
    lasts as long as the graph, and once it is forgotten again no other graph can come to use it.
    """
    torch_internals.forget_cublas_workspaces()
    try:
        yield
    finally:
        torch_internals.forget_cublas_workspaces()


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """An earlier run's graph that is destroyed during a capture breaks the capture."""
    was_enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
