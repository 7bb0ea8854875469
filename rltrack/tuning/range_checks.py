"""Trying the ends of each range before a study starts."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from rltrack.config.limits import check_counts
from rltrack.config.ranges import Choice, Interval, as_choice, label
from rltrack.config.schema import RunConfig
from rltrack.errors import InputError
from rltrack.plugin.task import Task
from rltrack.training.memory import TooLargeError
from rltrack.training.plan import Plan
from rltrack.tuning.definition import Definition, check_searchable, choosers_of
from rltrack.tuning.samplers import walks_grid


class _ClashError(InputError):
    """Two values that are each fine, such as a batch and a smaller rollout."""


def plans_for(definition: Definition, config: RunConfig) -> list[Plan]:
    """One for each env. Raises InputError if the config cannot be trained on them all."""
    check_counts(config)
    return [Plan(one) for one in definition.on_each_env(config)]


def fit_own_choices(definition: Definition, task: Task) -> Definition:
    """The components' own choices, with the untuned value and without those that clash."""
    untuned, space = definition.base_params(), dict(definition.tune.space)
    for key, values in definition.space.items():
        if isinstance(values, Choice) and key in untuned:
            kept = [one for one in values.values if not _clashes(definition, {key: one}, task)]
            kept += [] if untuned[key] in kept else [untuned[key]]
            space[key] = space[key] if kept == values.values else as_choice(kept)
    return definition.with_tune(space=space)


def check_range(definition: Definition, key: str, task: Task, origin: str) -> dict[str, Plan]:
    """The plans of trials at the ends of the range, each under words that say which.

    A value that only clashes with others costs its trials, and not the study.
    """
    plans, clashes = {}, []
    try:
        check_searchable(key)
        values = definition.space[key]
        for value in values.examples():
            try:
                plan = _plan_with(definition, {key: value}, task, origin)
                plans[f"a trial with {key}={label(value)}"] = plan
            except _ClashError as error:
                clashes.append(error)
        if not plans:
            raise clashes[0]
    except InputError as error:
        message = str(error).removeprefix(f"{origin}: ")
        if "valid integer" in message:
            message += " Search whole numbers with int(...) or logint(...)."
        raise InputError(f"{origin}: {message}") from None
    if walks_grid(definition) and isinstance(values, Interval) and not values.is_whole:
        raise InputError(f"{origin}: a grid needs choice(...) or int(...) for {key}.")
    if clashes:
        logging.getLogger("rltrack").warning("Warning: some trials will fail. %s", clashes[0])
    return plans


def _plan_with(definition: Definition, params: Mapping[str, Any], task: Task, origin: str) -> Plan:
    """In the first company in which the value works. If none does, the first error is raised."""
    errors = []
    for company in _companies(definition, *params):
        try:
            config = definition.config_for({**company, **params}, origin)
            _check_buffer(config, task)
            return plans_for(definition, config)[0]
        except TooLargeError:
            raise
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _companies(definition: Definition, key: str) -> Iterator[dict[str, Any]]:
    """The untuned values of the other keys, and then each of their own in turn."""
    space = definition.space
    # An option may belong to a component that is itself one of several choices.
    choices = [{one: v} for one in choosers_of(key) if one in space for v in space[one].examples()]
    owner = next((one for one in choices if definition.applies(key, one)), {})
    yield owner
    for other in (one for one in space if one != key):
        yield from (owner | {other: value} for value in space[other].examples())


def _check_buffer(config: RunConfig, task: Task) -> None:
    (buffer, options), (agent, agent_options) = (
        config.buffer.load("buffer"),
        config.agent.load("agent"),
    )
    try:
        if buffer.on_policy == agent.is_on_policy():  # or else the plan says so
            buffer.check(options, agent_options, task)
    except InputError as error:
        raise _ClashError(str(error)) from None


def _clashes(definition: Definition, params: Mapping[str, Any], task: Task) -> bool:
    try:
        _check_buffer(definition.config_for(params), task)
    except InputError as error:
        return isinstance(error, _ClashError)
    return False
