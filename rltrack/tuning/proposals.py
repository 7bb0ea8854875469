"""Which config a study tries next: one that waits in its queue, or else the sampler's choice."""

import math
import random
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from optuna import Trial
from optuna.samplers import RandomSampler

from rltrack.config.ranges import Choice, Interval, Range, label
from rltrack.errors import InputError
from rltrack.tuning.definition import Definition
from rltrack.tuning.drawing import draw_params
from rltrack.tuning.samplers import seed_of_trial, walks_grid

Params: TypeAlias = dict[str, Any]

_LARGEST_GRID = 100_000


class Proposals:
    def __init__(self, definition: Definition, tried: Sequence[Params]) -> None:
        self._definition = definition
        self._untuned = definition.base_params()
        self._tried = set(map(self._identity, tried))
        self._queue = [one for one in queued_params(definition) if self._is_new(one)]

    def has_try_waiting(self) -> bool:
        return any(map(self._is_new, self._definition.tune.tries))

    def is_exhausted(self) -> bool:
        """Whether every point of a finite space has been tried."""
        return bool(self._points) and not any(map(self._is_new, self._points))

    def next(self, trial: Trial) -> Params:
        params = trial.user_attrs.get("params") or self._choose(trial)
        self._tried.add(self._identity(params))
        return params

    def _choose(self, trial: Trial) -> Params:
        if queued := next(filter(self._is_new, self._queue), None):
            return queued
        params = draw_params(trial, self._definition, trial.study.sampler)
        if self._is_new(params) or not self._definition.tune.race:
            return params
        # In a race every trial begins on the same seed, so this one would only repeat another.
        anywhere = RandomSampler(seed_of_trial(self._definition, trial.number))
        untried = next(filter(self._is_new, self._points), None)
        return untried or draw_params(trial, self._definition, anywhere)

    def _is_new(self, params: Mapping[str, Any]) -> bool:
        return self._identity(params) not in self._tried

    def _identity(self, params: Mapping[str, Any]) -> frozenset[tuple[str, Any]]:
        """To leave a key out, as before its range was added, is to give it the untuned value."""
        return frozenset((key, label(one)) for key, one in (self._untuned | dict(params)).items())

    @cached_property
    def _points(self) -> list[Params]:
        """None at all if they are too many to list."""
        space = self._definition.space.values()
        is_finite = not any(isinstance(one, Interval) and not one.is_whole for one in space)
        is_small = is_finite and math.prod(len(_each(one)) for one in space) <= _LARGEST_GRID
        return grid(self._definition) if is_small or walks_grid(self._definition) else []


def queued_params(definition: Definition) -> list[Params]:
    """The untuned config where it lies in the space, the user's own, and a grid's points."""
    base, space = definition.base_params(), definition.space
    is_inside = all(
        key in base and base[key] in values
        for key, values in space.items()
        if definition.applies(key, base)
    )
    queue = [base] if is_inside else []
    for more in (definition.tune.tries, grid(definition) if walks_grid(definition) else []):
        queue += [params for params in more if params not in queue]
    return queue


def grid(definition: Definition) -> list[Params]:
    """Shuffled, so that a grid which is cut short still covers the space evenly."""
    points: list[Params] = [{}]
    for key, values in definition.space.items():
        each = _each(values)
        if len(points) * len(each) > _LARGEST_GRID:
            raise InputError(f"The grid has over {_LARGEST_GRID:,} points. Use another sampler.")
        points = [
            point | extra
            for point in points
            for extra in ([{key: v} for v in each] if definition.applies(key, point) else [{}])
        ]
    random.Random(definition.tune.seed).shuffle(points)
    return points


def _each(values: Range) -> Sequence[Any]:
    if isinstance(values, Choice):
        return values.values
    low, high = int(values.low), int(values.high)
    return range(low, min(high, low + _LARGEST_GRID) + 1)
