"""Making a study's sampler and pruner, and drawing a trial's values."""

import random
import warnings
from typing import Any

import numpy as np
from optuna import Trial
from optuna.exceptions import ExperimentalWarning
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from rltrack.config.ranges import Choice, Range
from rltrack.errors import InputError
from rltrack.plugin.extensions import call_with, load_extension
from rltrack.plugin.registry import ExtensionKind
from rltrack.tuning.definition import Definition

_LARGEST_GRID = 100_000


def sampler_for(definition: Definition, number: int) -> BaseSampler:
    """Each trial has its own seed: one seeded sampler would repeat itself after a resume."""
    seed = int(np.random.SeedSequence([definition.tune.seed, number]).generate_state(1)[0])
    return _make("sampler", BaseSampler, definition, seed)


def pruner_for(definition: Definition) -> BasePruner:
    return _make("pruner", BasePruner, definition, definition.tune.seed)


def _make(kind: ExtensionKind, base: type, definition: Definition, seed: int) -> Any:
    run, tune = definition.base, definition.tune
    name = getattr(tune, kind)
    with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
        made = call_with(
            load_extension(kind, name),
            f"The {kind} {name}",
            seed=seed,
            study_seed=tune.seed,
            n_trials=tune.trials,
            n_objectives=len(tune.objective),
            n_evaluations=run.steps // (run.eval.every or run.steps),
        )
    if not isinstance(made, base):
        raise InputError(f"The {kind} {name} should give an Optuna {kind}, not {made!r:.60}.")
    return made


def walks_grid(definition: Definition) -> bool:
    """Whether the sampler asks for every point of the space to be queued."""
    return getattr(load_extension("sampler", definition.tune.sampler), "walks_grid", False)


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
    if walks_grid(definition):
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
