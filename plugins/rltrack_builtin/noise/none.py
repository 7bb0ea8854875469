import numpy as np

from rltrack import Arrays, Noise, saves


@saves()
class NoNoise(Noise):
    """Leaves actions as the agent chose them."""

    changes_actions = False

    def apply(self, action: np.ndarray, step: int) -> Arrays:
        return {"action": action}
