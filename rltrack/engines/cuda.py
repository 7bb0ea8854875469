"""Making a trace fast on a GPU: fused by Triton where that is present, and captured as a graph."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import TypeAlias

import torch
from torch import Tensor

from rltrack.compiling.cache import compiling
from rltrack.engines import torch_internals
from rltrack.engines.engine import Notify
from rltrack.engines.graphs import Graph
from rltrack.engines.tracing import Trace
from rltrack.errors import describe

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
