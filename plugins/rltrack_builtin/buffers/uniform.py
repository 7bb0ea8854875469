import numpy as np

from rltrack import ReplayBuffer, saves


@saves()
class Uniform(ReplayBuffer):
    """Replays every stored transition with the same probability."""

    def choose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        slots = (self.rng.random(count) * len(self)).astype(np.int64)  # faster than integers()
        weights = np.empty(count, np.float32)
        weights.fill(1)  # and this than ones()
        return slots, weights
