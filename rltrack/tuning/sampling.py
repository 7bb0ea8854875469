"""Which config a study tries next: one from its queue, or else the sampler's choice.

No config is proposed twice, since every trial begins on the same seeds and would only repeat.
"""

import math
import random
import warnings
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, count
from typing import Any, TypeAlias

import numpy as np
from optuna import Trial
from optuna.exceptions import ExperimentalWarning
from optuna.pruners import BasePruner, NopPruner
from optuna.samplers import BaseSampler, CmaEsSampler, GPSampler, RandomSampler, TPESampler

from rltrack.config.ranges import Choice, Interval, Range, label
from rltrack.core.registry import ExtensionKind, call_with, load_extension
from rltrack.errors import InputError
from rltrack.tuning.definition import Definition
from rltrack.tuning.sampler_view import (
    AMENDMENTS,
    FailingRegion,
    Lessons,
    from_sampled,
    recorded_distribution,
    sampled_distribution,
    to_sampled,
)


def draw_params(
    trial: Trial,
    definition: Definition,
    sampler: BaseSampler,
    queued: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Nothing is recorded yet. Values that are `queued` are kept."""
    lessons = Lessons(trial.study, definition)
    own = lessons.get_trials(deepcopy=False)[trial.number]
    joint = sampler.sample_relative(lessons, own, sampler.infer_relative_search_space(lessons, own))
    params: dict[str, Any] = {}
    for key, values in definition.space.items():
        if not definition.applies(key, params):
            continue
        distribution = sampled_distribution(values)
        if queued and key in queued:
            with suppress(LookupError):
                joint[key] = to_sampled(values, queued[key])
        if key not in joint and distribution.single():
            joint[key] = to_sampled(values, values.examples()[0])
        elif key not in joint:
            joint[key] = sampler.sample_independent(lessons, own, key, distribution)
        own.params[key], own.distributions[key] = joint[key], distribution
        params[key] = from_sampled(values, joint[key])
    return params


def record_params(trial: Trial, params: Mapping[str, Any], definition: Definition) -> Trial:
    """The trial with its values. It is safe to repeat, as after a kill."""
    storage, space = trial.study._storage, definition.space
    trial.set_user_attr(AMENDMENTS, definition.n_changes_of_space)
    trial.set_user_attr("params", params)
    for key, value in params.items():
        distribution = recorded_distribution(space.get(key), value)
        number = distribution.to_internal_repr(label(value))
        # Optuna refuses new choices or another scale under a name that it knows.
        for name in (key if version == 1 else f"{key} ({version})" for version in count(1)):
            with suppress(ValueError):
                if name not in trial.params:
                    storage.set_trial_param(trial._trial_id, name, number, distribution)
                break
    return Trial(trial.study, trial._trial_id)


RACE = "race"
"""As a pruner's name: the race's own rule, in place of one of Optuna's."""
_TRIALS_A_RUN = 2  # about what a race starts for each run of its budget


def sampler_for(definition: Definition, number: int) -> BaseSampler:
    return _make("sampler", BaseSampler, definition, seed_of_trial(definition, number))


def seed_of_trial(definition: Definition, number: int) -> int:
    """Each trial has its own seed: one seeded sampler would repeat itself after a resume."""
    return int(np.random.SeedSequence([definition.tune.seed, number]).generate_state(1)[0])


def pruner_for(definition: Definition) -> BasePruner:
    if definition.tune.pruner == RACE:
        return NopPruner()
    return _make("pruner", BasePruner, definition, definition.tune.seed)


def _make(kind: ExtensionKind, base: type, definition: Definition, seed: int) -> Any:
    tune = definition.tune
    name = getattr(tune, kind)
    with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
        made = call_with(
            load_extension(kind, name),
            f"The {kind} {name}",
            seed=seed,
            study_seed=tune.seed,
            n_trials=tune.trials or _TRIALS_A_RUN * (tune.budget or 1),
            n_objectives=len(tune.objective),
            n_evaluations=definition.n_evaluations,
        )
    if not isinstance(made, base):
        raise InputError(f"The {kind} {name} should give an Optuna {kind}, not {made!r:.60}.")
    return made


def walks_grid(definition: Definition) -> bool:
    """Whether the sampler asks for every point of the space to be queued."""
    return getattr(load_extension("sampler", definition.tune.sampler), "walks_grid", False)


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
