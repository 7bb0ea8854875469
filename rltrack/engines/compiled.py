"""The fast engine: a kernel for each method, checked against the eager engine before it is used."""

import time
from collections.abc import Iterable, Sequence
from functools import partial

import torch
from torch import Tensor

from rltrack.compiling import compiler
from rltrack.engines.devices import is_out_of_memory
from rltrack.engines.eager import EagerEngine
from rltrack.engines.engine import Inputs, Notify, T, Work, run_in_step
from rltrack.engines.graph_set import GraphSet, Kernel
from rltrack.engines.learner import Learner, Method
from rltrack.engines.native.kernel import Turn
from rltrack.engines.tape import TracingError
from rltrack.errors import describe
from rltrack.plugin.task import Arrays

_CALLS_CHECKED = 3
# Loose, because Adam turns rounding in a near-zero gradient into a whole step for that weight.
_TOLERANCE = 0.05


class CompiledEngine:
    """Builds each kernel at its first call. If one fails, every method runs eagerly from then on.

    A method that breaks a tracing rule may change what another's graph has frozen.
    """

    def __init__(self, learners: Sequence[Learner], notify: Notify) -> None:
        self.name = "compiled"
        self.learners = learners
        self.setup_seconds = 0.0
        self._fallback = EagerEngine(learners)
        self._notify = notify
        self._kernels: dict[Method, Kernel] = {}
        self._turns: list[dict[Method, Turn]] = [{} for _ in learners]
        self._graphs = GraphSet(learners[0].device, len(learners))
        self._first_seat, self._is_shared = 0, False
        self._takes_turns = not self._graphs.is_batched
        if self._takes_turns and not compiler.find_compiler():
            notify(f"No C compiler was found, so training is slower. {compiler.ADVICE}")

    def share(self, graphs: GraphSet, first_seat: int) -> None:
        """Run on other jobs' graphs from now on. Each is checked on this job's members too."""
        self._graphs, self._first_seat, self._is_shared = graphs, first_seat, True
        self._forget_kernels()

    def call(self, method: Method, inputs: Sequence[Inputs | None]) -> Sequence[Arrays]:
        return self.kernel(method, inputs)(inputs)

    def kernel(self, method: Method, inputs: Sequence[Inputs | None]) -> Kernel:
        if method not in self._kernels and self.name == "compiled":
            began = time.monotonic()
            self._build(method, inputs)
            self.setup_seconds += time.monotonic() - began
        return self._kernels.get(method) or partial(self._fallback.call, method)

    def run(self, work: Iterable[Work[T]]) -> list[T]:
        """On a CPU a member ends its burst of updates, while its state is in the cache."""
        if not self._takes_turns:
            return run_in_step(self, work)
        results = []
        for index, calls in enumerate(work):
            turns = self._turns[index]
            try:
                method, inputs = next(calls)
                while True:
                    turn = turns.get(method) or partial(self._call_alone, index, method)
                    method, inputs = calls.send(turn(inputs))
            except StopIteration as end:
                results.append(end.value)
        return results

    def _call_alone(self, index: int, method: Method, inputs: Inputs) -> Arrays:
        each = [inputs if n == index else None for n in range(len(self.learners))]
        return self.call(method, each)[index]

    def _build(self, method: Method, inputs: Sequence[Inputs | None]) -> None:
        example = next(arrays for arrays in inputs if arrays is not None)
        try:
            kernel = self._graphs.bind(
                method, example, self.learners, self._first_seat, self._notify
            )
            self._check(kernel, method, [arrays or example for arrays in inputs])
        except Exception as error:
            if self._is_shared and is_out_of_memory(error):
                raise  # fewer jobs at once will do better than eager ones
            agent = type(self.learners[0].agent).__name__
            self._notify(
                f"Warning: {agent} runs eagerly, as {method} did not compile: {_explain(error)}."
            )
            self.name = "eager"
            self._forget_kernels()
        else:
            self._kernels[method] = kernel
            for turns, turn in zip(self._turns, getattr(kernel, "turns", ()), strict=False):
                turns[method] = turn

    def _forget_kernels(self) -> None:
        self._kernels.clear()
        for turns in self._turns:
            turns.clear()

    def _check(self, kernel: Kernel, method: Method, inputs: Sequence[Inputs | None]) -> None:
        """Make a few calls both ways, compare what they give and change, and undo them."""
        originals = [learner.clone() for learner in self.learners]
        reference = EagerEngine([learner.clone() for learner in self.learners])
        try:
            for _ in range(_CALLS_CHECKED):
                pairs = zip(kernel(inputs), reference.call(method, inputs), strict=True)
                for got, wanted in pairs:
                    for name in wanted:
                        _compare(name, torch.tensor(got[name]), torch.tensor(wanted[name]))
            for learner, twin, original in zip(
                self.learners, reference.learners, originals, strict=True
            ):
                start = _flatten(original.agent.parameters())
                changes = [_flatten(one.agent.parameters()) - start for one in (learner, twin)]
                _compare("change of the weights", *changes)
        finally:
            for learner, original in zip(self.learners, originals, strict=True):
                _roll_back(learner, original)


def _explain(error: Exception) -> str:
    return str(error) if isinstance(error, TracingError) else describe(error)


def _flatten(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([torch.zeros(0), *(tensor.detach().cpu().flatten() for tensor in tensors)])


def _compare(what: str, got: Tensor, wanted: Tensor) -> None:
    size, gap = wanted.double().norm(), (got.double() - wanted.double()).norm()
    if size.isfinite() and not gap <= _TOLERANCE * size + 1e-5:
        raise TracingError(f"the engines disagree on the {what}")


def _roll_back(learner: Learner, original: Learner) -> None:
    saved = original.tensors()
    for name, tensor in learner.tensors().items():
        tensor.detach().copy_(saved[name].detach())
    generator = learner.agent.random.generator
    generator.bit_generator.state = original.agent.random.generator.bit_generator.state
