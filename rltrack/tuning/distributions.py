"""A search range as an Optuna distribution, and its values to and from what a sampler draws."""

import math
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from rltrack.config.ranges import Choice, Interval, Range, label

_DIGITS = 6


def sampled_distribution(values: Range) -> BaseDistribution:
    if isinstance(values, Interval) and values.is_near_one:
        return FloatDistribution(1 - values.high, 1 - values.low, log=True)
    return _distribution(values)


def to_sampled(values: Range, value: Any) -> Any:
    """A number outside the range moves to its edge. Other misfits raise LookupError."""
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
