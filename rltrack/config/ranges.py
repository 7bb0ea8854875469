"""Search ranges: `choice(...)`, and `uniform`, `log`, `log1m`, `int` and `logint` of two ends."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any, TypeAlias

from rltrack.config.yaml_io import parse_yaml
from rltrack.core.options import parse_number
from rltrack.errors import InputError, suggest

_KINDS = ("uniform", "log", "log1m", "int", "logint", "choice")


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    is_log: bool
    is_whole: bool
    is_near_one: bool = False
    """Whether it is searched on a log scale of 1 - x, as suits a discount factor."""

    def __contains__(self, value: object) -> bool:
        if not isinstance(value, int | float) or (self.is_whole and value % 1):
            return False
        return self.low <= value <= self.high

    def place(self, value: float) -> float:
        """Return a value's position in the range: 0 at the low end, and 1 at the high end."""
        low, at, high = (
            math.log(1 - x) if self.is_near_one else math.log(x) if self.is_log else x
            for x in (self.low, value, self.high)
        )
        return (at - low) / (high - low)

    def examples(self) -> list[Any]:
        """Return sample values. An option that accepts these accepts the whole range."""
        inner = [] if self.is_whole else [self.low + (self.high - self.low) / math.pi]
        return [self.low, self.high, *inner]


@dataclass(frozen=True)
class Choice:
    values: list[Any]

    def __contains__(self, value: object) -> bool:
        return value in self.values

    def examples(self) -> list[Any]:
        return self.values

    def by_label(self) -> dict[Any, Any]:
        return {label(value): value for value in self.values}


Range: TypeAlias = Interval | Choice


def label(value: Any) -> Any:
    """A value as Optuna can store it and a table can show it: lists and mappings become text."""
    return json.dumps(value) if isinstance(value, list | dict) else value


def as_choice(values: list[Any]) -> str:
    return f"choice({json.dumps(values, ensure_ascii=False)[1:-1]})"


def parse_range(text: object) -> Range:
    match = re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", text, re.S) if isinstance(text, str) else None
    if not match:
        unclosed = isinstance(text, str) and "(" in text and ")" not in text
        hint = " Inside {...}, put a range in quotes." if unclosed else ""
        raise InputError(f"{text!r} is not a range like log(1e-4, 1e-2) or choice(32, 64).{hint}")
    kind = match[1].lower()
    if kind not in _KINDS:
        raise InputError(f"There is no range {kind!r}. {suggest(kind, _KINDS)}")
    values = [_as_number(value) for value in parse_yaml(f"[{match[2]}]", str(text)).data]
    if kind == "choice":
        try:
            json.dumps(values, allow_nan=False)
        except (TypeError, ValueError):
            raise InputError(f"{text} should list numbers, words, lists or mappings.") from None
        if not values or len({label(value) for value in values}) < len(values):
            raise InputError(f"{text} should list one or more values, each once.")
        return Choice(values)

    if len(values) != 2 or not all(type(v) in (int, float) and abs(v) < 1e300 for v in values):
        raise InputError(f"{text} should have two numbers, the lowest and the highest.")
    low, high = values
    is_log, is_whole = kind in ("log", "logint"), kind.endswith("int")
    if low >= high:
        raise InputError(f"{text} is empty: the first number should be below the second.")
    if is_log and low <= 0:
        raise InputError(f"{text} should start above zero, or else be uniform(...).")
    if kind == "log1m" and high >= 1:
        raise InputError(f"{text} should end below 1, or else be uniform(...).")
    if is_whole and (low % 1 or high % 1):
        raise InputError(f"{text} should have whole numbers.")
    number = int if is_whole else float
    return Interval(number(low), number(high), is_log, is_whole, kind == "log1m")


def _as_number(value: Any) -> Any:
    number = parse_number(value) if isinstance(value, str) else None
    return value if number is None else number
