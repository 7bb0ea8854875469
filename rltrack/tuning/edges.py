"""Noticing that a winner lies at the edge of a range, beyond which a better one may."""

from collections.abc import Mapping
from typing import Any

from rltrack.config.ranges import Choice, Range
from rltrack.errors import InputError
from rltrack.tuning.definition import Definition

_MARGIN = 0.05  # of the range, on its own scale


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
    if place <= _MARGIN:
        return "low", low - step
    return ("high", high + step) if place >= 1 - _MARGIN else None
