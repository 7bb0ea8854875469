"""The base class of callbacks, and what they are told."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from rltrack.core.episode import Episode
from rltrack.core.options import Options
from rltrack.core.task import Arrays, Task

if TYPE_CHECKING:
    from rltrack.core.agent import Agent

RunT = TypeVar("RunT")


class Run(ABC):
    """One seed in training, as its callbacks see it. What it logs is logged at its `step`."""

    step: int
    """Transitions so far, over all streams."""
    seed: int
    agent: "Agent"
    task: Task

    @abstractmethod
    def log(self, values: Mapping[str, float]) -> None:
        """Log metrics by name."""

    @abstractmethod
    def log_image(self, name: str, array: ArrayLike) -> None:
        """Log a grey, RGB or RGBA picture, of bytes or of numbers from 0 to 1."""

    @abstractmethod
    def log_histogram(self, name: str, values: ArrayLike) -> None:
        """Log how the values are spread."""

    @abstractmethod
    def log_artifact(self, path: str | Path, name: str | None = None) -> None:
        """Keep a copy of a file with the run, under its own name or `name`."""

    @abstractmethod
    def call_envs(self, method: str, *args: Any) -> list[Any]:
        """Call a method of each env that it trains on. A resume repeats the calls."""

    @abstractmethod
    def stop(self, reason: str) -> None:
        """Take no more steps. The run is then tested and filmed, and ends as FINISHED."""


class Observer(Generic[RunT]):
    """The moments at which the trainer calls. Its own evaluation, plots and video use these too."""

    interval: int | None = None
    """Steps between calls of `on_interval`. None is as often as the agent's metrics are logged."""

    def on_start(self, run: RunT) -> None:
        """Before the first step. A resume calls it too, and then loads the checkpoint over it."""

    def on_episode(self, run: RunT, episode: Episode) -> None:
        """After each training episode."""

    def on_evaluation(self, run: RunT, metrics: Mapping[str, float]) -> None:
        """After each evaluation, with what it has logged, such as `eval/return_mean`."""

    def on_interval(self, run: RunT) -> None:
        """After every `interval` steps, and after the last step."""

    def on_end(self, run: RunT) -> None:
        """When training is over, but not when it is interrupted."""


class Callback(Observer[Run]):
    """Watches or steers one seed. Everything it holds is checkpointed."""

    Config: ClassVar[type[Options]] = Options

    config: Any

    def __init__(self, config: Options, task: Task, rng: np.random.Generator) -> None:
        self.config = config
        self.task = task
        self.rng = rng

    def transitions(self, rows: Arrays) -> Arrays:
        """Change a step's transitions before the buffer gets them. Logged returns stay raw."""
        return rows

    def batch(self, rows: Arrays) -> Arrays:
        """Change a batch on its way from the buffer to the agent."""
        return rows
