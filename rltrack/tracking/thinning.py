"""Logging fewer of a metric's points as a run goes on, when nobody knows how long it will be."""

from collections.abc import Mapping

from rltrack.tracking.writer import RunWriter

_POINTS_PER_E_FOLD = 700  # keeps a metric near 10,000 points at a billion steps


class ThinnedMetrics:
    def __init__(self, writer: RunWriter) -> None:
        self._writer = writer
        self._due: dict[str, float] = {}
        self._went_back: set[str] = set()
        self._held_back: dict[str, tuple[int, float]] = {}

    def log(self, step: int, values: Mapping[str, float]) -> None:
        for key in values.keys() - self._went_back:
            if key in self._held_back and step < self._held_back[key][0]:
                self._went_back.add(key)
                self._writer.say(
                    f"Warning: the steps of {key} must rise. Earlier ones are left out."
                )
        self._held_back |= {key: (step, value) for key, value in values.items()}
        due = {key: value for key, value in values.items() if step >= self._due.get(key, 0)}
        self._due |= dict.fromkeys(due, step + step / _POINTS_PER_E_FOLD)
        self._writer.metrics(step, due)

    def log_held_back(self) -> None:
        """So that each metric ends on its true last value."""
        for key, (step, value) in self._held_back.items():
            self._writer.metrics(step, {key: value})
