"""Sampling in proportion to changing weights, in O(log N)."""

import numpy as np

from rltrack import saves

# A NumPy call costs far more than an addition, so the tree is wide and shallow.
_FAN_OUT = 16


@saves("levels")
class SumTree:
    """Non-negative weights at the leaves; each node above holds the sum of its children."""

    def __init__(self, size: int) -> None:
        self.levels: list[np.ndarray] = []  # leaves first; a row holds one node's children
        while not self.levels or size > 1:
            size = -(-size // _FAN_OUT)
            self.levels.append(np.zeros((size, _FAN_OUT)))

    def __getitem__(self, leaves: np.ndarray) -> np.ndarray:
        return self.levels[0].take(leaves)

    def __setitem__(self, leaves: np.ndarray, weights: np.ndarray | float) -> None:
        nodes = leaves
        for level in self.levels:
            level.put(nodes, weights)
            nodes = nodes // _FAN_OUT
            weights = level.take(nodes, axis=0).sum(1)

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """The leaves that lie at `fractions`, each in [0, 1), of the running total."""
        rows = np.arange(len(fractions))
        nodes = np.zeros(len(fractions), np.int64)
        remaining = fractions * self.levels[-1].sum()
        for level in reversed(self.levels):
            children = level.take(nodes, axis=0)
            ends = children.cumsum(1)
            # Rounding must not carry the search past the last child that has any weight.
            remaining = np.minimum(remaining, np.nextafter(ends[:, -1], 0))
            child = (ends > remaining[:, None]).argmax(1)
            remaining = np.maximum(remaining - ends[rows, child] + children[rows, child], 0)
            nodes = nodes * _FAN_OUT + child
        return nodes
