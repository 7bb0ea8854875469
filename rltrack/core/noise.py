"""The base class of exploration noise."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from rltrack.core.options import Options
from rltrack.core.saving import saves
from rltrack.core.task import ActionKind, Arrays, Task


@saves("rng")
class Noise(ABC):
    """Changes one seed's actions during training. Everything on `self` is checkpointed.

    Attributes:
        Config: Its options, derived from `Options`.
        actions: The kinds of action that it supports: "discrete", "continuous" or both.
        changes_actions: Set it to False if `apply` returns the actions unchanged.
        config: The values of its options.
        task: The `Task`.
        rng: The NumPy generator to draw from.

    Example:
        class Drift(rltrack.Noise):
            actions = ("continuous",)

            def __init__(self, config, task, rng):
                super().__init__(config, task, rng)
                self.offset, self.scale = np.zeros((task.n_streams, task.action_size)), 0.1

            def apply(self, action, step):
                self.offset += self.rng.normal(0, self.scale, self.offset.shape)
                return {"action": (action + self.offset).astype(np.float32)}

            def reset(self, stream):
                self.offset[stream] = 0

            def end_episode(self, episode_return):
                self.scale *= 0.999

            def metrics(self, step):
                return {"noise/scale": self.scale}
    """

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
        """Return a dict with the `action` to take. Continuous ones are then clipped to [-1, 1].

        Args:
            action: The agent's action for each stream.
            step: The number of env steps so far.
        """

    def reset(self, stream: int) -> None:
        """Called when a stream's episode has ended.

        Args:
            stream: Its row in the actions.
        """
        return

    def end_episode(self, episode_return: float) -> None:
        """Called when an env's episode has ended for all its streams.

        Args:
            episode_return: The mean return of those streams.
        """
        return

    def metrics(self, step: int) -> dict[str, float]:
        """Return values to log, with names that begin with `noise/`.

        Args:
            step: The number of env steps so far.
        """
        return {}
