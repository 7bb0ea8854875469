from math import sqrt

import numpy as np
from scipy.special import ndtr

from rltrack import Arrays, Noise, Options, Task, option


class Pink(Noise):
    """Noise whose power falls as 1/f, between white and a random walk (Eberhard et al., 2023).

    It is added to continuous actions. With discrete ones it decides when to explore and with which
    action, so that exploring comes in runs of every length.
    """

    class Config(Options):
        scale: float = option(
            0.3,
            "Deviation of the noise; with discrete actions, the share of steps that explore",
            ge=0,
            le=1,
            search="uniform(0.05, 0.5)",
        )
        octaves: int = option(8, "The slowest swings last about 2^octaves steps", gt=0, le=30)

    config: Config

    def __init__(self, config: Config, task: Task, rng: np.random.Generator) -> None:
        super().__init__(config, task, rng)
        # Equally strong processes that forget at rates an octave apart add up to 1/f.
        self.memory = np.exp(-2 / 2.0 ** np.arange(config.octaves))
        n_signals = task.action_size + task.discrete  # one more says when to explore
        self.processes = rng.standard_normal((task.n_streams, n_signals, config.octaves))

    def apply(self, action: np.ndarray, step: int) -> Arrays:
        fresh = self.rng.standard_normal(self.processes.shape)
        self.processes = self.memory * self.processes + np.sqrt(1 - self.memory**2) * fresh
        signals = self.processes.sum(-1) / sqrt(self.config.octaves)  # each is N(0, 1)
        if not self.task.discrete:
            return {"action": action + self.config.scale * signals}
        explores = ndtr(signals[:, 0]) < self.config.scale
        return {"action": np.where(explores, signals[:, 1:].argmax(-1), action)}

    def reset(self, stream: int) -> None:
        self.processes[stream] = self.rng.standard_normal(self.processes.shape[1:])
