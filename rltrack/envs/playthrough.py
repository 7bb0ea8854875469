"""The record of an episode in progress."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Playthrough:
    """All that is needed to play it again, since envs cannot be trusted to pickle."""

    seed: int | None = None
    """None before an env's first episode."""
    calls_before: int = 0
    """How long the log of calls was at its reset."""
    calls_after: dict[int, int] = field(default_factory=dict)
    """How long the log was after so many actions, wherever it grew."""
    actions: list[np.ndarray] = field(default_factory=list)
    returns: dict[int, float] = field(default_factory=dict)
    length: int = 0

    def add(self, actions: np.ndarray, streams: Sequence[int], rewards: np.ndarray) -> None:
        self.actions.append(actions)
        self.length += len(streams)
        for stream in streams:
            self.returns[stream] = self.returns.get(stream, 0.0) + rewards.item(stream)
