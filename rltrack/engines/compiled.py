"""The fast engine: a kernel for each method, checked against the eager engine before it is used."""

import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TypeAlias, get_args

import torch
from torch import Tensor

from rltrack.core.task import Arrays
from rltrack.engines.cpu.kernel import NativeKernel, Turn
from rltrack.engines.devices import is_device_fault, is_out_of_memory
from rltrack.engines.engine import EagerEngine, Inputs, Notify, T, Work, run_in_step, to_tensors
from rltrack.engines.gpu.batched import BatchedKernel, Slots
from rltrack.engines.learner import Learner, Method, Tensors
from rltrack.engines.tape import TracingError
from rltrack.engines.tracing import Trace, trace
from rltrack.engines.untraced_state import Watch, difference
from rltrack.errors import describe
from rltrack.system import compiler

Kernel: TypeAlias = Callable[[Sequence[Inputs | None]], Sequence[Arrays]]


def batches_members(device: torch.device) -> bool:
    """Whether members run in one batched kernel. On a CPU they run one after another."""
    return device.type != "cpu"


class GraphSet:
    def __init__(self, device: torch.device, n_slots: int) -> None:
        self.is_batched = batches_members(device)
        self._device = device
        self._traces: dict[Hashable, Trace] = {}
        self.constants: dict[str, object] | None = None
        """What the traces freeze, as a `Watch` lists it."""
        self.resize(n_slots)

    def resize(self, n_slots: int) -> None:
        """A batched kernel has a fixed size, so its members have to be bound again."""
        self._n_slots = n_slots
        self._batched: dict[Hashable, BatchedKernel] = {}
        self._stacks: Tensors = {}

    def bind(
        self,
        method: Method,
        example: Inputs,
        learners: Sequence[Learner],
        first_slot: int,
        notify: Notify,
    ) -> Kernel:
        """The kernel of `method` for these learners. Only the first of its kind is traced."""
        # Agents that are alike may still get other columns from their buffers.
        key = method, *((name, array.shape, array.dtype) for name, array in example.items())
        for learner in () if self.is_batched else learners:
            _give_own_memory(learner)
        if key not in self._traces:
            self._traces[key] = trace(learners[0], method, to_tensors(example, self._device))
        traced = self._traces[key]
        for learner in learners:
            for names in traced.tallies:
                learner.tally(names)
        if not self.is_batched:
            return NativeKernel(learners, traced, notify)
        if key not in self._batched:
            kernel = BatchedKernel(traced, self._n_slots, self._device, notify, self._stacks)
            self._batched[key] = kernel
        return Slots(self._batched[key], first_slot, learners)


def _give_own_memory(learner: Learner) -> None:
    """A program takes each tensor for a whole block, which a slice is not."""
    for tensor in learner.tensors().values():
        if tensor.untyped_storage().nbytes() != tensor.nbytes:
            tensor.data = tensor.detach().clone()


_CALLS_CHECKED = 3
# Loose, because Adam turns rounding in a near-zero gradient into a whole step for that weight.
_TOLERANCE = 0.05


