"""The record of an episode in progress."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

MOST_TICKS_KEPT = 120_000
"""An episode may never end. This holds the longest game of Atari, frame by frame."""


@dataclass
class Playthrough:
    """All that is needed to play it again, since envs cannot be trusted to pickle."""

    seed: int | None = None
    """None before an env's first episode."""
    calls_before: int = 0
    """How long the log of calls was at its reset."""
    calls_after: dict[int, int] = field(default_factory=dict)
    """How long the log was after so many ticks, wherever it grew."""
    returns: dict[int, float] = field(default_factory=dict)
    ticks: int = 0
    length: int = 0
    _actions: bytearray = field(default_factory=bytearray)
    _latest: np.ndarray | None = None

    @property
    def is_whole(self) -> bool:
        return self.ticks <= MOST_TICKS_KEPT

    @property
    def actions(self) -> np.ndarray:
        """Those of each tick, or none if there have been too many."""
        if self._latest is None or not self.is_whole:
            return np.zeros(0)
        flat = np.frombuffer(self._actions.copy(), self._latest.dtype)
        return flat.reshape(self.ticks, *self._latest.shape)

    def add(self, actions: np.ndarray, streams: Sequence[int], rewards: np.ndarray) -> None:
        self.ticks += 1
        if self.ticks <= MOST_TICKS_KEPT:
            self._actions += actions.tobytes()
            self._latest = actions
        self.length += len(streams)
        for stream in streams:
            self.returns[stream] = self.returns.get(stream, 0.0) + rewards.item(stream)
