"""Comparing sources: how each scores, how likely one is to beat another, and how they differ."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

import pandas as pd

from rltrack import stats
from rltrack.analysis.across_envs import (
    MOST_SIDE_BY_SIDE,
    References,
    compare_across,
    describe_pair,
    pairs_of,
)
from rltrack.analysis.param_differences import differing_params
from rltrack.analysis.scores import Score, Scored, by_training, ranked, score_env, success_rate
from rltrack.analysis.sources import Seed, Source, by_env
from rltrack.errors import InputError, suggest
from rltrack.storage.record import was_stopped
from rltrack.storage.summary import EnvScore, WinnerSummary
from rltrack.text import cell, count

ENOUGH_SEEDS = 5
_UNEQUAL_BUDGETS = 1.25
_MOST_NAMED = 4


@dataclass(frozen=True)
class Comparison:
    envs: dict[str, list[Scored]]
    data: dict[str, Any]
    """What `compare --json` prints."""

    @property
    def groups(self) -> pd.DataFrame:
        return pd.DataFrame(self.data["groups"])

    @property
    def pairs(self) -> pd.DataFrame:
        return pd.DataFrame(self.data["pairs"])


def compare_sources(
    sources: Sequence[Source],
    notes: Sequence[str] = (),
    *,
    score: Score | None = None,
    references: References | None = None,
) -> Comparison:
    warnings = list(notes)
    references = _references_by_env(references or {}, sources)
    envs = {
        env: ranked(scored) if len(scored) > MOST_SIDE_BY_SIDE else scored
        for env, own in by_env(sources).items()
        if (scored := score_env(own, score, warnings))
    }
    if not envs:
        raise InputError(" ".join(["There is nothing to compare.", *warnings[-3:]]))
    groups = [group for own in envs.values() for group in _describe_env(own)]
    alike = {env: [one for one in own if not one.is_stand_in] for env, own in envs.items()}
    overall = compare_across(alike, references, warnings) if len(envs) > 1 else None
    pairs = (_on_one_measure(*pair) for own in envs.values() for pair in pairs_of(own))
    data = {
        "groups": groups,
        "pairs": [_contrast(a, b) for a, b in pairs if a.by_seed and b.by_seed],
        "params": {
            env: differing_params({one.source.label: one.source.params for one in own})
            for env, own in envs.items()
        },
        "overall": overall,
        "warnings": [*map(cell, warnings), *_seed_warnings(groups), *_budget_warnings(envs)],
    }
    return Comparison(envs, data)


def _references_by_env(references: References, sources: Sequence[Source]) -> References:
    """One that is given for an id serves each env of that id which has none of its own."""
    ids = {source.env: source.env_id for source in sources}
    known = [*ids, *ids.values()]
    for env, (low, high) in references.items():
        if env not in known:
            raise InputError(f"No source is on the env {env!r}. {suggest(env, known)}")
        if not -math.inf < low < high < math.inf:
            raise InputError(f"The scale of {env} must rise, but goes from {low:g} to {high:g}.")
    if references and len(ids) < 2:
        raise InputError("Scores are normalized only to compare over several envs.")
    scales = {env: references.get(env) or references.get(env_id) for env, env_id in ids.items()}
    return {env: scale for env, scale in scales.items() if scale}


def _describe_env(scored: Sequence[Scored]) -> list[dict[str, Any]]:
    best = fmean(ranked(scored)[0].values)
    return [
        _describe(one) | {"is_best": not one.is_stand_in and math.isclose(fmean(one.values), best)}
        for one in scored
    ]


def _describe(scored: Scored) -> dict[str, Any]:
    values, seeds = scored.values, list(scored.by_seed)
    unscored = [seed for seed in scored.source.seeds if seed not in scored.by_seed]
    solved = [seed.summary.solved["step"] for seed in seeds if seed.summary.solved]
    rates = [rate for seed in seeds if (rate := success_rate(seed, scored.measure)) is not None]

    held_out = _held_out_interval(scored)
    threshold = scored.source.threshold if scored.measure in ("final", "best") else None
    return {
        "name": scored.source.label,
        "env": scored.source.env,
        "cell": scored.source.cell_number,
        "score": scored.measure,
        "logged_mean": _logged_mean(scored),
        "is_minimized": scored.is_minimized,
        "is_stand_in": scored.is_stand_in,
        "is_cut": scored.is_cut,
        "seeds": len(values),
        "failed": sum(one.run.status == "FAILED" for one in unscored if one.run),
        "scores": values,
        "mean": fmean(values),
        "interval": held_out or stats.mean_interval(values),
        "is_held_out": held_out is not None,
        "iqm": stats.iqm(values),
        "iqm_interval": stats.iqm_interval(values),
        "success_rate": fmean(rates) if rates else None,
        "threshold": scored.source.threshold,
        "solved_in_test": None if threshold is None else sum(one >= threshold for one in values),
        "solved": None if all(seed.summary.has_mean_returns for seed in seeds) else len(solved),
        "steps_to_solve": round(median(solved)) if solved else None,
        "steps": round(fmean(_total(seed, "steps", "step") for seed in seeds)),
        "seconds": fmean(one.summary.own_seconds or _total(one, "seconds", "t") for one in seeds),
    }


def _logged_mean(scored: Scored) -> str | None:
    """The tag whose last value is the score, if another tool logged means and no episodes."""
    summaries = [seed.summary for seed in scored.by_seed if scored.measure in ("train", "final")]
    return next((one.returns_tag for one in summaries if one.has_mean_returns), None)


def _held_out_interval(scored: Scored) -> stats.Interval | None:
    """If these scores are a study's test of its winner, the interval that the study gave them."""
    winner = scored.source.winner
    if len(scored.values) == len(winner.get("test_seeds", ())):
        tests: list[WinnerSummary | EnvScore] = [winner, *winner.get("envs", [])]
        for test in tests:
            value, interval = test["test_value"], test["test_interval"]
            if interval and value is not None and math.isclose(value, fmean(scored.values)):
                low, high = interval
                return low, high
    return None


