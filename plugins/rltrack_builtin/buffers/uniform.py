import numpy as np

from rltrack import ReplayBuffer, saves


@saves()
class Uniform(ReplayBuffer):
    """Replays every stored transition with the same probability."""

    def choose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        slots = (self.rng.random(count) * len(self)).astype(np.int64)  # faster than integers()
        return slots, np.ones(count, np.float32)
