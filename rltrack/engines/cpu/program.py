"""A tape as a compiled C program: its source, its memory, and running it on an agent's tensors."""

import ctypes
from collections import Counter
from collections.abc import Callable, Container, Sequence
from functools import partial
from importlib.resources import files
from itertools import groupby
from math import prod
from typing import Any

import torch
from torch import Tensor

from rltrack.engines.cpu import steps as fusion
from rltrack.engines.cpu.lowering import lower
from rltrack.engines.cpu.second_core import BOARD
from rltrack.engines.cpu.steps import C_TYPES, Loop, Routine, Step, in_parts, loop_axes, nest
from rltrack.engines.tape import Block, Operation, Tape, View, leaves, map_leaves
from rltrack.system import compiler

_ELEMENTS_WORTH_SHARING = 2**15


def print_loops(steps: Sequence[Step], kept: Container[Block]) -> list[Routine | Operation]:
    """Print the loops as C. A value used by one loop stays in a register, unless it is `kept`."""
    users = Counter(
        block for step in steps for block in {view.block for view in (*step.reads, *step.writes)}
    )
    return [
        _print_loop(step, lambda view: view.block in kept or users[view.block] > 1)
        if isinstance(step, Loop)
        else step
        for step in steps
    ]


def print_source(
    segments: Sequence[Sequence[Routine]], address: Callable[[Block], str], lanes: int
) -> str:
    """Defines `int segment0(char **table, void *board)` and so on, which return a fault or 0."""
    names: dict[str, str] = {}  # equal routines, as of twin networks, are compiled once
    tasks: list[str] = []
    callers = []
    for number, routines in enumerate(segments):
        callers.append(f"int segment{number}(char **table, void *board) {{")
        callers.append("int fault[1] = {0};\nunsigned mode = flush_denormals();")
        for routine in routines:
            views = [*routine.writes, *routine.reads]
            types = [C_TYPES[view.dtype] for view in views]
            parameters = "".join(f", {kind} *restrict p{n}" for n, kind in enumerate(types))
            pointers = "".join(
                f", ({kind} *)({address(view.block)}) + {view.offset}"
                for kind, view in zip(types, views, strict=True)
            )
            if routine.n_parts > 1:
                parameters, pointers = f", i64 part{parameters}", f", part{pointers}"
            text = f"(int *restrict fault{parameters}) {{\n{routine.body}\n}}"
            call = f"{names.setdefault(text, f'routine{len(names)}')}(fault{pointers});"
            if routine.n_parts > 1:
                task = f"task{len(tasks)}"
                tasks.append(f"ROUTINE {task}(char **table, int *fault, i64 part) {{ {call} }}")
                call = f"share(board, {task}, table, fault, {routine.n_parts});"
            callers.append(call)
        callers.append("restore_denormals(mode);\nreturn *fault;\n}")
    headers = ["prelude.h", *(["second_core.h"] if tasks else [])]
    prelude = (files(__package__).joinpath(name).read_text("utf-8") for name in headers)
    definitions = (f"ROUTINE {name}{text}" for text, name in names.items())
    return "\n".join([f"#define LANES {lanes}", *prelude, *definitions, *tasks, *callers, ""])


def _print_loop(loop: Loop, is_stored: Callable[[View], bool]) -> Routine:
    written = dict.fromkeys(loop.writes)
    stored = [view for view in written if is_stored(view)]
    read = [view for view in dict.fromkeys(loop.reads) if view not in written]
    views = [*stored, *read]
    (heads, indices), n_parts = nest(views), 1
    if prod(loop.shape) >= _ELEMENTS_WORTH_SHARING:
        (length, _), *inner = loop_axes(views)
        heads[0], n_parts = in_parts("i0", length, 1, multiple=1 if inner else _ALIGNMENT)
    places = {view: f"p{n}[{indices[n]}]" for n, view in enumerate(views)}

    lines: list[str] = []
    values: dict[View, str] = {}

    def define(view: View, value: str) -> None:
        values[view] = f"v{len(lines)}"
        lines.append(f"{C_TYPES[view.dtype]} {values[view]} = {value};")

    for assignment in loop.assignments:
        for view in assignment.operands:
            if view not in values:
                define(view, places.get(view, "0"))  # with no place, it is from torch.empty
        define(assignment.target, assignment.formula.format(*map(values.get, assignment.operands)))
    lines += [f"{places[view]} = {values[view]};" for view in stored]
    return Routine("\n".join([*heads, "{", *lines, "}"]), stored, read, n_parts)


_ALIGNMENT = 64
_FAULTS: dict[int, Callable[[], Exception]] = {  # as prelude.h numbers them
    1: partial(IndexError, "An index is out of range."),
    2: partial(ZeroDivisionError, "An integer was divided by zero."),
}


class Program:
    """A compiled tape. Without a compiler, all of its operations run in torch."""

    def __init__(self, tape: Tape, announce: Callable[[], None] = lambda: None) -> None:
        outputs = [View.new(view.dtype, view.shape) for view in tape.outputs]
        self._parameters = [*tape.arguments, *outputs]
        given = [view.block for view in self._parameters]
        operations = [*tape.operations, *map(_copying, outputs, tape.outputs)]

        command, target = compiler.find_compiler(), compiler.find_target()
        steps: Sequence[Routine | Operation] = operations
        if command:
            lowered = list(lower(operations, target))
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
            if hasattr(self._library, "help"):
                BOARD.help = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("help", self._library))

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
                calls.append(partial(self._library[next(segments)], table, ctypes.byref(BOARD)))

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
