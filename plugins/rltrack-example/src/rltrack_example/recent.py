from math import expm1, log

import numpy as np

from rltrack import ReplayBuffer, option


class Recent(ReplayBuffer):
    """Replays a transition half as often for each `half_life` that it has aged."""

    class Config(ReplayBuffer.Config):
        half_life: float = option(
            0.5, "As a share of the transitions that are stored", gt=0, search="log(0.1, 2)"
        )

    config: Config

    def choose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        # The inverse distribution function of an exponential that is cut off at 1.
        rate = log(2) / self.config.half_life
        shares = -np.log1p(self.rng.random(count) * expm1(-rate)) / rate
        ages = np.minimum(shares * len(self), len(self) - 1).astype(np.int64)
        # The bias is the point, so no importance weight undoes it.
        return (self.added - 1 - ages) % self.config.capacity, np.ones(count, np.float32)
