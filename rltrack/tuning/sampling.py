"""Which config a study tries next: one from its queue, or else the sampler's choice.

No config is suggested twice, since every trial starts on the same seeds and would only repeat.
"""

import copy
import heapq
import math
import random
import time
import warnings
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, count
from typing import Any, TypeAlias

import numpy as np
import optuna
from optuna.exceptions import ExperimentalWarning
from optuna.samplers import BaseSampler, CmaEsSampler, GPSampler, RandomSampler, TPESampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from rltrack.config.ranges import Choice, Interval, Range, label
from rltrack.core.registry import ExtensionKind, call_with, load_extension
from rltrack.errors import InputError
from rltrack.storage.migrations import migrate_outcome
from rltrack.tuning.definition import Definition
from rltrack.tuning.distributions import (
    from_sampled,
    recorded_distribution,
    sampled_distribution,
    to_sampled,
)
from rltrack.tuning.objectives import ScoreNormalizer
from rltrack.tuning.optuna_internals import (
    StudyView,
    enqueued_params,
    live_trial,
    set_param,
    stored_trial,
)

Params: TypeAlias = dict[str, Any]

OUTCOME = "outcome"
"""The attribute of a failed trial that says how its job ended."""
AMENDMENTS = "amendments"
"""The attribute that says after how many changes of the ranges a trial was drawn."""

_LARGEST_GRID = 100_000
_MOST_GUIDED_DRAWS, _MOST_RANDOM_DRAWS = 16, 200
_GUIDED = (TPESampler, GPSampler, CmaEsSampler)
"""The samplers that learn from results. The others are meant to cover the space evenly."""
_TRIALS_A_RUN = 2  # about what a race starts for each run of its budget
_FEWEST_TRIALS, _FEWEST_FAILURES = 10, 2
_N_TREES = 25
_LEAST_EXCESS = 0.01
_MOST_ENDED, _MOST_BEST, _MOST_RUNNING = 200, 25, 16
"""The trials that TPE and the Gaussian process get to see, or they would grow ever slower."""
_GP_SHARE = 0.05
"""Of the time of a study with more than `_MOST_RUNNING` workers, all of which wait for it."""


class Suggester:
    """Suggests the params of each new trial. `tried` are those of the earlier trials."""

    def __init__(self, definition: Definition, tried: Sequence[Params]) -> None:
        self._definition = definition
        self._tried = set(map(definition.identity, tried))
        # A wider range may now hold the untuned config, which must not take the trial of a --try.
        first = definition.tune.tries if tried else []
        self._queue = deque([*first, *queued_params(definition)])
        self._tries = deque(definition.tune.tries)
        self._found_nothing_new = False
        self._failing = FailingRegion(definition)
        self._gp_is_due = time.monotonic()

    def has_try_waiting(self) -> bool:
        return self._first_new(self._tries) is not None

    def is_exhausted(self) -> bool:
        """Whether every point of a finite space has been tried."""
        if self._points is None:
            return self._found_nothing_new
        return self._first_new(self._points) is None

    def suggest(self, trial: optuna.Trial) -> Params | None:
        """None if no new config can be found."""
        params = trial.user_attrs.get("params") or self._first_new(self._queue) or self._draw(trial)
        if params:
            self._tried.add(self._definition.identity(params))
        self._found_nothing_new = not params
        return params

    def _draw(self, trial: optuna.Trial) -> Params | None:
        sampler, seed = trial.study.sampler, seed_of_trial(self._definition, trial.number)
        queued = enqueued_params(trial)
        draws = [self._first_draw(trial, seed, queued)]
        if isinstance(sampler, _GUIDED) and not queued:
            # TPE is quick and draws at random, where a Gaussian process would repeat itself.
            guided = self._draws(trial, TPESampler(seed=(seed + 1) % 2**32), _MOST_GUIDED_DRAWS)
            anywhere = self._draws(trial, RandomSampler(seed), _MOST_GUIDED_DRAWS)
            self._failing.update(trial.study)
            for params in chain(draws, guided, anywhere):
                if params not in self._failing and self._is_new(params):
                    return params
        anywhere = self._draws(trial, RandomSampler(seed), _MOST_RANDOM_DRAWS)
        return next(filter(self._is_new, chain(draws, self._points or anywhere)), None)

    def _first_draw(self, trial: optuna.Trial, seed: int, queued: Params | None) -> Params:
        """TPE stands in for a Gaussian process that has had its share of the time."""
        study, began = trial.study, time.monotonic()
        is_gp = isinstance(study.sampler, GPSampler)
        if not is_gp or len(study.get_trials(False, [TrialState.RUNNING])) <= _MOST_RUNNING:
            return draw_params(trial, self._definition, study.sampler, queued)
        if began < self._gp_is_due:
            quick = TPESampler(seed=seed, constant_liar=True)
            return draw_params(trial, self._definition, quick, queued)
        params = draw_params(trial, self._definition, study.sampler, queued)
        self._gp_is_due += (time.monotonic() - began) / _GP_SHARE
        return params

    def _draws(self, trial: optuna.Trial, sampler: BaseSampler, number: int) -> Iterator[Params]:
        return (draw_params(trial, self._definition, sampler) for _ in range(number))

    def _is_new(self, params: Mapping[str, Any]) -> bool:
        return self._definition.identity(params) not in self._tried

    def _first_new(self, queue: deque[Params]) -> Params | None:
        """Configs that have been tried are dropped from the front of the queue."""
        while queue and not self._is_new(queue[0]):
            queue.popleft()
        return queue[0] if queue else None

    @cached_property
    def _points(self) -> deque[Params] | None:
        """Every config of the space, or None if there are too many to list."""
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


