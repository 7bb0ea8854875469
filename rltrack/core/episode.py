"""A training episode that has ended."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

SUCCESS = "is_success"
"""The key of `info` that the success rate is taken from."""

CUT = "cut_episodes"
"""The metric of how many episodes an evaluation or a test stopped before the env ended them."""

_OWN_METRICS = {
    *("episode_return", "episode_length", "rolling_return", "rolling_success"),
    *("lowest_return", "highest_return", "return_mean", "return_std"),
    *("final_return", "best_return", CUT, f"best_{CUT}"),
}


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
    metrics: Mapping[str, float] = field(default_factory=dict)
    """The numbers in `info`, each summed up over the episode as `env.info` says."""

    @property
    def score(self) -> float:
        """The mean of `returns`: with one stream, the episode's return."""
        return sum(self.returns) / len(self.returns)


def cut_tag(is_cut: bool) -> dict[str, str]:
    """Marks a run's score in its loggers. Only a run that has had an episode cut needs one."""
    return {f"rltrack.{CUT}": str(is_cut).lower()}


def named_for_logging(metrics: Mapping[str, float], prefix: str = "") -> dict[str, float]:
    """A key of `info` gives way to a metric of rltrack's own."""
    return {
        f"{prefix}info_{key}" if key in _OWN_METRICS else f"{prefix}{key}": value
        for key, value in metrics.items()
    }