class CompiledEngine:
    """Builds each kernel at its first call. If one fails, every method runs eagerly from then on.

    A method that breaks a tracing rule may change what another's graph has frozen. So may others
    who hold the agent, such as callbacks: `is_exposed` says whether there are any.
    """

    def __init__(
        self, learners: Sequence[Learner], notify: Notify, is_exposed: bool = True
    ) -> None:
        self.name, self.has_failed = "compiled", False
        self.learners = learners
        self.setup_seconds = 0.0
        self._fallback = EagerEngine(learners)
        self._notify = notify
        self._watches: list[Watch] = []
        self._keeps_watch = is_exposed
        self._kernels: dict[Method, Kernel] = {}
        self._turns: list[dict[Method, Turn]] = [{} for _ in learners]
        self._forget_kernels()
        self._graphs = GraphSet(learners[0].device, len(learners))
        self._first_slot, self._is_shared = 0, False
        self._takes_turns = not self._graphs.is_batched
        if self._takes_turns and not compiler.find_compiler():
            notify(f"No C compiler was found, so training is slower. {compiler.ADVICE}")

    def share(self, graphs: GraphSet, first_slot: int) -> None:
        """Run on other jobs' graphs from now on. Each is checked on this job's members too."""
        self._graphs, self._first_slot, self._is_shared = graphs, first_slot, True
        self._forget_kernels()

    def call(self, method: Method, inputs: Sequence[Inputs | None]) -> Sequence[Arrays]:
        return self.kernel(method, inputs)(inputs)

    def kernel(self, method: Method, inputs: Sequence[Inputs | None]) -> Kernel:
        """Return the kernel. Call it next with these inputs: building it may begin that call."""
        self.notice_changes()
        if method not in self._kernels and self.name == "compiled":
            return self._first_kernel(method, inputs)
        return self._kernels.get(method) or partial(self._fallback.call, method)

    def notice_changes(self) -> None:
        for index, watch in enumerate(self._watches if self._keeps_watch else ()):
            if not watch.is_untouched():
                try:
                    self._watches[index] = Watch(self.learners[index])
                    if place := self._watches[index].change_since(watch):
                        raise TracingError(
                            f"`{place}` has changed. A graph follows only tensors that are "
                            "changed in place"
                        )
                except Exception as error:
                    self._turn_eager(" from here on", error)
                    return

    def run(self, work: Iterable[Work[T]]) -> list[T]:
        """Run each member's work. On a CPU, one finishes its updates while its state is cached."""
        if not self._takes_turns:
            return run_in_step(self, work)
        results = []
        for index, calls in enumerate(work):
            turns = self._turns[index]
            try:
                method, inputs = next(calls)
                while True:
                    method, inputs = calls.send(turns[method](inputs))
            except StopIteration as end:
                results.append(end.value)
        return results

    def _call_alone(self, index: int, method: Method, inputs: Inputs) -> Arrays:
        each = [inputs if n == index else None for n in range(len(self.learners))]
        return self.call(method, each)[index]

    def _take_turn_watched(self, index: int, method: Method, turn: Turn, inputs: Inputs) -> Arrays:
        if self._watches[index].is_untouched():
            return turn(inputs)
        return self._call_alone(index, method, inputs)

    def _first_kernel(self, method: Method, inputs: Sequence[Inputs | None]) -> Kernel:
        """One member makes its call eagerly, and in earnest, since not all can be undone.

        If it has broken a rule, the call stands. If not, it is undone, and made by the kernel.
        """
        began, context = time.monotonic(), f", as {method} did not compile"
        first = next(index for index, arrays in enumerate(inputs) if arrays is not None)
        alone = [arrays if index == first else None for index, arrays in enumerate(inputs)]
        learner = self.learners[first]
        try:
            self._start_watching()
            undo = learner.undoing()
        except Exception as error:
            self._turn_eager(context, error)
            return self.kernel(method, inputs)
        try:
            with self._watches[first].observing(learner):
                outputs = self._fallback.call(method, alone)[first]
        except TracingError as error:
            self._turn_eager(context, error)
            others = [None if index == first else arrays for index, arrays in enumerate(inputs)]
            rest = self._fallback.call(method, others)
            return lambda _: [*rest[:first], outputs, *rest[first + 1 :]]
        undo.close()
        try:
            self._build(method, inputs)
        except Exception as error:
            self._turn_eager(context, error)
        self.setup_seconds += time.monotonic() - began
        return self.kernel(method, inputs)

    def _start_watching(self) -> None:
        self._watches = [Watch(learner) for learner in self.learners]
        self._keeps_watch |= self._watches[0].has_own_code
        self._graphs.constants = self._graphs.constants or self._watches[0].constants
        for watch in self._watches:
            watch.refuse_shared_memory()
            if place := difference(watch.constants, self._graphs.constants):
                raise TracingError(
                    f"`{place}` differs between seeds or jobs that share a graph. Keep it in a "
                    "tensor attribute"
                )

    def _build(self, method: Method, inputs: Sequence[Inputs | None]) -> None:
        example = next(arrays for arrays in inputs if arrays is not None)
        kernel = self._graphs.bind(method, example, self.learners, self._first_slot, self._notify)
        self._check(kernel, method, [arrays or example for arrays in inputs])
        self._watches = [Watch(learner) for learner in self.learners]  # binding may move tensors
        self._kernels[method] = kernel
        for index, turn in enumerate(getattr(kernel, "turns", ())):
            watched = partial(self._take_turn_watched, index, method, turn)
            self._turns[index][method] = watched if self._keeps_watch else turn

    def _turn_eager(self, context: str, error: Exception) -> None:
        if is_device_fault(error):
            raise error
        if self._is_shared and is_out_of_memory(error):
            raise error  # fewer jobs at once will do better than eager ones
        self.name, self.has_failed = "eager", not isinstance(error, TracingError)
        reason = describe(error) if self.has_failed else error
        agent = type(self.learners[0].agent).__name__
        self._notify(f"Warning: {agent} runs eagerly{context}: {reason}.")
        # Members go in the eager engine's order, as after a resume: they may share a generator.
        self._takes_turns, self._watches = False, []
        self._forget_kernels()

    def _forget_kernels(self) -> None:
        self._kernels.clear()
        for index, turns in enumerate(self._turns):
            turns |= {one: partial(self._call_alone, index, one) for one in get_args(Method)}

    def _check(self, kernel: Kernel, method: Method, inputs: Sequence[Inputs | None]) -> None:
        """Make a few calls both ways, compare what they give and change, and undo them."""
        got, got_changes = self._try(kernel, inputs)
        wanted, wanted_changes = self._try(partial(self._fallback.call, method), inputs)
        for ours, theirs in zip(got, wanted, strict=True):
            for name in theirs:
                _compare(name, ours[name], theirs[name])
        for changes in zip(got_changes, wanted_changes, strict=True):
            _compare("change of the weights", *changes)

    def _try(
        self, kernel: Kernel, inputs: Sequence[Inputs | None]
    ) -> tuple[list[Tensors], list[Tensor]]:
        """The outputs of each call and member, and each member's change of weights."""
        agents = [learner.agent for learner in self.learners]
        starts = [_flatten(agent.parameters()) for agent in agents]
        with ExitStack() as undo:
            for learner in self.learners:
                undo.enter_context(learner.undoing())
            outputs = [
                {name: torch.tensor(array) for name, array in arrays.items()}
                for _ in range(_CALLS_CHECKED)
                for arrays in kernel(inputs)
            ]
            ends = [_flatten(agent.parameters()) for agent in agents]
        return outputs, [end - start for start, end in zip(starts, ends, strict=True)]


def _flatten(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([torch.zeros(0), *(tensor.detach().cpu().flatten() for tensor in tensors)])


def _compare(what: str, got: Tensor, wanted: Tensor) -> None:
    size, gap = wanted.double().norm(), (got.double() - wanted.double()).norm()
    if size.isfinite() and not gap <= _TOLERANCE * size + 1e-5:
        raise TracingError(f"the engines disagree on the {what}")
