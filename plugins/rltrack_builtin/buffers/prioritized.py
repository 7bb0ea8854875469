import numpy as np

from rltrack import OffPolicyConfig, ReplayBuffer, SumTree, Task, option, saves


@saves("priorities", "largest", "fresh", "chosen")
class Prioritized(ReplayBuffer):
    """Replays transitions in proportion to their last error (Schaul et al., 2016)."""

    uses_priorities = True

    class Config(ReplayBuffer.Config):
        alpha: float = option(
            0.7, "Exponent of the priorities; 0 is uniform", ge=0, le=1, search="uniform(0.3, 0.9)"
        )
        beta: float = option(
            0.4, "Exponent of the importance weights", ge=0, le=1, search="uniform(0.2, 0.8)"
        )
        anneal_beta: bool = option(True, "Raise β linearly to 1 over the run")
        eps: float = option(0.01, "Added to each error, so that no priority is zero", gt=0)

    config: Config

    def __init__(
        self, config: Config, agent_config: OffPolicyConfig, task: Task, rng: np.random.Generator
    ) -> None:
        super().__init__(config, agent_config, task, rng)
        self.priorities = SumTree(config.capacity)
        self.largest = 1.0
        self.fresh: list[int] = []  # enter the tree together, at the next sample
        self.chosen = np.zeros(0, np.int64)

    def stored(self, slot: int) -> None:
        self.fresh.append(slot)

    def choose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        if self.fresh:
            self.priorities[self.fresh] = self.largest
            self.fresh = []
        self.chosen, weights = self.priorities.sample(count, self.beta(), self.rng)
        return self.chosen, weights

    def reprioritize(self, errors: np.ndarray) -> None:
        config = self.config
        largest = self.priorities.put_errors(self.chosen, errors, config.eps, config.alpha)
        self.largest = max(self.largest, largest)

    def beta(self) -> float:
        progress = min(self.added / self.task.horizon, 1) if self.config.anneal_beta else 0
        return self.config.beta + (1 - self.config.beta) * progress
