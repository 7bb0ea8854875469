"""The fast engine: a kernel for each method, checked against the eager engine before it is used."""

import time
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from rltrack.engines import torch_internals
from rltrack.engines.backends import Notify
from rltrack.engines.eager import EagerEngine
from rltrack.engines.kernel import Kernel
from rltrack.engines.lane import Lane, Method, Tensors
from rltrack.engines.tracing import TracingError
from rltrack.errors import describe
from rltrack.plugin.task import Arrays

_CALLS_CHECKED = 3
# Loose, because Adam turns rounding in a near-zero gradient into a whole step for that weight.
_TOLERANCE = 0.05


class CompiledEngine(EagerEngine):
    """Builds each kernel at its first call. If one fails, every method runs eagerly from then on.

    A method that breaks a tracing rule may change what another's graph has frozen.
    """

    def __init__(self, lanes: Sequence[Lane], notify: Notify) -> None:
        super().__init__(lanes)
        self._notify = notify
        self._stacks: Tensors = {}
        self._kernels: dict[Method, Kernel] = {}
        self._has_given_up = False
        if lanes[0].device.type == "cpu" and not torch_internals.has_cpp_compiler():
            notify("No C++ compiler was found, so graphs run uncompiled. Install g++ for speed.")

    @property
    def name(self) -> str:
        return "eager" if self._has_given_up else "compiled"

    def call(self, method: Method, inputs: Sequence[Arrays | None]) -> Sequence[Arrays]:
        if method not in self._kernels and not self._has_given_up:
            began = time.monotonic()
            self._build(method, inputs)
            self.setup_seconds += time.monotonic() - began
        return super().call(method, inputs) if self._has_given_up else self._kernels[method](inputs)

    def _build(self, method: Method, inputs: Sequence[Arrays | None]) -> None:
        example = next(arrays for arrays in inputs if arrays is not None)
        try:
            kernel = Kernel(self.lanes, self._stacks, method, example, self._notify)
            self._check(kernel, method, inputs)
        except Exception as error:
            agent = type(self.lanes[0].agent).__name__
            self._notify(
                f"Warning: {agent} runs eagerly, as {method} did not compile: {_explain(error)}."
            )
            self._has_given_up = True
        else:
            self._kernels[method] = kernel

    def _check(self, kernel: Kernel, method: Method, inputs: Sequence[Arrays | None]) -> None:
        """Make a few calls both ways, compare what they give and change, and undo them."""
        originals = [lane.clone() for lane in self.lanes]
        reference = EagerEngine([lane.clone() for lane in self.lanes])
        try:
            for _ in range(_CALLS_CHECKED):
                pairs = zip(kernel(inputs), reference.call(method, inputs), strict=True)
                for got, wanted in pairs:
                    for name in wanted:
                        _compare(name, torch.tensor(got[name]), torch.tensor(wanted[name]))
            for lane, twin, original in zip(self.lanes, reference.lanes, originals, strict=True):
                start = _flatten(original.agent.parameters())
                changes = [_flatten(one.agent.parameters()) - start for one in (lane, twin)]
                _compare("change of the weights", *changes)
        finally:
            for lane, original in zip(self.lanes, originals, strict=True):
                _roll_back(lane, original)


def _explain(error: Exception) -> str:
    if isinstance(error, TracingError):
        return str(error)
    if "dynamic shape" in str(error):
        return "a shape depends on values. Keep shapes fixed: mask with torch.where"
    return describe(error)


def _flatten(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([torch.zeros(0), *(tensor.detach().cpu().flatten() for tensor in tensors)])


def _compare(what: str, got: Tensor, wanted: Tensor) -> None:
    size, gap = wanted.double().norm(), (got.double() - wanted.double()).norm()
    if size.isfinite() and not gap <= _TOLERANCE * size + 1e-5:
        raise TracingError(f"the engines disagree on the {what}")


def _roll_back(lane: Lane, original: Lane) -> None:
    saved = original.tensors()
    for name, tensor in lane.tensors().items():
        tensor.detach().copy_(saved[name].detach())
    generator = lane.agent.random.generator
    generator.bit_generator.state = original.agent.random.generator.bit_generator.state
