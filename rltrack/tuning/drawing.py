"""Drawing a trial's values, and putting them on Optuna's record."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from typing import Any

from optuna import Trial
from optuna.samplers import BaseSampler

from rltrack.config.ranges import label
from rltrack.tuning.axes import (
    from_sampled,
    recorded_distribution,
    sampled_distribution,
    to_sampled,
)
from rltrack.tuning.definition import Definition
from rltrack.tuning.lessons import AMENDMENTS, Lessons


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
