"""What the loop asks of an engine, and the eager engine, which runs any agent in plain torch."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
import torch

from rltrack.core.task import Arrays
from rltrack.engines.learner import Learner, Method, Tensors

T = TypeVar("T")
Notify: TypeAlias = Callable[[str], None]
Inputs: TypeAlias = Mapping[str, np.ndarray]
Work: TypeAlias = Generator[tuple[Method, Inputs], Arrays, T]
"""One member's calls: it yields a method and its inputs, and is sent the outputs."""

# A delayed update goes before the next update, so that the members meet again at that.
_ORDER: list[Method] = ["explore", "prepare", "delayed_update", "update"]


_ALIGNMENT = 64


class PackedArrays(dict[str, np.ndarray]):
    """Arrays like the examples, in one block of `memory`, so that one copy moves them all."""

    def __init__(self, examples: Inputs) -> None:
        self.layout = repr([(name, one.shape, one.dtype) for name, one in examples.items()])
        sizes = [-(-one.nbytes // _ALIGNMENT) * _ALIGNMENT for one in examples.values()]
        block = torch.zeros(sum(sizes), dtype=torch.uint8).numpy()  # torch aligns it
        self.memory = block.data
        for (name, one), start in zip(examples.items(), accumulate([0, *sizes]), strict=False):
            self[name] = np.ndarray(one.shape, one.dtype, block, start)


class Engine(Protocol):
    """Runs the methods of some members' agents. A method's outputs last until its next call."""

    name: str
    """`eager` or `compiled`."""
    has_failed: bool
    """Whether it is eager for a reason other than the agent, which another run may not have."""
    setup_seconds: float
    """Time spent compiling, which the caller may take and reset."""

    def call(self, method: Method, inputs: Sequence[Inputs | None]) -> Sequence[Arrays]:
        """Run `method` for each member that has inputs."""

    def run(self, work: Iterable[Work[T]]) -> list[T]:
        """Make all the calls of each member's work, and give what each returns."""

    def notice_changes(self) -> None:
        """Switch to eager now, not at the next call, if an agent has changed since tracing."""


def run_in_step(engine: Engine, work: Iterable[Work[T]]) -> list[T]:
    """Run the members' work together, batching their calls of the same method."""
    each = list(work)
    results: list[Any] = [None] * len(each)
    waiting: dict[int, tuple[Method, Inputs]] = {}

    def resume(index: int, outputs: Any) -> None:
        try:
            waiting[index] = each[index].send(outputs)
        except StopIteration as end:
            results[index] = end.value

    for index in range(len(each)):
        resume(index, None)
    while waiting:
        method = min((method for method, _ in waiting.values()), key=_ORDER.index)
        inputs = {n: waiting.pop(n)[1] for n in sorted(waiting) if waiting[n][0] == method}
        outputs = engine.call(method, [inputs.get(index) for index in range(len(each))])
        for index in inputs:
            resume(index, outputs[index])
    return results


class EagerEngine:
    name = "eager"
    has_failed = False

    def __init__(self, learners: Sequence[Learner]) -> None:
        self.learners = learners
        self.setup_seconds = 0.0

    def call(self, method: Method, inputs: Sequence[Inputs | None]) -> Sequence[Arrays]:
        return [
            {} if arrays is None else _call(learner, method, arrays)
            for learner, arrays in zip(self.learners, inputs, strict=True)
        ]

    def run(self, work: Iterable[Work[T]]) -> list[T]:
        return run_in_step(self, work)

    def notice_changes(self) -> None:
        pass


def to_tensors(arrays: Inputs, device: torch.device) -> Tensors:
    return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}


def _call(learner: Learner, method: Method, arrays: Inputs) -> Arrays:
    run = learner.run_with_own_rng if learner.may_draw_from_torch else learner.run
    # As in a graph, what a method does to its inputs reaches neither the envs nor the next method.
    copies = {name: array.copy() for name, array in arrays.items()}
    outputs = run(method, to_tensors(copies, learner.device))
    return {name: tensor.numpy(force=True) for name, tensor in outputs.items()}
