"""What an agent remembers of each stream's episode."""

from collections.abc import Sequence

import numpy as np

from rltrack.plugin.saving import saves


@saves("rows")
class Memory:
    def __init__(self, n_streams: int, size: int) -> None:
        self.rows = np.zeros((n_streams, size), np.float32)

    def advance(
        self, streams: Sequence[int] | np.ndarray, next_rows: np.ndarray, has_ended: np.ndarray
    ) -> None:
        """For the streams whose actions have had an outcome. Earlier `rows` do not change."""
        self.rows = self.rows.copy()
        self.rows[np.asarray(streams, int)] = np.where(has_ended[:, None], 0, next_rows)
