"""The base class of encoders."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor, nn

from rltrack.plugin.options import Options
from rltrack.plugin.task import Task


class Encoder(nn.Module, ABC):
    """Maps observations to features, in front of a network's hidden layers.

    Each network of an agent builds its own. It is in training mode only during an update.
    """

    Config: ClassVar[type[Options]] = Options
    traceable: ClassVar[bool] = True
    """Whether it keeps the tracing rules in docs/how-to/plugins.md, and so can be compiled."""

    config: Any
    n_out: int
    """The number of features. The constructor sets it."""

    def __init__(self, config: Options, task: Task) -> None:
        super().__init__()
        self.config = config
        self.task = task

    @abstractmethod
    def forward(self, obs: Tensor) -> Tensor:
        """From (rows, *task.obs_shape) to (rows, n_out). `task.split(obs)` gives the parts."""
