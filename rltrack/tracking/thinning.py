"""One point for each step of a metric, and fewer as a run of unknown length goes on."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from rltrack.tracking.writer import RunWriter

_POINTS_PER_E_FOLD = 700  # keeps a metric near 10,000 points at a billion steps
_RUNNING_MEANS = ("train/rolling_return", "train/rolling_success")  # the latest includes the rest


@dataclass
class _Point:
    step: int
    total: float = 0.0
    count: int = 0


class ThinnedMetrics:
    """A point is the mean of its step's values, so it is written once that step is over."""

    def __init__(self, writer: RunWriter) -> None:
        self._writer = writer
        self._latest: dict[str, _Point] = {}
        self._due: dict[str, float] = {}
        self._went_back: set[str] = set()
        self._not_finite: set[str] = set()
        """The metrics whose last written point is not finite."""
        self._troubles: dict[str, str] = {}

    def log(self, step: int, values: Mapping[str, float]) -> None:
        self.write([key for key in values if key in self._latest and self._latest[key].step < step])
        for key, value in values.items():
            point = self._latest.get(key)
            if point and step < point.step:
                self._warn_of_order(key)
                continue
            if not point or step > point.step or key in _RUNNING_MEANS:
                point = self._latest[key] = _Point(step)
            point.total += value
            point.count += 1
            if not math.isfinite(value) and key not in self._troubles:
                self._report(key, value, step)

    def close(self) -> None:
        """So that each metric ends on its true last value."""
        self._due.clear()
        self.write(self._latest)

    def write(self, keys: Iterable[str]) -> None:
        """Those that are due of these metrics' latest points, which will get no more values."""
        by_step: dict[int, dict[str, float]] = {}
        for key in keys:
            point = self._latest[key]
            mean = point.total / point.count
            has_turned = math.isfinite(mean) == (key in self._not_finite)
            if has_turned:
                self._not_finite ^= {key}
            if has_turned or point.step >= self._due.get(key, 0):
                self._due[key] = point.step + max(point.step / _POINTS_PER_E_FOLD, 1)
                by_step.setdefault(point.step, {})[key] = mean
        for step, means in by_step.items():
            self._writer.points(step, means)

    def _warn_of_order(self, key: str) -> None:
        if key not in self._went_back:
            self._went_back.add(key)
            self._writer.say(f"Warning: the steps of {key} must rise. Earlier ones are left out.")

    def _report(self, key: str, value: float, step: int) -> None:
        self._troubles[key] = f"{key} became {value} at step {step:,}."
        self._writer.say(f"Warning: {self._troubles[key]}")
        text = " ".join(self._troubles.values())
        self._writer.tags({"rltrack.health.not_finite": text})
        self._writer.summarize(health={"not_finite": text})
