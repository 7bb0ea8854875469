"""Which config a study tries next: one that waits in its queue, or else the sampler's choice.

No config is proposed twice, since every trial begins on the same seeds and would only repeat.
"""

import math
import random
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, TypeAlias

from optuna import Trial
from optuna.samplers import BaseSampler, CmaEsSampler, GPSampler, RandomSampler, TPESampler

from rltrack.config.ranges import Choice, Interval, Range
from rltrack.errors import InputError
from rltrack.tuning.definition import Definition
from rltrack.tuning.drawing import draw_params
from rltrack.tuning.lessons import FailingRegion
from rltrack.tuning.samplers import seed_of_trial, walks_grid

Params: TypeAlias = dict[str, Any]

_LARGEST_GRID = 100_000
_MOST_GUIDED_DRAWS, _MOST_RANDOM_DRAWS = 16, 200
_GUIDED = (TPESampler, GPSampler, CmaEsSampler)
"""The samplers that go by results. The others are meant to cover the space evenly."""


class Proposals:
    def __init__(self, definition: Definition, tried: Sequence[Params]) -> None:
        self._definition = definition
        self._tried = set(map(definition.identity, tried))
        self._queue = deque(queued_params(definition))
        self._tries = deque(definition.tune.tries)
        self._has_run_dry = False

    def has_try_waiting(self) -> bool:
        return self._first_new(self._tries) is not None

    def is_exhausted(self) -> bool:
        """Whether every point of a finite space has been tried."""
        if self._points is None:
            return self._has_run_dry
        return self._first_new(self._points) is None

    def next(self, trial: Trial) -> Params | None:
        """None if no new config can be found."""
        params = trial.user_attrs.get("params") or self._first_new(self._queue) or self._draw(trial)
        if params:
            self._tried.add(self._definition.identity(params))
        self._has_run_dry = not params
        return params

    def _draw(self, trial: Trial) -> Params | None:
        sampler, seed = trial.study.sampler, seed_of_trial(self._definition, trial.number)
        # What was queued in Optuna itself, as from its dashboard.
        queued = trial.study.get_trials(False)[trial.number].system_attrs.get("fixed_params")
        draws = [draw_params(trial, self._definition, sampler, queued)]
        if isinstance(sampler, _GUIDED) and not queued:
            # TPE is quick and draws at random, where a Gaussian process would repeat itself.
            guided = self._draws(trial, TPESampler(seed=(seed + 1) % 2**32), _MOST_GUIDED_DRAWS)
            anywhere = self._draws(trial, RandomSampler(seed), _MOST_GUIDED_DRAWS)
            failing = FailingRegion(trial.study, self._definition)
            for params in chain(draws, guided, anywhere):
                if params not in failing and self._is_new(params):
                    return params
        anywhere = self._draws(trial, RandomSampler(seed), _MOST_RANDOM_DRAWS)
        return next(filter(self._is_new, chain(draws, self._points or anywhere)), None)

    def _draws(self, trial: Trial, sampler: BaseSampler, number: int) -> Iterator[Params]:
        return (draw_params(trial, self._definition, sampler) for _ in range(number))

    def _is_new(self, params: Mapping[str, Any]) -> bool:
        return self._definition.identity(params) not in self._tried

    def _first_new(self, queue: deque[Params]) -> Params | None:
        """Those before it are dropped."""
        while queue and not self._is_new(queue[0]):
            queue.popleft()
        return queue[0] if queue else None

    @cached_property
    def _points(self) -> deque[Params] | None:
        """None if they are too many to list."""
        space = self._definition.space.values()
        is_finite = not any(isinstance(one, Interval) and not one.is_whole for one in space)
        is_small = is_finite and math.prod(len(_each(one)) for one in space) <= _LARGEST_GRID
        return deque(grid(self._definition)) if is_small or walks_grid(self._definition) else None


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