def _total(seed: Seed, fact: str, column: str) -> float:
    return getattr(seed.summary, fact) or (seed.returns[column].max() if len(seed.returns) else 0)


def _on_one_measure(a: Scored, b: Scored) -> tuple[Scored, Scored]:
    return (a, b) if a.measure == b.measure else (by_training(a.source), by_training(b.source))


def _contrast(a: Scored, b: Scored) -> dict[str, Any]:
    return describe_pair(a.source.label, b.source.label, [a.values], [b.values]) | {
        "env": a.source.env,
        "score": a.measure,
        "difference": fmean(a.values) - fmean(b.values),
        "difference_interval": stats.difference_interval(a.values, b.values),
    }


def _seed_warnings(groups: Sequence[dict[str, Any]]) -> list[str]:
    uses = Counter(group["name"] for group in groups)

    def names(chosen: Sequence[dict[str, Any]]) -> str:
        times = Counter(group["name"] for group in chosen)

        def name(group: dict[str, Any]) -> str:
            holds_everywhere = times[group["name"]] == uses[group["name"]]
            return group["name"] if holds_everywhere else f"{group['name']} on {group['env']}"

        named = dict.fromkeys(f"{name(g)} ({count(g['seeds'], 'seed')})" for g in chosen)
        if len(named) > _MOST_NAMED:
            return f"{len(chosen):,} of the {len(groups):,} rows"
        return ", ".join(named)

    warnings = []
    if alone := [group for group in groups if group["seeds"] == 1]:
        warnings.append(
            f"Too few seeds in {names(alone)}: one seed gives no interval, and any difference "
            f"may be luck. Use {ENOUGH_SEEDS} or more."
        )
    if few := [group for group in groups if 1 < group["seeds"] < ENOUGH_SEEDS]:
        warnings.append(
            f"Too few seeds in {names(few)}: with so few, a 95% interval may miss the truth one "
            f"time in three. Use {ENOUGH_SEEDS} or more."
        )
    if tied := [g for g in groups if g["seeds"] > 1 and len(set(g["scores"])) == 1]:
        warnings.append(
            f"All seeds score the same in {names(tied)}, so they show no spread. "
            "Another seed may still differ."
        )
    return warnings


def _budget_warnings(envs: Mapping[str, Sequence[Scored]]) -> list[str]:
    def budget(scored: Scored) -> int:
        """A seed that stopped itself, as on solving the env, had all its steps to spend."""
        given = scored.source.params.get("steps")
        return round(
            fmean(
                given if given and was_stopped(seed.run) else _total(seed, "steps", "step")
                for seed in scored.by_seed
            )
        )

    warnings = []
    for own in envs.values():
        budgets = {one.source.label: budget(one) for one in own}
        least, most = (pick(budgets, key=budgets.__getitem__) for pick in (min, max))
        if budgets[most] > _UNEQUAL_BUDGETS * budgets[least]:
            warnings.append(
                f"The budgets differ: {most} had {budgets[most]:,} steps a seed, and "
                f"{least} {budgets[least]:,}."
            )
    return warnings
