"""Search ranges: `uniform(a, b)`, `log(a, b)`, `int(a, b)`, `logint(a, b)` and `choice(...)`."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any, TypeAlias

from rltrack.config.yaml_io import parse_yaml
from rltrack.errors import InputError, suggest
from rltrack.plugin.options import parse_number

_KINDS = ("uniform", "log", "int", "logint", "choice")


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    is_log: bool
    is_whole: bool

    def __contains__(self, value: object) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high

    def examples(self) -> list[Any]:
        """Values that an option must accept, if it is to accept them all."""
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
    is_log, is_whole = kind.startswith("log"), kind.endswith("int")
    if low >= high:
        raise InputError(f"{text} is empty: the first number should be below the second.")
    if is_log and low <= 0:
        raise InputError(f"{text} should start above zero, or else be uniform(...).")
    if is_whole and (low % 1 or high % 1):
        raise InputError(f"{text} should have whole numbers.")
    number = int if is_whole else float
    return Interval(number(low), number(high), is_log, is_whole)


def _as_number(value: Any) -> Any:
    number = parse_number(value) if isinstance(value, str) else None
    return value if number is None else number
