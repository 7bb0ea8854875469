"""A training episode that has ended."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Episode:
    returns: list[float]
    """The raw return of each stream that took part."""
    length: int
    """Transitions, over all streams."""
    env: int = 0
    """Which of the seed's copies of the env played it."""
    info: Mapping[str, Any] = field(default_factory=dict)
    """The `info` of its last step. In a PettingZoo env, each agent's last, by the agent's name."""

    @property
    def score(self) -> float:
        """The mean of `returns`: with one stream, the episode's return."""
        return sum(self.returns) / len(self.returns)
