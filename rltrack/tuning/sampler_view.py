"""What a sampler is shown of a study, so that it learns from every trial.

Optuna's samplers ignore failed trials, and so return to where training diverges. Some ignore
pruned ones, or take their last report for a result. And none can follow a range that has changed.
"""

import copy
import math
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from rltrack.config.ranges import Choice, Interval, Range, label
from rltrack.tuning.definition import Definition
from rltrack.tuning.objectives import Scale

_DIGITS = 6


def sampled_distribution(values: Range) -> BaseDistribution:
    if isinstance(values, Interval) and values.is_near_one:
        return FloatDistribution(1 - values.high, 1 - values.low, log=True)
    return _distribution(values)


def to_sampled(values: Range, value: Any) -> Any:
    """A number outside the range moves to its edge. Raises LookupError for any other stranger."""
    if isinstance(values, Choice):
        return {known: known for known in values.by_label()}[label(value)]
    if not _is_number(value):
        raise LookupError(value)
    value = _clip(values, value)
    return 1 - value if values.is_near_one else value


def from_sampled(values: Range, drawn: Any) -> Any:
    if isinstance(values, Choice):
        return values.by_label()[drawn]
    value = _clip(values, 1 - drawn if values.is_near_one else drawn)
    return value if values.is_whole else _rounded(values, value)


def recorded_distribution(values: Range | None, value: Any) -> BaseDistribution:
    """In the option's own units, and stretched to hold a value that the user has asked for."""
    if values and value in values:
        return _distribution(values)
    if isinstance(values, Interval) and _is_number(value):
        low, high = min(values.low, value), max(values.high, value)
        is_whole = values.is_whole and not value % 1
        return _distribution(Interval(low, high, values.is_log and low > 0, is_whole))
    return CategoricalDistribution([label(value)])


def _distribution(values: Range) -> BaseDistribution:
    if isinstance(values, Choice):
        return CategoricalDistribution(list(values.by_label()))
    if values.is_whole:
        return IntDistribution(int(values.low), int(values.high), log=values.is_log)
    return FloatDistribution(values.low, values.high, log=values.is_log)


def _rounded(values: Interval, value: float) -> float:
    """To about a millionth of the range, so that a sampler's rounding errors make no new config."""
    width = values.high - values.low
    if values.is_log or values.is_near_one:
        width = min(width, 1 - value if values.is_near_one else value)
    digits = _DIGITS - math.floor(math.log10(width))
    ends = {round(end, digits): float(end) for end in (values.low, values.high)}
    return ends.get(rounded := round(value, digits), rounded)


def _clip(values: Interval, value: float) -> float:
    clipped = min(max(value, values.low), values.high)
    return round(clipped) if values.is_whole else float(clipped)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


OUTCOME = "outcome"
"""The attribute of a failed trial that says how its job ended."""
AMENDMENTS = "amendments"
"""The attribute that says after how many changes of the ranges a trial was drawn."""

_FEWEST_TRIALS, _FEWEST_FAILURES = 10, 2
_N_TREES = 25


class Lessons(optuna.Study):
    """The study as it stands, in which every trial that has ended has a value, on today's ranges.

    A pruned trial ranks below the complete ones, and one that failed below that. One that was lost
    with its worker stays failed, and teaches nothing.
    """

    def __init__(self, backend: optuna.Study, definition: Definition) -> None:
        vars(self).update(vars(backend))
        self._directions = backend.directions[: len(definition.tune.objective)]
        self._definition, self._space = definition, definition.space
        self._untuned = definition.base_params()
        self._trials = list(map(self._on_todays_ranges, backend.get_trials(deepcopy=False)))
        if definition.tune.envs:
            self._combine_envs()
        self._value_the_rest()

    def _get_trials(
        self,
        deepcopy: bool = True,
        states: Container[TrialState] | None = None,
        use_cache: bool = False,
    ) -> list[FrozenTrial]:
        trials = [trial for trial in self._trials if states is None or trial.state in states]
        return copy.deepcopy(trials) if deepcopy else trials

    def _on_todays_ranges(self, stored: FrozenTrial) -> FrozenTrial:
        trial = copy.copy(stored)
        trial.params, trial.distributions = {}, {}
        if not (drawn := params_of(stored)):
            return trial
        values = self._untuned | drawn  # a range that was added later had the untuned value
        for key, along in self._space.items():
            if self._definition.applies(key, values):
                with suppress(LookupError):
                    trial.params[key] = to_sampled(along, values[key])
                    trial.distributions[key] = sampled_distribution(along)
        if trial.user_attrs.get(AMENDMENTS, 0) != self._definition.n_changes_of_space:
            trial.system_attrs = {}  # a sampler's own state, which is for the old ranges
        return trial

    def _combine_envs(self) -> None:
        complete = self._get_trials(False, [TrialState.COMPLETE])
        scale = Scale(trial.values for trial in complete)
        for trial in complete:
            trial.values = [scale.combine(trial.values)]

    def _value_the_rest(self) -> None:
        signs = [1 if one == StudyDirection.MAXIMIZE else -1 for one in self.directions]
        complete = [trial.values for trial in self._get_trials(False, [TrialState.COMPLETE])]
        columns = list(zip(*complete, strict=True)) or [(0.0,)] * len(signs)

        def how_far(trial: FrozenTrial) -> tuple[int, float]:
            step = trial.last_step or 0
            return step, signs[0] * trial.intermediate_values.get(step, 0)

        pruned = sorted(self._get_trials(False, [TrialState.PRUNED]), key=how_far, reverse=True)
        failed = [one for one in self._get_trials(False, [TrialState.FAIL]) if not was_lost(one)]
        shortfalls = [(trial, 0.25 * rank / len(pruned)) for rank, trial in enumerate(pruned, 1)]
        for trial, shortfall in [*shortfalls, *((trial, 0.5) for trial in failed)]:
            trial.state = TrialState.COMPLETE
            trial.values = [_worse(*pair, shortfall) for pair in zip(columns, signs, strict=True)]


class FailingRegion:
    """The configs that are likelier to fail than not, by a random forest of the trials so far.

    A low value is not enough to keep a sampler out: beside the best trials it goes on drawing on
    both sides. Trees find the few keys that failures depend on, and take no single one for a rule.
    """

    def __init__(self, backend: optuna.Study, definition: Definition) -> None:
        self._space, self._untuned = definition.space, definition.base_params()
        states = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)
        ended = [one for one in backend.get_trials(False, states) if not was_lost(one)]
        has_failed = [trial.state == TrialState.FAIL for trial in ended]
        self._forest = None
        if len(ended) >= _FEWEST_TRIALS and _FEWEST_FAILURES <= sum(has_failed) < len(ended):
            from sklearn.ensemble import RandomForestClassifier  # a second, which most can spare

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


def was_lost(trial: FrozenTrial) -> bool:
    """0.1.0 kept only the reason, of which divergence alone is sure to be the config's fault."""
    if OUTCOME in trial.user_attrs:
        return trial.user_attrs[OUTCOME] == "lost"
    return trial.state == TrialState.FAIL and "Diverged" not in trial.user_attrs.get("failure", "")


def _worse(values: Sequence[float], sign: int, shortfall: float) -> float:
    """Than all of `values`, by that share of their spread."""
    worst = min(values) if sign > 0 else max(values)
    return worst - sign * shortfall * (max(values) - min(values) or max(abs(worst), 1))
