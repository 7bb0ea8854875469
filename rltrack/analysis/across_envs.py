"""Comparing methods over several envs, after Agarwal et al. (2021)."""

import math
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, TypeAlias, TypeVar

import numpy as np

from rltrack import stats
from rltrack.analysis.param_differences import what_sets_apart
from rltrack.analysis.scores import Scored
from rltrack.analysis.sources import Source, by_env
from rltrack.config.env_names import short_name
from rltrack.text import cell

References: TypeAlias = Mapping[str, tuple[float, float]]
"""By env, the returns that count as 0 and as 1."""

Item = TypeVar("Item")

MOST_SIDE_BY_SIDE = 8
"""Any more sources are ranked, and each is set against the best alone."""
_PROFILE_POINTS = 51


def compare_across(
    envs: Mapping[str, Sequence[Scored]], references: References, notes: list[str]
) -> dict[str, Any] | None:
    """The methods that have run on every env. None if none has, or if no env has a scale."""
    everything = [one for own in envs.values() for one in own]
    by_method: dict[str, list[Scored]] = {}
    methods = methods_of([one.source for one in everything])
    for one in everything:
        by_method.setdefault(methods[one.source], []).append(one)
    complete = {
        method: own
        for method, own in by_method.items()
        if [one.source.env for one in own] == list(envs)
    }
    if partial := [method for method in by_method if method not in complete]:
        notes.append(
            f"Left out of the comparison over envs, for want of one source on each: "
            f"{', '.join(partial)}. LABEL=SOURCE says which sources are the same method."
        )
    if not complete:
        return None

    scales = {env: references.get(env) or _observed_range(own) for env, own in envs.items()}
    for env, (low, high) in list(scales.items()):
        if env not in references and math.isclose(low, high):
            del scales[env]
            notes.append(
                f"Left {env} out of the normalized scores: every seed scored {cell(low)} there, "
                f"which gives no scale. Give one with --normalize {shlex.quote(f'{env}=LOW:HIGH')}."
            )
    if not scales:
        return None
    returns = {method: [one.values for one in own] for method, own in complete.items()}
    scores = {
        method: [
            normalize(one.values, *scales[one.source.env])
            for one in own
            if one.source.env in scales
        ]
        for method, own in complete.items()
    }
    if len(scores) > MOST_SIDE_BY_SIDE:
        sign = 1 if everything[0].is_minimized else -1
        scores = dict(sorted(scores.items(), key=lambda one: sign * stats.mean_of_envs(one[1])))
    pooled = np.concatenate([values for own in scores.values() for values in own])
    levels = np.linspace(min(pooled.min(), 0), max(pooled.max(), 1), _PROFILE_POINTS)
    return {
        "normalization": [
            {"env": env, "low": low, "high": high, "is_given": env in references}
            for env, (low, high) in scales.items()
        ],
        "groups": [
            _describe(method, own, levels)
            | {"sources": [s.source.label for s in complete[method]]}
            | {"is_cut": any(one.is_cut for one in complete[method])}
            for method, own in scores.items()
        ],
        # Ranks need no scale, so here a tie counts as one.
        "pairs": [describe_pair(a, b, returns[a], returns[b]) for a, b in pairs_of(list(scores))],
    }


def pairs_of(items: Sequence[Item]) -> list[tuple[Item, Item]]:
    """All pairs of a few; of many, the first with each other one."""
    if len(items) > MOST_SIDE_BY_SIDE:
        return [(items[0], other) for other in items[1:]]
    return list(combinations(items, 2))


def normalize(returns: Sequence[float], low: float, high: float) -> np.ndarray:
    return (np.array(returns) - low) / (high - low)


def describe_pair(a: str, b: str, of_a: Sequence[Any], of_b: Sequence[Any]) -> dict[str, Any]:
    """`of_a` and `of_b` hold the scores on each env."""
    chance, interval = stats.average_improvement(of_a, of_b)
    return {"a": a, "b": b, "probability_of_improvement": chance, "interval": interval}


def methods_of(sources: Sequence[Source]) -> dict[Source, str]:
    """A label that spans envs; else the agent, with what sets the source apart from its like."""
    uses, methods = Counter(source.label for source in sources), {}
    for own in by_env(sources).values():
        for source, options in what_sets_apart({one: one.params for one in own}).items():
            agent = source.params.get("agent.name")
            is_named = source.is_labelled or source.sweep or uses[source.label] > 1 or not agent
            method = cell(" ".join([short_name(str(agent)), *options]))
            methods[source] = source.label if is_named else method
    return methods


def _observed_range(scored: Sequence[Scored]) -> tuple[float, float]:
    values = [value for one in scored for value in one.values]
    return min(values), max(values)


def _describe(method: str, scores: Sequence[np.ndarray], levels: np.ndarray) -> dict[str, Any]:
    mean = stats.stratified_bootstrap(scores, stats.mean_of_envs)
    iqm = stats.stratified_bootstrap(scores, stats.pooled_iqm)
    profile = stats.performance_profile(scores, levels)
    return {
        "name": method,
        "seeds": sum(map(len, scores)),
        "mean": mean.value,
        "interval": mean.interval,
        "iqm": iqm.value,
        "iqm_interval": iqm.interval,
        "profile": {name: values.tolist() for name, values in profile._asdict().items()},
    }
