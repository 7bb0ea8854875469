"""Several jobs' engines as one, so that their members share each call of a batched kernel."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any, TypeAlias

from rltrack.core.task import Arrays
from rltrack.engines.compiled import CompiledEngine
from rltrack.engines.engine import Inputs, T, Work, run_in_step
from rltrack.engines.gpu.batched import BatchedKernel, Slots
from rltrack.engines.learner import Method

Guard: TypeAlias = Callable[[], AbstractContextManager[None]]


class JointEngine:
    """Its members are those of `engines`, in order.

    What is done for one engine alone is done inside its guard, so an error can stay with its job.
    """

    name = "compiled"
    has_failed = False

    def __init__(self, engines: Mapping[CompiledEngine, Guard]) -> None:
        self.setup_seconds = 0.0
        self._engines = engines

    def call(self, method: Method, inputs: Sequence[Inputs | None]) -> Sequence[Arrays]:
        calls: dict[BatchedKernel, dict[int, Inputs]] = defaultdict(dict)
        outputs: list[Arrays] = []
        rest = iter(inputs)
        for engine, guard in self._engines.items():
            own = list(islice(rest, len(engine.learners)))
            results: Sequence[Arrays] = [{}] * len(own)
            if any(own):
                with guard():  # a first or an eager call runs the agent's code, which may raise
                    kernel = engine.kernel(method, own)
                    if isinstance(kernel, Slots):
                        calls[kernel.kernel] |= kernel.by_slot(own)
                        results = kernel.outputs
                    else:
                        results = kernel(own)
            outputs += results
        for batched, by_slot in calls.items():
            batched(by_slot)
        return outputs

    def run(self, work: Iterable[Work[T]]) -> list[T]:
        """The result of work that has raised is None."""
        guards = [guard for engine, guard in self._engines.items() for _ in engine.learners]
        return run_in_step(self, map(_guarded, work, guards))

    def notice_changes(self) -> None:
        for engine in self._engines:
            engine.notice_changes()


def _guarded(work: Work[T], guard: Guard) -> Work[Any]:
    with guard():
        return (yield from work)
