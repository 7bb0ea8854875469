import numpy as np

from rltrack import Arrays, option, saves
from rltrack_builtin.noise.decay import DecayingNoise


@saves()
class EpsilonGreedy(DecayingNoise):
    """Takes a uniformly random action with probability ε."""

    actions = ("discrete",)
    extras = ("epsilon",)

    class Config(DecayingNoise.Config):
        end: float = option(0.05, "ε at last", ge=0, le=1, search="log(0.01, 0.2)")

    def apply(self, action: np.ndarray, step: int) -> Arrays:
        epsilon, epsilons = self.epsilon(step), np.empty(action.shape, np.float32)
        for stream in range(action.size):
            epsilons[stream] = epsilon
            if self.rng.random() < epsilon:
                action = action.copy()
                action[stream] = self.rng.integers(self.task.action_size)
        return {"action": action, "epsilon": epsilons}
