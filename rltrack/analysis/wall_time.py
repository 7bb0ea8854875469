"""When a seed logged each point of its metrics, on the clock that times its episodes.

That clock leaves out compiling and the pauses before a resume, which the journal's times hold.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from rltrack.core.tags import Tag
from rltrack.storage.journal import Journal
from rltrack.storage.record import RunRecord


def seconds_of_points(
    seed: RunRecord, episodes: pd.DataFrame, metrics: Mapping[str, pd.Series]
) -> dict[str, np.ndarray]:
    """For each metric, the seconds since training began. NaN until an episode has ended."""
    if seed.info.tags.get(Tag.ORIGIN) == "track" and (logged := _journal_times(seed)):
        # The user's own loop may count its steps in any way.
        return {
            key: np.array([logged.get((key, step), np.nan) for step in series.index])
            for key, series in metrics.items()
        }
    steps, seconds = np.r_[0, episodes["step"]].astype(float), np.r_[0, episodes["t"]].astype(float)
    if seed.summary.seconds and seed.summary.steps > steps[-1]:
        steps, seconds = (
            np.r_[steps, seed.summary.steps],
            np.r_[seconds, seed.summary.seconds],
        )
    pace = seconds[-1] / steps[-1] if steps[-1] else np.nan

    def at(points: np.ndarray) -> np.ndarray:
        return np.interp(points, steps, seconds) + pace * np.maximum(points - steps[-1], 0)

    return {key: at(series.index.to_numpy(float)) for key, series in metrics.items()}


def _journal_times(seed: RunRecord) -> dict[tuple[str, int], float]:
    return {
        (key, event["step"]): event["time"] - seed.info.start_time
        for event, _ in Journal(seed.info.folder).read()
        if event["event"] == "metrics"
        for key in event["values"]
    }