def sampler_for(definition: Definition, number: int) -> BaseSampler:
    return make_extension("sampler", BaseSampler, definition, seed_of_trial(definition, number))


def seed_of_trial(definition: Definition, number: int) -> int:
    """Each trial has its own seed: one seeded sampler would repeat itself after a resume."""
    return int(np.random.SeedSequence([definition.tune.seed, number]).generate_state(1)[0])


def make_extension(kind: ExtensionKind, base: type, definition: Definition, seed: int) -> Any:
    """Call the factory of the study's sampler or pruner with the arguments that it asks for."""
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
            n_constraints=len(tune.constraints),
            n_evaluations=definition.n_evaluations,
        )
    if not isinstance(made, base):
        raise InputError(f"The {kind} {name} should give an Optuna {kind}, not {made!r:.60}.")
    return made


def walks_grid(definition: Definition) -> bool:
    """Whether the sampler asks for every point of the space to be queued."""
    return getattr(load_extension("sampler", definition.tune.sampler), "walks_grid", False)


def draw_params(
    trial: optuna.Trial,
    definition: Definition,
    sampler: BaseSampler,
    queued: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Nothing is recorded yet. Values that are `queued` are kept."""
    imputed = ImputedStudy(trial.study, definition, _shown_to(sampler, trial))
    own = next(one for one in imputed.get_trials(deepcopy=False) if one.number == trial.number)
    joint = sampler.sample_relative(imputed, own, sampler.infer_relative_search_space(imputed, own))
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
            joint[key] = sampler.sample_independent(imputed, own, key, distribution)
        own.params[key], own.distributions[key] = joint[key], distribution
        params[key] = from_sampled(values, joint[key])
    return params


def _shown_to(sampler: BaseSampler, trial: optuna.Trial) -> list[FrozenTrial]:
    """In a large study: the best trials, an even sample of the rest, and the latest that run."""
    trials = trial.study.get_trials(deepcopy=False)
    if not isinstance(sampler, TPESampler | GPSampler):
        return trials
    ended = [one for one in trials if one.state.is_finished()]
    running = [one for one in trials if one.state == TrialState.RUNNING]
    spread = np.linspace(0, len(ended) - 1, min(len(ended), _MOST_ENDED)).round()
    shown = [*(ended[int(index)] for index in spread), *running[-_MOST_RUNNING:]]
    complete = [one for one in ended if one.state == TrialState.COMPLETE]
    feasible = list(filter(is_feasible, complete))
    for index, direction in enumerate(trial.study.directions):
        pick = heapq.nlargest if direction == StudyDirection.MAXIMIZE else heapq.nsmallest
        shown += pick(_MOST_BEST, feasible or complete, key=lambda one: one.values[index])
    numbers = {trial.number, *(one.number for one in shown)}
    return [one for one in trials if one.number in numbers]


def record_params(
    trial: optuna.Trial, params: Mapping[str, Any], definition: Definition
) -> optuna.Trial:
    """Store the params, and return the trial as it then is. Safe to repeat after a kill."""
    space = definition.space
    trial.set_user_attr(AMENDMENTS, definition.n_changes_of_space)
    trial.set_user_attr("params", params)
    for key, value in params.items():
        distribution = recorded_distribution(space.get(key), value)
        # Optuna refuses new choices or another scale under a name that it knows.
        for name in (key if version == 1 else f"{key} ({version})" for version in count(1)):
            with suppress(ValueError):
                if name not in trial.params:
                    set_param(trial, name, label(value), distribution)
                break
    return live_trial(trial.study, stored_trial(trial))


class ImputedStudy(StudyView):
    """The study as samplers see it: every ended trial has a value, and params in today's ranges.

    Optuna's samplers ignore failed trials, and so return to where training diverges. Some ignore
    pruned ones, and none can follow a range that has changed. Here a pruned trial ranks below the
    complete ones, and a failed one below that. A trial whose worker was lost gets no value.
    """

    def __init__(
        self, optuna_study: optuna.Study, definition: Definition, only: Sequence[FrozenTrial] = ()
    ) -> None:
        self._definition, self._space = definition, definition.space
        self._distributions = {key: sampled_distribution(one) for key, one in self._space.items()}
        self._untuned = definition.base_params()
        trials = list(map(self._in_current_ranges, only or optuna_study.get_trials(deepcopy=False)))
        super().__init__(optuna_study, trials, len(definition.tune.objective))
        if definition.tune.envs:
            self._combine_envs()
        self._impute_constraints()
        self._impute_values()

    def _in_current_ranges(self, stored: FrozenTrial) -> FrozenTrial:
        trial = copy.copy(stored)
        trial.params, trial.distributions = {}, {}
        if not (drawn := params_of(stored)):
            return trial
        values = self._untuned | drawn  # a range that was added later had the untuned value
        for key, along in self._space.items():
            if self._definition.applies(key, values):
                with suppress(LookupError):
                    trial.params[key] = to_sampled(along, values[key])
                    trial.distributions[key] = self._distributions[key]
        if trial.user_attrs.get(AMENDMENTS, 0) != self._definition.n_changes_of_space:
            trial.system_attrs = {}  # a sampler's own state, which is for the old ranges
            for name, excess in stored.constraints.items():
                trial.set_constraint(name, excess)
        return trial

    def _combine_envs(self) -> None:
        complete = self.get_trials(False, [TrialState.COMPLETE])
        normalizer = ScoreNormalizer(trial.values for trial in complete)
        for trial in complete:
            trial.values = [normalizer.combine(trial.values)]

    def _impute_constraints(self) -> None:
        """A pruned trial whose metrics did not tell is a usual one, and a failed one infeasible."""
        ended = [one for one in self.get_trials(False) if one.state.is_finished()]
        for name in self._definition.tune.constraints:
            known = [one.constraints[name] for one in ended if name in one.constraints] or [0.0]
            usual, worst = float(np.median(known)), max(*known, _LEAST_EXCESS)
            for trial in (one for one in ended if name not in one.constraints):
                trial.system_attrs = dict(trial.system_attrs)
                trial.set_constraint(name, worst if trial.state == TrialState.FAIL else usual)

    def _impute_values(self) -> None:
        signs = [1 if one == StudyDirection.MAXIMIZE else -1 for one in self.directions]
        complete = [trial.values for trial in self.get_trials(False, [TrialState.COMPLETE])]
        columns = list(zip(*complete, strict=True)) or [(0.0,)] * len(signs)

        def how_far(trial: FrozenTrial) -> tuple[int, float]:
            step = trial.last_step or 0
            return step, signs[0] * trial.intermediate_values.get(step, 0)

        pruned = sorted(self.get_trials(False, [TrialState.PRUNED]), key=how_far, reverse=True)
        failed = [one for one in self.get_trials(False, [TrialState.FAIL]) if not was_lost(one)]
        shortfalls = [(trial, 0.25 * rank / len(pruned)) for rank, trial in enumerate(pruned, 1)]
        for trial, shortfall in [*shortfalls, *((trial, 0.5) for trial in failed)]:
            trial.state = TrialState.COMPLETE
            trial.values = [_worse(*pair, shortfall) for pair in zip(columns, signs, strict=True)]


def _worse(values: Sequence[float], sign: int, shortfall: float) -> float:
    """A value that is worse than all `values`, by `shortfall` times their spread."""
    worst = min(values) if sign > 0 else max(values)
    return worst - sign * shortfall * (max(values) - min(values) or max(abs(worst), 1))


class FailingRegion:
    """The configs that are likelier to fail than not, by a random forest of the trials so far.

    A low value is not enough to keep a sampler out: beside the best trials it goes on drawing on
    both sides. Trees find the few keys that failures depend on, and take no single one for a rule.
    """

    def __init__(self, definition: Definition) -> None:
        self._space, self._untuned = definition.space, definition.base_params()
        self._forest: Any = None
        self._n_fitted = 0

    def update(self, optuna_study: optuna.Study) -> None:
        """Past 63 trials it is fitted at ever wider steps, which depend only on their number."""
        states = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)
        ended = [one for one in optuna_study.get_trials(False, states) if not was_lost(one)]
        del ended[len(ended) - len(ended) % 2 ** max(len(ended).bit_length() - 6, 0) :]
        if len(ended) == self._n_fitted:
            return
        has_failed = [trial.state == TrialState.FAIL for trial in ended]
        self._forest, self._n_fitted = None, len(ended)
        if len(ended) >= _FEWEST_TRIALS and _FEWEST_FAILURES <= sum(has_failed) < len(ended):
            from sklearn.ensemble import RandomForestClassifier  # slow, and seldom needed

            self._forest = RandomForestClassifier(
                _N_TREES, max_features=None, min_samples_leaf=_FEWEST_FAILURES, random_state=0
            ).fit([self._features(params_of(trial)) for trial in ended], has_failed)

    def __contains__(self, params: Mapping[str, Any]) -> bool:
        return self._forest is not None and self._forest.predict([self._features(params)])[0]

    def _features(self, params: Mapping[str, Any]) -> list[float]:
        """A number's place in its range, or else -1; and for each choice, whether it was made."""
        values, features = self._untuned | dict(params), list[float]()
        for key, along in self._space.items():
            value = values.get(key)
            if isinstance(along, Choice):
                features += [value == one for one in along.values]
            elif isinstance(value, int | float):
                features.append(along.place(min(max(value, along.low), along.high)))
            else:
                features.append(-1)
        return features


def params_of(trial: FrozenTrial) -> dict[str, Any]:
    """As a config takes them. Optuna's own hold lists as text."""
    return trial.user_attrs.get("params", trial.params)


def is_feasible(trial: FrozenTrial) -> bool:
    """Whether it was measured, and kept the constraints."""
    return max(trial.constraints.values(), default=1) <= 0


def was_lost(trial: FrozenTrial) -> bool:
    """Whether it failed through no fault of its config, as when its worker died."""
    if trial.state == TrialState.FAIL and OUTCOME not in trial.user_attrs:
        return migrate_outcome(trial.user_attrs.get("failure", "")) == "lost"
    return trial.user_attrs.get(OUTCOME) == "lost"
