"""Several jobs' engines as one, so that their members share each call of a batched kernel."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any

from rltrack.engines.batched import BatchedKernel, Seats
from rltrack.engines.compiled import CompiledEngine
from rltrack.engines.engine import Inputs, T, Work, run_in_step
from rltrack.engines.learner import Method
from rltrack.plugin.task import Arrays


class JointEngine:
    """Its members are those of `engines`, in order.

    `guard` wraps each member's work, given its number, so that an error can stay with its job.
    """

    name = "compiled"

    def __init__(
        self, engines: Sequence[CompiledEngine], guard: Callable[[int, Work[Any]], Work[Any]]
    ) -> None:
        self.setup_seconds = 0.0
        self._engines, self._guard = engines, guard

    def call(self, method: Method, inputs: Sequence[Inputs | None]) -> Sequence[Arrays]:
        calls: dict[BatchedKernel, dict[int, Inputs]] = defaultdict(dict)
        outputs: list[Arrays] = []
        rest = iter(inputs)
        for engine in self._engines:
            own = list(islice(rest, len(engine.learners)))
            if not any(own):
                outputs += [{}] * len(own)
            elif isinstance(kernel := engine.kernel(method, own), Seats):
                calls[kernel.kernel] |= kernel.by_seat(own)
                outputs += kernel.outputs
            else:  # it has just fallen back to eager
                outputs += kernel(own)
        for batched, by_seat in calls.items():
            batched(by_seat)
        return outputs

    def run(self, work: Iterable[Work[T]]) -> list[T]:
        return run_in_step(self, (self._guard(*numbered) for numbered in enumerate(work)))
