"""The steps of a C program, and fusing them into fewer passes over memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import TypeAlias

import torch

from rltrack.engines.tape import Block, Operation, View

C_TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.int64: "i64",
    torch.int32: "int",
    torch.uint8: "unsigned char",
    torch.bool: "_Bool",
}


@dataclass
class LoopAssignment:
    target: View
    formula: str
    """In C, with {0}, {1} and so on for an element of each operand."""
    operands: list[View]


@dataclass
class Loop:
    """A loop that makes its assignments for each element. All their views have one shape."""

    assignments: list[LoopAssignment]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.assignments[0].target.shape

    @property
    def reads(self) -> list[View]:
        return [view for assignment in self.assignments for view in assignment.operands]

    @property
    def writes(self) -> list[View]:
        return [assignment.target for assignment in self.assignments]


@dataclass
class Routine:
    body: str
    """In C. p0, p1 and so on point at the views that it writes, and then at those it reads."""
    writes: list[View]
    reads: list[View]
    n_parts: int = 1
    """With several, the body does only the one numbered `part`, so that two cores can share it."""


Step: TypeAlias = Loop | Routine | Operation


def assign(target: View, formula: str = "{0}", *operands: View) -> Loop:
    """A loop in the order of the target's memory, with the operands broadcast to its shape."""
    axes = memory_order(target)
    spread = [operand.broadcast(target.shape).along(axes) for operand in operands]
    return Loop([LoopAssignment(target.along(axes), formula, spread)])


def memory_order(view: View) -> list[int]:
    """The axes that are longer than 1, outermost first."""
    axes = (axis for axis, length in enumerate(view.shape) if length != 1)
    return sorted(axes, key=lambda axis: -view.strides[axis])


def loop_axes(views: Sequence[View]) -> list[tuple[int, list[int]]]:
    """The length of each loop over views of one shape, and each view's stride in it."""
    axes: list[tuple[int, list[int]]] = []
    for axis, length in enumerate(views[0].shape):
        strides = [view.strides[axis] for view in views]
        if axes and axes[-1][1] == [length * stride for stride in strides]:
            length *= axes.pop()[0]  # every view runs on from the axis before
        axes.append((length, strides))
    return axes


def nest(views: Sequence[View], counter: str = "i") -> tuple[list[str], list[str]]:
    """The heads of loops over views of one shape, and each view's index inside them."""
    axes = loop_axes(views)
    names = [f"{counter}{depth}" for depth in range(len(axes))]
    heads, indices = [], ["0"] * len(views)
    for name, (length, strides) in zip(names, axes, strict=True):
        heads.append(f"for (i64 {name} = 0; {name} < {length}; {name}++)")
        for place, stride in enumerate(strides):
            indices[place] += f" + {stride} * {name}" if stride else ""
    return heads, indices


_MOST_PARTS = 8


def in_parts(counter: str, length: int, step: int, multiple: int) -> tuple[str, int]:
    """The head of a loop over one part of `length`, and the number of parts."""
    span = -(-length // (_MOST_PARTS * multiple)) * multiple
    start, end = f"part * {span}", f"MIN((part + 1) * {span}, {length})"
    head = f"for (i64 {counter} = {start}, end = {end}; {counter} < end; {counter} += {step})"
    return head, -(-length // span)


_FEW_ELEMENTS = 4


def drop_unused(steps: Sequence[Step], kept: Iterable[Block]) -> list[Step]:
    """Drop steps whose results are unused. Torch calls stay, since they may have side effects."""
    needed, used = set(kept), []
    for step in reversed(steps):
        if isinstance(step, Operation) or any(view.block in needed for view in step.writes):
            needed.update(view.block for view in step.reads)
            used.append(step)
    return used[::-1]


def fuse(steps: Sequence[Step]) -> list[Step]:
    groups: list[_Group] = []
    for step in steps:
        new = _Group(step)
        # It can go anywhere after the last step that it depends on, or into that one.
        last = next((n for n in reversed(range(len(groups))) if groups[n].precedes(new)), -1)
        if host := next((one for one in groups[max(last, 0) :][::-1] if one.can_take(new)), None):
            host.take(new)
        elif isinstance(step, Loop) and prod(step.shape) <= _FEW_ELEMENTS:
            groups.insert(last + 1, new)  # early, or it would part the loops that use it
        else:
            groups.append(new)
    return [group.step for group in groups]


class _Group:
    def __init__(self, step: Step) -> None:
        self.step = step
        self.views: dict[Block, set[View]] = {}
        for view in (*step.reads, *step.writes):
            self.views.setdefault(view.block, set()).add(view)
        is_opaque = isinstance(step, Operation)
        self.written = set(self.views) if is_opaque else {view.block for view in step.writes}

    def precedes(self, later: "_Group") -> bool:
        return not (self.written.isdisjoint(later.views) and later.written.isdisjoint(self.views))

    def can_take(self, new: "_Group") -> bool:
        """Whether `new` can be fused in: the loops share data, but only element by element."""
        if not (isinstance(self.step, Loop) and isinstance(new.step, Loop)):
            return False
        shared = self.views.keys() & new.views.keys()
        return (
            self.step.shape == new.step.shape
            and (not new.step.shape or any(any(v.strides) for b in shared for v in new.views[b]))
            and all(
                len(self.views[block] | new.views[block]) == 1
                for block in shared
                if block in self.written or block in new.written
            )
        )

    def take(self, new: "_Group") -> None:
        assert isinstance(self.step, Loop)
        assert isinstance(new.step, Loop)
        self.step = Loop(self.step.assignments + new.step.assignments)
        self.written |= new.written
        for block, views in new.views.items():
            self.views.setdefault(block, set()).update(views)
