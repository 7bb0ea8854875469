"""Sampling in proportion to changing weights, in O(log N)."""

from collections.abc import Sequence
from ctypes import c_double

import numpy as np

from rltrack.core.saving import saves
from rltrack.system.compiler import optional_library, pointer

_FAN_OUT = 16  # as in sum_tree.c
_TYPES = np.dtype(np.int64), np.dtype(np.float32)  # of the leaves and errors that it takes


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
        self._nodes = np.zeros(starts[-1])
        self.levels = [one.reshape(-1, _FAN_OUT) for one in np.split(self._nodes, starts[1:-1])]
        """Leaves first. A row holds one node's children."""
        self._library = optional_library("rltrack.replay", "sum_tree.c")
        tree = self._nodes.ctypes.data, len(lengths), self._size, *starts  # as in sum_tree.c
        self._tree = np.array(tree, np.int64).tobytes()
        if self._library:
            self._library.put_errors.restype = c_double

    def __getitem__(self, leaves: np.ndarray) -> np.ndarray:
        return self.levels[0].take(leaves)

    def __setitem__(self, leaves: np.ndarray | Sequence[int], weights: np.ndarray | float) -> None:
        nodes, sums = np.asarray(leaves, np.int64), np.asarray(weights, np.float64)
        if self._library and sums.shape in ((), nodes.shape):
            given = nodes.tobytes(), sums.tobytes(), sums.ndim, nodes.size
            if nodes.ndim == 1 and not self._library.put(self._tree, *given):
                return
        sums = np.broadcast_to(sums, len(nodes))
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
            self._library.find(self._tree, pointer(remaining), pointer(nodes), len(nodes))
            return nodes
        remaining *= self.levels[-1].cumsum()[-1]
        for level in reversed(self.levels):
            ends = level.take(nodes, axis=0).cumsum(1)
            # Rounding must not carry the search past the last child that has any weight.
            is_passed = (ends <= remaining[:, None]) & (ends < ends[:, -1:])
            remaining -= (ends * is_passed).max(1)
            nodes = nodes * _FAN_OUT + is_passed.sum(1)
        return nodes

    def sample(
        self, count: int, beta: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A leaf from each of `count` equal shares of the total, and its importance weight.

        That is (N·P)^−β over the batch's largest, in which N and the total cancel.
        """
        draws = rng.random(count)
        if self._library:
            leaves, weights = np.empty(count, np.int64), np.empty(count, np.float32)
            found = pointer(leaves), pointer(weights)
            self._library.sample(self._tree, pointer(draws), c_double(beta), *found, count)
            return leaves, weights
        leaves = self.find((np.arange(count) + draws) / count)
        return leaves, _power(self[leaves].min() / self[leaves], beta).astype(np.float32)

    def put_errors(self, leaves: np.ndarray, errors: np.ndarray, eps: float, alpha: float) -> float:
        """Give the leaves (error + ε)^α, and return the largest. If one is not finite, return 0."""
        if self._library and (leaves.dtype, errors.dtype, leaves.shape) == (*_TYPES, errors.shape):
            given = leaves.tobytes(), errors.tobytes(), c_double(eps), c_double(alpha)
            room = pointer(np.empty(errors.size))
            if (largest := self._library.put_errors(self._tree, *given, room, errors.size)) >= 0:
                return largest
        weights = _power(errors.astype(np.float64) + eps, alpha)
        if not np.isfinite(weights).all():
            return 0
        self[leaves] = weights
        return float(weights.max())


def _power(bases: np.ndarray, exponent: float) -> np.ndarray:
    """As the C library rounds it. `**` has a routine of its own on some processors."""
    return np.float_power(bases, exponent)
