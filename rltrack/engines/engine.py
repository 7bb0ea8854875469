"""What the loop asks of an engine."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from rltrack.engines.learner import Method
from rltrack.plugin.task import Arrays

T = TypeVar("T")
Notify: TypeAlias = Callable[[str], None]
Inputs: TypeAlias = Mapping[str, np.ndarray]
Work: TypeAlias = Generator[tuple[Method, Inputs], Arrays, T]
"""One member's calls: it yields a method and its inputs, and is sent the outputs."""

# A delayed update goes before the next update, so that the members meet again at that.
_ORDER: list[Method] = ["explore", "prepare", "delayed_update", "update"]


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
        """Turn eager now, and not at the next call, if an agent is no longer as it was traced."""


def run_in_step(engine: Engine, work: Iterable[Work[T]]) -> list[T]:
    """Members that wait for the same method share a call of it."""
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
