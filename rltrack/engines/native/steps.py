"""What a program is made of: loops over elements, other routines in C, and calls of torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import torch

from rltrack.engines.tape import Operation, View

C_TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.int64: "i64",
    torch.int32: "int",
    torch.uint8: "unsigned char",
    torch.bool: "_Bool",
}


@dataclass
class Assignment:
    target: View
    formula: str
    """In C, with {0}, {1} and so on for an element of each operand."""
    operands: list[View]


@dataclass
class Loop:
    """Makes its assignments for each element. All their views have one shape."""

    assignments: list[Assignment]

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


Step: TypeAlias = Loop | Routine | Operation


def assign(target: View, formula: str = "{0}", *operands: View) -> Loop:
    """A loop in the order of the target's memory, with the operands broadcast to its shape."""
    axes = memory_order(target)
    spread = [operand.broadcast(target.shape).along(axes) for operand in operands]
    return Loop([Assignment(target.along(axes), formula, spread)])


def memory_order(view: View) -> list[int]:
    """The axes that are longer than 1, outermost first."""
    axes = (axis for axis, length in enumerate(view.shape) if length != 1)
    return sorted(axes, key=lambda axis: -view.strides[axis])


def nest(views: Sequence[View], counter: str = "i") -> tuple[list[str], list[str]]:
    """The heads of loops over views of one shape, and each view's index inside them."""
    axes: list[tuple[int, list[int]]] = []
    for axis, length in enumerate(views[0].shape):
        strides = [view.strides[axis] for view in views]
        if axes and axes[-1][1] == [length * stride for stride in strides]:
            length *= axes.pop()[0]  # every view runs on from the axis before
        axes.append((length, strides))
    names = [f"{counter}{depth}" for depth in range(len(axes))]
    heads, indices = [], ["0"] * len(views)
    for name, (length, strides) in zip(names, axes, strict=True):
        heads.append(f"for (i64 {name} = 0; {name} < {length}; {name}++)")
        for place, stride in enumerate(strides):
            indices[place] += f" + {stride} * {name}" if stride else ""
    return heads, indices
