"""The falling ε that all built-in noise shares."""

from typing import Self

import numpy as np
from pydantic import model_validator

from rltrack import Noise, Options, Task, option, saves


@saves("held", "held_until", "episodes")
class DecayingNoise(Noise):
    """Noise whose ε falls linearly over steps, or by a factor after each episode."""

    class Config(Options):
        start: float = option(1.0, "ε at first", ge=0, le=1)
        end: float = option(1.0, "ε at last", ge=0, le=1)
        decay_steps: int | None = option(
            None, "Steps of linear decay; null is a fifth of all", gt=0
        )
        episode_decay: float | None = option(
            None, "If set, ε is multiplied by this after each episode instead", gt=0, le=1
        )
        delay_decay: bool = option(False, "Hold ε until an episode has a positive return")

        @model_validator(mode="after")
        def _falls(self) -> Self:
            if self.end > self.start:
                raise ValueError(f"end ({self.end}) should not be above start ({self.start})")
            return self

    config: Config

    def __init__(self, config: Config, task: Task, rng: np.random.Generator) -> None:
        super().__init__(config, task, rng)
        self.held = config.delay_decay
        self.held_until = 0
        self.episodes = 0

    def epsilon(self, step: int) -> float:
        config = self.config
        if self.held:
            self.held_until = step
            return config.start
        if config.episode_decay is not None:
            return max(config.end, config.start * config.episode_decay**self.episodes)
        progress = (step - self.held_until) / (config.decay_steps or self.task.horizon / 5)
        return config.start + (config.end - config.start) * (progress if progress < 1 else 1)

    def end_episode(self, episode_return: float) -> None:
        self.held = self.held and episode_return <= 0
        self.episodes += not self.held

    def metrics(self, step: int) -> dict[str, float]:
        return {"noise/epsilon": self.epsilon(step)}
