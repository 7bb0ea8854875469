"""The numbers in an env's `info`, boiled down to one for each key and episode."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from math import isfinite
from operator import add
from statistics import fmean
from typing import Any

import numpy as np

from rltrack.plugin.episode import SUCCESS

_MOST_KEYS = 200  # an env that names its keys after its steps must not fill the memory

_COMBINE: dict[str, Callable[[float, float], float]] = {
    "sum": add,
    "mean": add,
    "max": max,
    "min": min,
    "last": lambda _, latest: latest,
}


@dataclass(slots=True)
class _Running:
    rule: str
    value: float
    count: int = 1


class InfoTally:
    """Of one stream's episode. `rules` are those of `env.info`."""

    def __init__(self, rules: Mapping[str, str]) -> None:
        self._rules = rules
        self._running: dict[Any, _Running] = {}

    def add(self, info: Mapping[Any, Any]) -> None:
        for key, value in info.items():
            if isinstance(value, np.ndarray | np.generic) and value.size == 1:
                value = value.item()
            if not (isinstance(value, int | float) and isfinite(value)):
                continue
            if running := self._running.get(key):
                running.value = _COMBINE[running.rule](running.value, value)
                running.count += 1
            elif len(self._running) < _MOST_KEYS:
                is_flag = key == SUCCESS or isinstance(value, bool)
                rule = self._rules.get(str(key), "last" if is_flag else "mean")
                if rule != "ignore":
                    self._running[key] = _Running(rule, value)

    def metrics(self) -> dict[str, float]:
        return {
            str(key): one.value / (one.count if one.rule == "mean" else 1)
            for key, one in self._running.items()
        }


def mean_metrics(each: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Over the episodes or agents that have a key. One that is silent on success has failed."""
    rows = list(each)
    keys = dict.fromkeys(key for row in rows for key in row)
    return {
        key: fmean(row.get(key, 0) for row in rows if key in row or key == SUCCESS) for key in keys
    }
