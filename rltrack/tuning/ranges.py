"""Checking a study's ranges and the configs of --try, and finding values at a range's edge."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rltrack.config.command import Config
from rltrack.config.ranges import Choice, Interval, Range, as_choice, label
from rltrack.config.schema import RunConfig, check_counts
from rltrack.config.secrets import References
from rltrack.config.settings import Setting, from_values
from rltrack.config.variables import has_reference, leaves
from rltrack.config.yaml_io import parse_yaml
from rltrack.core.task import Task
from rltrack.engines.devices import device_for_resuming
from rltrack.errors import InputError
from rltrack.redaction import redact_arguments
from rltrack.training.memory import TooLargeError
from rltrack.training.plan import Plan
from rltrack.tuning.definition import Definition, check_searchable, choosers_of
from rltrack.tuning.sampling import walks_grid

_BEFORE_A_KEY = re.compile(r",(?=\s*[\w.]+\s*=)")  # a list has commas too
_EDGE_MARGIN = 0.05  # of the range, on its own scale


class _ClashError(InputError):
    """Two values that are each fine, such as a batch and a smaller rollout."""


def plans_for(definition: Definition, config: Config) -> list[Plan]:
    """One for each env. Raises InputError if the config cannot be trained on them all."""
    if isinstance(config, RunConfig):
        check_counts(config)
    return plans_on_each_env(definition, config)


def plans_on_each_env(
    definition: Definition, config: Config, device: str | None = None
) -> list[Plan]:
    """A script has none."""
    configs = definition.on_each_env(config)
    return [Plan(one, device) for one in configs if isinstance(one, RunConfig)]


def check_trainable(config: Config) -> Plan | None:
    """On this machine, which need not be the one where the study began."""
    if not isinstance(config, RunConfig):
        return None
    return Plan(config, device_for_resuming(config.device))


def fit_own_choices(definition: Definition, task: Task) -> Definition:
    """Add the untuned value to each built-in choice, and remove the values that clash."""
    untuned, space = definition.base_params(), dict(definition.tune.space)
    for key, values in definition.space.items():
        if isinstance(values, Choice) and key in untuned:
            kept = [one for one in values.values if not _clashes(definition, {key: one}, task)]
            kept += [] if untuned[key] in kept else [untuned[key]]
            space[key] = space[key] if kept == values.values else as_choice(kept)
    return definition.with_tune(space=space)


def check_range(
    definition: Definition, key: str, task: Task | None, setting: Setting | None
) -> dict[str, Plan]:
    """The plans of the trials at the ends of the range, by description.

    A value that only clashes with other values is a warning, since only its trials will fail.
    """
    origin = (setting and setting.origin) or f"the range of {key}"  # a keyword has no origin
    plans, clashes = {}, []
    try:
        check_searchable(key)
        values = definition.space[key]
        for value in values.examples():
            try:
                if task is None:  # a script's
                    definition.config_for({key: value}, origin)
                else:
                    plan = _plan_with(definition, {key: value}, task, origin)
                    plans[f"a trial with {key}={label(value)}"] = plan
            except _ClashError as error:
                clashes.append(error)
        if clashes and not plans:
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
    """With the first other params that the value works with, or else the first error is raised."""
    errors = []
    for others in _other_params(definition, *params):
        try:
            config = definition.config_for({**others, **params}, origin)
            _check_buffer(config, task)
            return plans_for(definition, config)[0]
        except TooLargeError:
            raise
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _other_params(definition: Definition, key: str) -> Iterator[dict[str, Any]]:
    """The untuned values of the other keys, and then each of their own in turn."""
    space = definition.space
    # An option may belong to a component that is itself one of several choices.
    choices = [{one: v} for one in choosers_of(key) if one in space for v in space[one].examples()]
    owner = next((one for one in choices if definition.applies(key, one)), {})
    yield owner
    for other in (one for one in space if one != key):
        yield from (owner | {other: value} for value in space[other].examples())


def _check_buffer(config: Config, task: Task) -> None:
    assert isinstance(config, RunConfig)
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


def with_tries(definition: Definition, tries: Sequence[Any]) -> Definition:
    """Each is `KEY=VALUE,...` or a mapping. A searched key that it leaves out stays untuned."""
    settled = list(definition.tune.tries)
    for given in tries:
        params = _settle(definition, given)
        if definition.identity(params) in map(definition.identity, settled):
            raise InputError(f"{_origin(given)}: that config is queued already.")
        settled.append(params)
    return definition.with_tune(tries=settled)


def _settle(definition: Definition, given: Any) -> dict[str, Any]:
    origin = _origin(given)
    try:
        values = _read(given, origin)
        config = definition.config_for(values, origin)
        plans_for(definition, config)
        stored = definition.params_in(config, [*definition.space, *values])
        for key in values:
            if key not in stored:
                raise InputError(f"{key} would have no effect.")
            if _hides_something(stored[key], key):
                raise InputError(f"{key} is a secret, which a trial's params would show.")
            if has_reference(stored[key]) and isinstance(definition.space.get(key), Interval):
                raise InputError(f"{key} is searched and so stored. Give a number, not a variable.")
    except InputError as error:
        raise InputError(f"{origin}: {str(error).removeprefix(f'{origin}: ')}") from None
    return {key: one for key, one in stored.items() if definition.applies(key, stored)}


def _read(given: Any, origin: str) -> dict[str, Any]:
    if isinstance(given, str):
        pairs = [[part.strip() for part in one.split("=", 1)] for one in _BEFORE_A_KEY.split(given)]
        if not all(len(pair) == 2 and all(pair) for pair in pairs):
            raise InputError("should be like --try agent.lr=1e-3,agent.gamma=0.98.")
        items = [(key, parse_yaml(text, origin).data) for key, text in pairs]
    elif isinstance(given, Mapping) and given:
        items = list(given.items())
    else:
        raise InputError("should hold keys and values, such as {agent.lr: 1e-3}.")
    values: dict[str, Any] = {}
    for setting in (one for key, value in items for one in from_values({key: value}, origin)):
        check_searchable(setting.key)
        if setting.key in values:
            raise InputError(f"{setting.key} is given twice.")
        has_variable = any(has_reference(leaf) for _, leaf in leaves(setting.written))
        values[setting.key] = setting.written if has_variable else setting.value
    return values


def _hides_something(value: Any, key: str) -> bool:
    concealed = References().conceal(value, tuple(key.split(".")))
    return any("${secret:" in str(leaf) for _, leaf in leaves(concealed))


def _origin(given: Any) -> str:
    if not isinstance(given, str):
        return "tune.tries"
    return f"--try {','.join(redact_arguments(_BEFORE_A_KEY.split(given)))}"


def edges_of(params: Mapping[str, Any], definition: Definition) -> dict[str, str]:
    """`low` or `high` for each key at an edge, unless the option itself allows nothing beyond."""
    edges = {}
    for key, values in definition.space.items():
        if key in params and (found := _edge(values, params[key])):
            edge, beyond = found
            try:
                definition.config_for({**params, key: beyond})
            except InputError:
                continue
            edges[key] = edge
    return edges


def _edge(values: Range, value: Any) -> tuple[str, float] | None:
    """Which edge, and a value just beyond it. Of two choices, either would be at one."""
    if value not in values:
        return None
    if isinstance(values, Choice):
        numbers = values.values
        if len(numbers) < 3 or not all(type(one) in (int, float) for one in numbers):
            return None
        low, high = min(numbers), max(numbers)
        place = 0 if value == low else 1 if value == high else 0.5
        is_whole = all(type(one) is int for one in numbers)
    else:
        low, high, place, is_whole = values.low, values.high, values.place(value), values.is_whole
    step = 1 if is_whole else (high - low) * 1e-9
    if place <= _EDGE_MARGIN:
        return "low", low - step
    return ("high", high + step) if place >= 1 - _EDGE_MARGIN else None
