"""Optuna's samplers and pruners, set up so that a study repeats from its seed."""

import math
import random
from types import SimpleNamespace
from typing import Any

import numpy as np
from optuna import Trial, pruners, samplers

from rltrack.config.ranges import Choice, Range
from rltrack.errors import InputError
from rltrack.tuning.definition import Definition

_LARGEST_GRID = 100_000


def sampler_for(definition: Definition, number: int) -> samplers.BaseSampler:
    """Each trial has its own seed: one seeded sampler would repeat itself after a resume."""
    tune = definition.tune
    seed = int(np.random.SeedSequence([tune.seed, number]).generate_state(1)[0])
    n_random = min(10, max(3, tune.trials // 4))
    independent = samplers.RandomSampler(seed)
    match tune.sampler:
        case "tpe":
            return samplers.TPESampler(seed=seed, n_startup_trials=n_random, constant_liar=True)
        case "gp":
            return samplers.GPSampler(
                seed=seed, n_startup_trials=n_random, warn_independent_sampling=False
            )
        case "qmc":  # one sequence for the whole study; Optuna stores how far it has come
            return samplers.QMCSampler(
                seed=tune.seed,
                scramble=True,
                independent_sampler=independent,
                warn_independent_sampling=False,
            )
        case "cmaes":
            return samplers.CmaEsSampler(
                seed=seed, consider_pruned_trials=True, warn_independent_sampling=False
            )
        case "random" | "grid":  # a grid's points are queued, so nothing is left to draw
            return independent


def pruner_for(definition: Definition) -> pruners.BasePruner:
    """Steps, to a pruner, are evaluations by number."""
    base = definition.base
    n_evaluations = base.steps // (base.eval.every or base.steps)
    # Early returns say little about the last, so no trial is judged before a third of its steps.
    first = max(1, math.ceil(n_evaluations / 3))
    match definition.tune.pruner:
        case "median":
            return pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=first)
        case "halving":
            return pruners.SuccessiveHalvingPruner(min_resource=first, reduction_factor=2)
        case "hyperband":
            return _Hyperband(max(1, n_evaluations // 4), max(1, n_evaluations), reduction_factor=2)
        case "none":
            return pruners.NopPruner()


class _Hyperband(pruners.HyperbandPruner):
    """Optuna deals trials into brackets by the study's name, which must not change results."""

    def _get_bracket_id(self, study: Any, trial: Any) -> int:
        nameless: Any = SimpleNamespace(study_name="")
        return super()._get_bracket_id(nameless, trial)


def draw_params(trial: Trial, definition: Definition) -> dict[str, Any]:
    """The trial's values. Those it already has are kept."""
    params: dict[str, Any] = {}
    for key, values in definition.space.items():
        if definition.applies(key, params):
            params[key] = _draw(trial, key, values)
    return params


def _draw(trial: Trial, key: str, values: Range) -> Any:
    if isinstance(values, Choice):
        by_label = values.by_label()
        return by_label[trial.suggest_categorical(key, list(by_label))]
    if values.is_whole:
        return trial.suggest_int(key, int(values.low), int(values.high), log=values.is_log)
    return trial.suggest_float(key, values.low, values.high, log=values.is_log)


def queued_params(definition: Definition) -> list[dict[str, Any]]:
    """The first trials: the untuned config where it lies in the space, and a grid's points."""
    if definition.tune.sampler == "grid":
        return grid(definition)
    base, space = definition.base_params(), definition.space
    is_inside = all(
        key in base and base[key] in values
        for key, values in space.items()
        if definition.applies(key, base)
    )
    return [base] if is_inside else []


def grid(definition: Definition) -> list[dict[str, Any]]:
    """Shuffled, so that a grid which is cut short still covers the space evenly."""
    points: list[dict[str, Any]] = [{}]
    for key, values in definition.space.items():
        each = (
            values.values
            if isinstance(values, Choice)
            else range(int(values.low), int(values.high) + 1)
        )
        if len(points) * len(each) > _LARGEST_GRID:
            raise InputError(f"The grid has over {_LARGEST_GRID:,} points. Use another sampler.")
        points = [
            point | extra
            for point in points
            for extra in ([{key: v} for v in each] if definition.applies(key, point) else [{}])
        ]
    random.Random(definition.tune.seed).shuffle(points)
    base = definition.base_params()
    return sorted(points, key=lambda point: point != base)
