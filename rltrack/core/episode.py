"""A training episode that has ended."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rltrack.core.tags import Tag

SUCCESS = "is_success"
"""The key of `info` that the success rate is taken from."""

CUT = "cut_episodes"
"""The metric of how many episodes an evaluation or a test stopped before the env ended them."""

DEMOS_RETURN = "demos/return_mean"
"""The metric of the mean return of a run's demonstrations."""

TEST_SET = "test_set/"
"""The prefix of the metrics from `eval.test_env_kwargs`, which are only ever reported."""

_OWN_METRICS = {
    *("episode_return", "episode_length", "rolling_return", "rolling_success"),
    *("lowest_return", "highest_return", "return_mean", "return_std"),
    *("final_return", "best_return", CUT, f"best_{CUT}"),
}


@dataclass(frozen=True)
class Episode:
    """A training episode that has ended, as `Callback.on_episode` gets it.

    Attributes:
        returns: The raw return of each stream that took part.
        length: The number of transitions, over all streams.
        env: The index of the env copy that played it.
        info: The `info` of its last step. In a PettingZoo env, each agent's last, by name.
        metrics: The numbers in `info`, combined over the episode as `env.info` says.
        score: The mean of `returns`. With one stream, that is the episode's return.

    Example:
        assert rltrack.Episode(returns=[1.0, 3.0], length=20).score == 2
    """

    returns: list[float]
    length: int
    env: int = 0
    info: Mapping[str, Any] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)

    @property
    def score(self) -> float:
        """The mean of `returns`: with one stream, the episode's return."""
        return sum(self.returns) / len(self.returns)


def cut_tag(is_cut: bool) -> dict[str, str]:
    """Return the tag that says whether a run's score includes episodes that were cut short."""
    return {Tag.CUT_EPISODES: str(is_cut).lower()}


def named_for_logging(metrics: Mapping[str, float], prefix: str = "") -> dict[str, float]:
    """Prefix the metrics from `info`, and rename any that clashes with one of rltrack's own."""
    return {
        f"{prefix}info_{key}" if key in _OWN_METRICS else f"{prefix}{key}": value
        for key, value in metrics.items()
    }
