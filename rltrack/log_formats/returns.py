"""Which tag of a log holds the returns, and what one of its points is."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import isfinite
from typing import Any, Literal, cast, get_args

from rltrack.errors import InputError, suggest
from rltrack.text import cell

Kind = Literal["episodes", "means", "evaluations"]
"""A point is one training episode, a mean of training episodes, or the mean of an evaluation."""

WINDOW = 100
"""The episodes in a rolling return."""

_USUAL: dict[Kind, tuple[str, ...]] = {
    "episodes": (
        "train/episode_return",  # monitor files, and rltrack
        *("charts/episodic_return", "charts/episode_reward"),  # CleanRL
    ),
    "means": (
        "rollout/ep_rew_mean",  # Stable-Baselines3 and SBX
        "charts/avg_episodic_return",  # CleanRL with envpool
        "Train/mean_reward",  # rsl_rl
        "AverageEpRet",  # Spinning Up
        "Reward / Total reward (mean)",  # skrl
        *("rewards/step", "rewards/frame"),  # rl_games
        *("training/returns_stat/mean", "train/returns_stat/mean", "train/reward"),  # Tianshou
        *("ray/tune/env_runners/episode_return_mean", "ray/tune/episode_reward_mean"),  # RLlib
        *("env_runners/episode_return_mean", "episode_reward_mean"),
        "episode/sum_reward",  # Brax
        "Rewards/rew_avg",  # SheepRL
        "Environment/Cumulative Reward",  # ML-Agents
        "exploration/Average Returns",  # rlkit
        *("eprewmean", "EpRewMean"),  # OpenAI Baselines
    ),
    "evaluations": (
        "eval/mean_reward",  # Stable-Baselines3
        "AverageTestEpRet",  # Spinning Up
        *("test/returns_stat/mean", "test/reward"),  # Tianshou
        "eval/episode_reward",  # Brax and MuJoCo Playground
        "evaluation/Average Returns",  # rlkit
        "eval/return_mean",  # rltrack
    ),
}
_KINDS = {tag: kind for kind, tags in _USUAL.items() for tag in tags}
_LENGTHS = {
    "train/episode_return": "train/episode_length",
    "charts/episodic_return": "charts/episodic_length",
}
_EVALUATION = re.compile(r"(?<![a-z])(?:eval|test)|Eval|Test|EVAL")
_MEAN = re.compile(r"mean|avg|average|rolling|running|smooth", re.IGNORECASE)
_MANY_TIMES = 4
_MOST_LISTED = 60


@dataclass(frozen=True)
class Returns:
    """The series that stands for a run."""

    tag: str
    kind: Kind

    @classmethod
    def parse(cls, asked: str) -> "Returns":
        """From `--returns`. An unusual tag's name tells its kind, unless `means:` or so does."""
        kind, _, tag = asked.partition(":")
        if tag and kind in get_args(Kind):
            return cls(tag, cast(Kind, kind))
        guess: Kind = "means" if _MEAN.search(asked) else "episodes"
        return cls(asked, _KINDS.get(asked, "evaluations" if _EVALUATION.search(asked) else guess))

    def __str__(self) -> str:
        """As `parse` takes it."""
        return self.tag if self == self.parse(self.tag) else f"{self.kind}:{self.tag}"

    @property
    def is_mean(self) -> bool:
        return self.kind != "episodes"

    @property
    def is_training(self) -> bool:
        return self.kind != "evaluations"

    @property
    def length_tag(self) -> str | None:
        """The tag of these episodes' lengths."""
        return None if self.is_mean else _LENGTHS.get(self.tag)

    @property
    def metric(self) -> str:
        """What rltrack's own runs call such a curve."""
        return "train/rolling_return" if self.is_training else "eval/return_mean"

    def summary(self, points: int, final_return: float | None) -> dict[str, Any]:
        """Fields of a seed's Summary."""
        score = final_return if final_return is not None and isfinite(final_return) else None
        return {
            "returns_tag": self.tag,
            "returns_kind": self.kind,
            "episodes": None if self.is_mean else points,
            "final_return": score,
            "rolling_return": score if self.is_training else None,
        }


EPISODE_RETURNS = Returns("train/episode_return", "episodes")
"""A monitor file's."""


def is_usual(tag: str) -> bool:
    """Whether it holds returns, or the lengths of their episodes."""
    return tag in _KINDS or tag in _LENGTHS.values()


def usual_among(tags: Collection[str]) -> list[Returns]:
    """The preferred first."""
    return [Returns(tag, kind) for tag, kind in _KINDS.items() if tag in tags]


def choose_returns(counts: Mapping[str, int], asked: str | None = None) -> Returns | None:
    """From the number of points of each tag. None if no tag is usual, or the asked one is absent.

    Training returns come first, unless the evaluations have many times as many points.
    """
    if asked:
        return chosen if (chosen := Returns.parse(asked)).tag in counts else None
    found = usual_among(counts)
    most = max((counts[one.tag] for one in found if not one.is_training), default=0)
    return next((one for one in found if counts[one.tag] * _MANY_TIMES >= most), None)


def no_returns(tags: Collection[str], asked: str | None = None) -> InputError:
    """Why `choose_returns` gave None."""
    if not tags:
        return InputError("It has logged no scalars.")
    names = sorted(map(cell, tags), key=lambda tag: (not re.search("(?i)ret|rew|score", tag), tag))
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    found = f"The tags are: {', '.join(names[:_MOST_LISTED])}{more}."
    if not asked:
        advice = "Choose one with --returns TAG."
        return InputError(f"It has none of the usual tags for returns. {found} {advice}")
    tag = Returns.parse(asked).tag
    hint = suggest(tag, tags)
    return InputError(f"No tag is called {tag!r}. {found}{f' {hint}' * hint.startswith('Did')}")
