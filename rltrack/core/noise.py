"""The base class of exploration noise."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from rltrack.core.options import Options
from rltrack.core.saving import saves
from rltrack.core.task import ActionKind, Arrays, Task


@saves("rng")
class Noise(ABC):
    """Changes one seed's actions during training. Everything it holds is checkpointed."""

    Config: ClassVar[type[Options]] = Options
    actions: ClassVar[tuple[ActionKind, ...]] = ("discrete", "continuous")
    changes_actions: ClassVar[bool] = True
    extras: ClassVar[tuple[str, ...]] = ()
    """The names of the columns that `apply` returns beside `action`."""

    config: Any

    def __init__(self, config: Options, task: Task, rng: np.random.Generator) -> None:
        self.config = config
        self.task = task
        self.rng = rng

    @abstractmethod
    def apply(self, action: np.ndarray, step: int) -> Arrays:
        """The `action` that each stream takes, and any extras. The core clips to [-1, 1]."""

    def reset(self, stream: int) -> None:
        """Called when a stream's episode has ended."""
        return

    def end_episode(self, episode_return: float) -> None:
        """Called when an env's episode has ended, for all its streams."""
        return

    def metrics(self, step: int) -> dict[str, float]:
        """Values to log, named `noise/...`."""
        return {}
