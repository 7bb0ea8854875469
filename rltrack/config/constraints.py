"""A study's constraints, such as `test/cost<=1`."""

import math
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from rltrack.core.episode import TEST_SET

_FORM = re.compile(r"\s*([^<>=]*[^<>=\s])\s*([<>]=?)([^<>=]+)")


@dataclass(frozen=True)
class Constraint:
    metric: str
    relation: str
    bound: float

    @classmethod
    def parse(cls, text: Any) -> Self:
        match = _FORM.fullmatch(str(text).replace("≤", "<=").replace("≥", ">="))
        try:
            bound = float(match[3]) if match else math.nan
        except ValueError:
            bound = math.nan
        if not (match and math.isfinite(bound)):
            raise ValueError("should be like 'test/cost<=1' or 'test/is_success>=0.9', in quotes")
        if match[1].startswith(TEST_SET):
            raise ValueError("should name a metric under test/, as the test set chooses nothing")
        return cls(match[1], match[2], bound)

    def __str__(self) -> str:
        return f"{self.metric}{self.relation}{self.bound!r}".removesuffix(".0")

    def excess(self, value: float) -> float:
        """How far the value is beyond the bound, as a share of it. It holds at 0 and below."""
        if math.isclose(value, self.bound, rel_tol=1e-12):  # a mean may be off by its rounding
            return 0.0 if "=" in self.relation else sys.float_info.epsilon
        sign = 1 if "<" in self.relation else -1
        return sign * (value - self.bound) / (abs(self.bound) or 1)

    def holds(self, value: float) -> bool:
        return self.excess(value) <= 0


def read_constraints(given: Any) -> list[str]:
    """In one spelling, each once. Raises ValueError if they are malformed or cannot all hold."""
    texts = given if isinstance(given, list | tuple) else [] if given is None else [given]
    constraints = list(dict.fromkeys(map(Constraint.parse, texts)))
    for one in constraints:
        for other in constraints:
            are_opposed = one.metric == other.metric and one.relation[0] != other.relation[0]
            if are_opposed and not one.holds(other.bound):
                raise ValueError(f"should not ask for both {one} and {other}")
    return list(map(str, constraints))


def constraints_in(params: Mapping[str, Any]) -> list[Constraint]:
    """Those of a study, from its params."""
    return list(map(Constraint.parse, params.get("tune.constraints") or ()))


def violation(constraints: Iterable[Constraint], metrics: Mapping[str, float]) -> float:
    """The sum of the excesses, and so 0 if all hold. A missing metric is infinitely far."""
    excesses = (
        one.excess(metrics[one.metric]) if one.metric in metrics else math.inf
        for one in constraints
    )
    return sum(max(excess, 0.0) for excess in excesses)
