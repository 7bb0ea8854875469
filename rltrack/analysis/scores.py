"""A score for each seed, which never depends on what it is compared with."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TypeAlias

import pandas as pd

from rltrack.analysis.sources import Seed, Source, last_rolling_return
from rltrack.core.episode import CUT, SUCCESS
from rltrack.errors import InputError, suggest
from rltrack.log_formats.returns import WINDOW

Score: TypeAlias = str
"""`final`, `best`, `train`, or the key of a metric; perhaps after `min:` or `max:`."""

TRAINING_MARK = "†"

_MEANINGS = {
    "final": "the final policy's return on test episodes",
    "best": "the best checkpoint's return on test episodes",
    "train": f"the mean return of the last {WINDOW} training episodes",
}


@dataclass(frozen=True, eq=False)
class Scored:
    source: Source
    measure: Score
    by_seed: dict[Seed, float]
    is_stand_in: bool = False
    """Whether it is scored by training episodes, while the others on its env are tested."""
    is_minimized: bool = False

    @property
    def values(self) -> list[float]:
        return list(self.by_seed.values())

    @property
    def is_cut(self) -> bool:
        """Whether any episode behind it was cut before the env ended it."""
        return any(_cut_episodes(seed, self.measure) for seed in self.by_seed)


def meaning_of(measure: Score) -> str:
    return _MEANINGS.get(measure, f"its last value of {measure}")


def split_score(asked: Score) -> tuple[Score, bool]:
    """The measure, and whether less of it is better, as of a loss."""
    direction, _, rest = asked.partition(":")
    has_direction = direction.lower() in ("min", "max")
    measure = rest if has_direction else asked
    is_minimized = direction.lower() == "min" if has_direction else measure.startswith("loss/")
    return measure.lower() if measure.lower() in _MEANINGS else measure, is_minimized


def check_score(asked: Score, sources: Sequence[Source]) -> None:
    asked, _ = split_score(asked)
    if asked not in _MEANINGS and not any(_scores(source, asked) for source in sources):
        known = {
            *_MEANINGS,
            *(key for one in sources for s in one.seeds[:1] for key in s.metrics()),
        }
        raise InputError(
            f"Unknown score {asked!r}: no source has logged it. {suggest(asked, known)}"
        )


def by_training(source: Source) -> Scored:
    return Scored(source, "train", _scores(source, "train"))


def score_env(sources: Sequence[Source], asked: Score | None, notes: list[str]) -> list[Scored]:
    """By default the test returns, and the training returns of a source that has none."""
    measure, minimize = split_score(asked or "final")
    scored = [Scored(one, measure, _scores(one, measure), is_minimized=minimize) for one in sources]
    if not asked:
        has_tests = any(one.by_seed for one in scored)
        scored = [
            one if one.by_seed else replace(by_training(one.source), is_stand_in=has_tests)
            for one in scored
        ]
    if untested := [one.source.label for one in scored if one.is_stand_in and one.by_seed]:
        notes.append(
            f"There are no test episodes in {', '.join(untested)}. Such a source is scored by its "
            f"training episodes, marked {TRAINING_MARK}, and set against the others' training "
            "episodes. --score train scores all alike."
        )
        notes += [
            f"{one.source.label} has only evaluations, so it is set against none of those."
            for one in scored
            if one.by_seed and not by_training(one.source).by_seed
        ]
    for one in scored:
        notes += filter(None, (_caveat(seed, one) for seed in one.source.seeds))
    return [one for one in scored if one.by_seed]


def ranked(scored: Sequence[Scored]) -> list[Scored]:
    """Best first. Those scored on training episodes come last, as their scores differ in kind."""

    def place(one: Scored) -> tuple[bool, float]:
        return one.is_stand_in, fmean(one.values) * (1 if one.is_minimized else -1)

    return sorted(scored, key=place)


def success_rate(seed: Seed, measure: Score) -> float | None:
    """Over the last training episodes if those are what is scored, or else the final test."""
    if measure != "train":
        return seed.summary.success_rate
    if SUCCESS not in seed.episodes:
        return None
    return float(pd.to_numeric(seed.episodes[SUCCESS].tail(WINDOW), "coerce").fillna(0).mean())


def _scores(source: Source, measure: Score) -> dict[Seed, float]:
    def score(seed: Seed) -> float | None:
        summary = seed.summary
        if measure == "train":
            is_mean = summary.has_mean_returns
            return summary.rolling_return if is_mean else last_rolling_return(seed.episodes)
        if measure == "final":
            return None if summary.is_scored_by_training else summary.final_return
        if measure == "best":
            return None if summary.is_scored_by_training else summary.best_return
        values = seed.run.metric(measure) if seed.run else seed.metrics().get(measure, ())
        return float(pd.Series(values).iloc[-1]) if len(values) else None

    return {seed: value for seed in source.seeds if (value := score(seed)) is not None}


def has_cut_points(source: Source, metric: str) -> bool:
    """Whether any point of the metric's curve is from episodes that were cut."""
    return any(any(_counts_beside(seed, metric)) for seed in source.seeds)


def _cut_episodes(seed: Seed, measure: Score) -> float:
    if measure in _MEANINGS:
        summary = seed.summary
        return {"final": summary.cut_episodes, "best": summary.best_cut_episodes}.get(measure) or 0
    return (_counts_beside(seed, measure) or [0])[-1]


def _counts_beside(seed: Seed, metric: str) -> list[float]:
    """A metric has its counts of cut episodes beside it, as `eval/cost` has `eval/cut_episodes`."""
    beside = re.match(r"eval/|test(_set)?/(best_)?|variants/[^/]+/(best|final)_", metric)
    return list(seed.run.metric(beside[0] + CUT)) if beside and seed.run else []


def _caveat(seed: Seed, scored: Scored) -> str | None:
    status = seed.run.status if seed.run else "FINISHED"
    state = "failed" if status == "FAILED" else "has not finished"
    if seed in scored.by_seed:
        return None if status == "FINISHED" else f"{seed.name} {state}, and counts as it stands."
    if status == "FINISHED":
        tests = "test episodes" if scored.measure in _MEANINGS else scored.measure
        lacking = "episodes" if scored.measure == "train" else tests
        why = seed.why_no_returns() if scored.measure in _MEANINGS else None
        return f"Left out {seed.name}: {why or f'it has no {lacking}.'}"
    bias = f" That flatters {scored.source.label}." if status == "FAILED" and scored.by_seed else ""
    return f"Left out {seed.name}: it {state}.{bias}"
