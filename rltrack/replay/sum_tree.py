"""Sampling in proportion to changing weights, in O(log N)."""

from ctypes import byref, c_char
from typing import Any

import numpy as np

from rltrack.core.saving import saves
from rltrack.system.compiler import optional_library

_FAN_OUT = 16  # as in sum_tree.c


@saves("levels")
class SumTree:
    """Non-negative weights at the leaves; each node above holds the sum of its children.

    It works in C where there is a compiler, and else in NumPy, with the same results.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        lengths: list[int] = []
        while not lengths or size > 1:
            size = -(-size // _FAN_OUT)
            lengths.append(size * _FAN_OUT)
        starts = np.cumsum([0, *lengths], dtype=np.int64)
        self._nodes, self._starts = np.zeros(starts[-1]), starts.tobytes()
        self.levels = [one.reshape(-1, _FAN_OUT) for one in np.split(self._nodes, starts[1:-1])]
        """Leaves first. A row holds one node's children."""
        self._library = optional_library("rltrack.replay", "sum_tree.c")

    def __getitem__(self, leaves: np.ndarray) -> np.ndarray:
        return self.levels[0].take(leaves)

    def __setitem__(self, leaves: np.ndarray, weights: np.ndarray | float) -> None:
        nodes, sums = np.asarray(leaves, np.int64), np.empty(len(leaves))
        sums[...] = weights
        if self._library:
            given = self._size, nodes.tobytes(), sums.tobytes(), len(nodes)
            if not self._library.put(_pointer(self._nodes), self._starts, len(self.levels), *given):
                return
        if ((nodes < 0) | (nodes >= self._size)).any():
            raise IndexError(f"The tree has only the leaves 0 to {self._size - 1}.")
        for level in self.levels:
            level.put(nodes, sums)
            nodes = nodes // _FAN_OUT
            sums = level.take(nodes, axis=0).cumsum(1)[:, -1]

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """The leaves that lie at `fractions`, each in [0, 1), of the running total."""
        remaining, nodes = np.array(fractions, np.float64), np.zeros(len(fractions), np.int64)
        if self._library and len(nodes):
            given = _pointer(remaining), _pointer(nodes), len(nodes)
            self._library.find(_pointer(self._nodes), self._starts, len(self.levels), *given)
            return nodes
        remaining *= self.levels[-1].cumsum()[-1]
        for level in reversed(self.levels):
            ends = level.take(nodes, axis=0).cumsum(1)
            # Rounding must not carry the search past the last child that has any weight.
            is_passed = (ends <= remaining[:, None]) & (ends < ends[:, -1:])
            remaining -= (ends * is_passed).max(1)
            nodes = nodes * _FAN_OUT + is_passed.sum(1)
        return nodes


def _pointer(array: np.ndarray) -> Any:
    # Several times faster than `array.ctypes`.
    return byref(c_char.from_buffer(array))  # type: ignore[arg-type]
