"""A tape, compiled. It runs on any tensors that are laid out as the recorded ones were."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from rltrack.compiling import compiler
from rltrack.engines.native import fusion
from rltrack.engines.native.lowering import lower
from rltrack.engines.native.printing import print_loops, print_source
from rltrack.engines.native.steps import Routine, Step
from rltrack.engines.tape import Block, Operation, Tape, View, leaves, map_leaves

_ALIGNMENT = 64
_FAULTS: dict[int, Callable[[], Exception]] = {  # as prelude.h numbers them
    1: partial(IndexError, "An index is out of range."),
    2: partial(ZeroDivisionError, "An integer was divided by zero."),
}


class Program:
    """Without a compiler, all of the tape's operations run in torch."""

    def __init__(self, tape: Tape, announce: Callable[[], None] = lambda: None) -> None:
        outputs = [View.new(view.dtype, view.shape) for view in tape.outputs]
        self._parameters = [*tape.arguments, *outputs]
        given = [view.block for view in self._parameters]
        operations = [*tape.operations, *map(_copying, outputs, tape.outputs)]

        command, target = compiler.find_compiler(), compiler.find_target()
        steps: Sequence[Routine | Operation] = operations
        if command:
            lowered = [step for operation in operations for step in lower(operation, target)]
            steps = print_loops(fusion.fuse(fusion.drop_unused(lowered, given)), set(given))

        blocks = dict.fromkeys(view.block for one in steps for view in (*one.reads, *one.writes))
        self._constants = [block for block in blocks if block.constant is not None]
        self._slots = {block: n for n, block in enumerate([*given, *self._constants], 1)}
        self._offsets, size = _lay_out(steps, self._slots)
        self._workspace = torch.zeros(size, dtype=torch.uint8)  # slot 0, shared by all callers

        self._stages: list[Any] = []  # a call of torch, or a segment's routines
        for is_torch, run in groupby(steps, lambda step: isinstance(step, Operation)):
            alike = list(run)
            self._stages += alike if is_torch else [alike]
        segments = [stage for stage in self._stages if isinstance(stage, list)]
        if command and segments:
            source = print_source(segments, self._address, target.lanes)
            self._library = compiler.build(source, command, target, announce)

    @property
    def in_torch(self) -> list[str]:
        """The operations that are left to torch."""
        return [stage.name for stage in self._stages if isinstance(stage, Operation)]

    def bind(self, tensors: Sequence[Tensor]) -> Callable[[], None]:
        """A function that runs in place on `tensors`: the tape's arguments, then its outputs."""
        for tensor, view in zip(tensors, self._parameters, strict=True):
            if not fits(tensor, view):
                raise ValueError(f"a tensor is not the {view.dtype} {view.shape} that was traced")
        constants = [torch.empty(0, dtype=torch.uint8).set_(b.constant) for b in self._constants]  # type: ignore[arg-type]
        memory = [self._workspace, *(tensor.detach() for tensor in tensors), *constants]
        table = (ctypes.c_void_p * len(memory))(*(tensor.data_ptr() for tensor in memory))
        table.memory = memory  # type: ignore[attr-defined]  # which must live as long

        calls: list[Callable[[], int | None]] = []
        segments = (f"segment{number}" for number in range(len(self._stages)))
        for stage in self._stages:
            if isinstance(stage, Operation):
                calls.append(_bind_operation(stage, partial(self._tensor, memory)))
            else:
                calls.append(partial(self._library[next(segments)], table))

        def run() -> None:
            for call in calls:
                if fault := call():
                    raise _FAULTS[fault]()

        return run

    def _address(self, block: Block) -> str:
        return f"table[{self._slots.get(block, 0)}] + {self._offsets.get(block, 0)}"

    def _tensor(self, memory: list[Tensor], view: View) -> Tensor:
        owner = memory[self._slots.get(view.block, 0)]
        start = owner.storage_offset() * owner.itemsize + self._offsets.get(view.block, 0)
        offset = int(start) // view.dtype.itemsize + view.offset
        empty = torch.empty(0, dtype=view.dtype)
        return empty.set_(owner.untyped_storage(), offset, view.shape, view.strides)


def fits(tensor: Tensor, view: View) -> bool:
    strides = zip(view.shape, tensor.stride(), view.strides, strict=False)
    is_alike = (tensor.dtype, tensor.shape, view.offset) == (view.dtype, view.shape, 0)
    return is_alike and (not view.size or all(n == 1 or own == other for n, own, other in strides))


def _copying(to: View, source: View) -> Operation:
    return Operation(torch.ops.aten.copy_.default, {"self": to, "src": source}, [None], [to])


def _bind_operation(operation: Operation, tensor: Callable[[View], Tensor]) -> Callable[[], None]:
    arguments = map_leaves(operation.arguments, View, tensor)
    places = map_leaves(operation.results, View, tensor)
    operator = operation.operator
    if operation.name == "mm" and places[0] is not None:  # the costly case is spared a copy
        operator, places = partial(torch.ops.aten.mm.out, out=places[0]), [None]

    def call() -> None:
        for place, value in zip(places, leaves(operator(**arguments), Tensor), strict=True):
            if place is not None:
                place.copy_(value)

    return call


def _lay_out(steps: Sequence[Step], elsewhere: dict[Block, int]) -> tuple[dict[Block, int], int]:
    """Each temporary block's place in the workspace, and its size. Reuse keeps it in the cache."""
    uses = [
        [view.block for view in (*step.writes, *step.reads) if view.block not in elsewhere]
        for step in steps
    ]
    last_use = {block: number for number, blocks in enumerate(uses) for block in blocks}
    offsets: dict[Block, int] = {}
    alive: list[tuple[int, int, int]] = []  # start, end, last use
    size = 0
    for number, blocks in enumerate(uses):
        alive = [span for span in alive if span[2] >= number]
        for block in blocks:
            if block not in offsets:
                start, length = 0, -(-block.nbytes // _ALIGNMENT) * _ALIGNMENT
                for taken_from, taken_to, _ in sorted(alive):
                    if start + length <= taken_from:
                        break
                    start = max(start, taken_to)
                offsets[block], size = start, max(size, start + length)
                alive.append((start, start + length, last_use[block]))
    return offsets, size
