"""Checking a resumed run against the points that its earlier attempt logged past the checkpoint."""

from collections import deque
from collections.abc import Mapping

from rltrack.store.journal import Points

_CLOCK = "time/"  # no two attempts agree on these


class Repeat:
    """An exact resume logs the same points again, so they can stand. Any other departs from them.

    Comparing also catches what no check at the start can, such as an env with a random reward.
    """

    def __init__(self, points: Points, checkpoint_step: int) -> None:
        self._checkpoint_step = checkpoint_step
        self._expected = {
            key: deque(point for point in curve.items() if point[0] >= checkpoint_step)
            for key, curve in points.items()
        }
        self._reached: dict[str, int] = {}

    def departures(self, step: int, values: Mapping[str, float]) -> dict[str, int]:
        """For each of `values` that departs, the first step of its key that no longer holds."""
        departed = {}
        for key, value in values.items():
            expected = self._expected.get(key)
            if expected and expected[0][0] == self._checkpoint_step < step:
                expected.popleft()  # it was logged before the checkpoint was taken
            if not expected or step <= self._reached.get(key, -1):
                continue
            if step == expected[0][0] and (value == expected[0][1] or key.startswith(_CLOCK)):
                self._reached[key] = expected.popleft()[0]
            else:
                departed[key] = expected[0][0]
        return departed

    def unconfirmed(self) -> dict[str, int]:
        """For each key, its first step past the checkpoint that has not been repeated."""
        return {
            key: min(steps)
            for key, expected in self._expected.items()
            if (steps := [step for step, _ in expected if step > self._checkpoint_step])
        }
