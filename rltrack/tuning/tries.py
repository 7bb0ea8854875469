"""Configs of the user's own, which a study is to try beside the sampler's."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from rltrack.config.concealing import References
from rltrack.config.ranges import Interval
from rltrack.config.settings import from_values
from rltrack.config.variables import has_reference, leaves
from rltrack.config.yaml_io import parse_yaml
from rltrack.errors import InputError
from rltrack.redaction import redact_arguments
from rltrack.tuning.definition import Definition, check_searchable
from rltrack.tuning.range_checks import plans_for

_BEFORE_A_KEY = re.compile(r",(?=\s*[\w.]+\s*=)")  # a list has commas too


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
