"""A score for each seed, measured the same way for everything that is compared on one env."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import pandas as pd

from rltrack.analysis.solving import WINDOW, last_rolling_return
from rltrack.analysis.sources import Seed, Source
from rltrack.plugin.episode import SUCCESS

Score: TypeAlias = Literal["final", "best", "train"]

MEANINGS: dict[Score, str] = {
    "final": "the final policy's return on test episodes",
    "best": "the best checkpoint's return on test episodes",
    "train": f"the mean return of the last {WINDOW} training episodes",
}


@dataclass(frozen=True, eq=False)
class Scored:
    source: Source
    measure: Score
    by_seed: dict[Seed, float]

    @property
    def values(self) -> list[float]:
        return list(self.by_seed.values())


def score_env(sources: Sequence[Source], asked: Score | None, notes: list[str]) -> list[Scored]:
    """By default the test returns; if a source has none, everyone's training returns."""
    untested = [
        source.label
        for source in sources
        if _scores(source, "train") and not _scores(source, "final")
    ]
    measure = asked or ("train" if untested else "final")
    if not asked and untested and any(_scores(source, "final") for source in sources):
        notes.append(
            f"There are no test episodes in {', '.join(untested)}, so everything on "
            f"{sources[0].env} is scored by its training episodes."
        )
    scored = [Scored(source, measure, _scores(source, measure)) for source in sources]
    for one in scored:
        notes += filter(None, (_caveat(seed, one) for seed in one.source.seeds))
    return [one for one in scored if one.by_seed]


def success_rate(seed: Seed, measure: Score) -> float | None:
    """Over the last training episodes if those are what is scored, or else the final test."""
    if measure != "train":
        return seed.facts.get("success_rate")
    if SUCCESS not in seed.episodes:
        return None
    return float(pd.to_numeric(seed.episodes[SUCCESS].tail(WINDOW), "coerce").fillna(0).mean())


def _scores(source: Source, measure: Score) -> dict[Seed, float]:
    def score(seed: Seed) -> float | None:
        if measure == "train":
            return last_rolling_return(seed.episodes)
        return seed.facts.get(f"{measure}_return")

    return {seed: value for seed in source.seeds if (value := score(seed)) is not None}


def _caveat(seed: Seed, scored: Scored) -> str | None:
    status = seed.run.status if seed.run else "FINISHED"
    state = "failed" if status == "FAILED" else "has not finished"
    if seed in scored.by_seed:
        return None if status == "FINISHED" else f"{seed.name} {state}, and counts as it stands."
    if status == "FINISHED":
        lacking = "episodes" if scored.measure == "train" else "test episodes"
        return f"Left out {seed.name}: it has no {lacking}."
    bias = f" That flatters {scored.source.label}." if status == "FAILED" and scored.by_seed else ""
    return f"Left out {seed.name}: it {state}.{bias}"
