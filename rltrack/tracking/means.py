"""The means of several seeds' metrics, computed from their journals."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from rltrack.storage.journal import Journal, Points
from rltrack.storage.record import RunRecord
from rltrack.tracking.writer import RunWriter

_MOST_POINTS = 1000  # of a mean. A seed may have one for each episode


def log_means(parent: RunWriter, seeds: Sequence[RunRecord], **last: float) -> None:
    """In place of the parent's earlier metrics. Those in `last` are added at the last step."""
    journals = [(seed, Journal(seed.folder).points()) for seed in seeds]
    by_step = defaultdict[int, dict[str, float]](dict)
    for key in dict.fromkeys(key for _, points in journals for key in points):
        if key.startswith("variants/"):  # `eval` has measured only the seeds that it had then
            continue
        curves = (sorted(points.get(key, ())) for _, points in journals)
        steps = max(curves, key=lambda own: own[-1:])
        steps = sorted(steps[:: -(len(steps) // _MOST_POINTS + 1)])
        for step, mean in mean_curve(journals, key, steps).items():
            by_step[step][key] = mean
    by_step[max(by_step, default=0)] |= last
    parent.resume_from(0)
    for step in sorted(by_step):
        parent.metrics(step, by_step[step])


def mean_curve(
    journals: Iterable[tuple[RunRecord, Points]], key: str, steps: Sequence[int]
) -> dict[int, float]:
    by_step = defaultdict(list)
    for seed, points in journals:
        for step, value in _forward_filled(seed, points, key, steps).items():
            by_step[step].append(value)
    return {step: fmean(values) for step, values in by_step.items()}


def _forward_filled(
    seed: RunRecord, points: Points, key: str, steps: Sequence[int]
) -> dict[int, float]:
    """Its latest value at each step. One that has failed counts only as far as it came."""
    if not (own := sorted(points.get(key, ()))):
        return {}
    if len(own) == len(steps) == 1:  # a result, whose step is each seed's own
        return {steps[0]: points[key][own[0]]}
    end = max(map(max, points.values())) if seed.status == "FAILED" else steps[-1]
    within = (step for step in steps if own[0] <= step <= end)
    return {step: points[key][own[bisect_right(own, step) - 1]] for step in within}
