"""Fewer passes over memory: dropping what is never used, and merging loops of one shape."""

from collections.abc import Iterable, Sequence
from math import prod

from rltrack.engines.native.steps import Loop, Step
from rltrack.engines.tape import Block, Operation, View

_FEW_ELEMENTS = 4


def drop_unused(steps: Sequence[Step], kept: Iterable[Block]) -> list[Step]:
    """A call of torch always stays: batch norm changes its statistics without saying so."""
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
        """Only if each element depends on itself alone. Loops that share nothing gain nothing."""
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
