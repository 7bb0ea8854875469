"""The base class of callbacks, and their view of a run."""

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
    """One seed in training, as a callback sees it. Everything is logged at the current step.

    Attributes:
        step: The number of env steps so far, over all streams.
        seed: The seed.
        agent: The `Agent` that is being trained.
        task: The `Task`.

    Example:
        class Inspect(rltrack.Callback):
            def on_evaluation(self, run, metrics):
                weights = next(run.agent.parameters()).detach()
                run.log({"weights/mean": weights.mean()})
                run.log_histogram("weights", weights)
                run.log_image("weights", torch.atleast_2d(weights).sigmoid())
                torch.save(weights, "weights.pt")
                run.log_artifact("weights.pt")
                run.call_envs("set_level", run.step // 10_000)
                if weights.abs().max() > 100:
                    run.stop("The weights are too large.")
    """

    step: int
    seed: int
    agent: "Agent"
    task: Task

    @abstractmethod
    def log(self, values: Mapping[str, float]) -> None:
        """Log metrics.

        Args:
            values: Numbers by name.
        """

    @abstractmethod
    def log_image(self, name: str, array: ArrayLike) -> None:
        """Log an image.

        Args:
            name: The name to log it under.
            array: A grey, RGB or RGBA image, as bytes or as numbers from 0 to 1.
        """

    @abstractmethod
    def log_histogram(self, name: str, values: ArrayLike) -> None:
        """Log a histogram.

        Args:
            name: The name to log it under.
            values: An array or a tensor of any shape.
        """

    @abstractmethod
    def log_artifact(self, path: str | Path, name: str | None = None) -> None:
        """Store a copy of a file with the run.

        Args:
            path: The file.
            name: The name to store it under. The default is the file's own.
        """

    @abstractmethod
    def call_envs(self, method: str, *args: Any) -> list[Any]:
        """Call a method of each training env, and return the results. A resume repeats the calls.

        Args:
            method: The method's name. It may be a wrapper's.
            *args: Numbers, text, None, NumPy arrays, or lists, tuples and dicts of those.
        """

    @abstractmethod
    def stop(self, reason: str) -> None:
        """Stop training. The run is still tested and recorded, and ends as FINISHED.

        Args:
            reason: Why, for the run's output.
        """


class Observer(Generic[RunT]):
    """The trainer's events. Callbacks get them, and so do its own evaluation, plots and video."""

    interval: int | None = None
    """Steps between calls of `on_interval`. None is as often as the agent's metrics are logged."""

    def on_start(self, run: RunT) -> None:
        """Called before the first step. A resume calls it too, and then loads the checkpoint.

        Args:
            run: The `Run`, to read and to log to.
        """

    def on_episode(self, run: RunT, episode: Episode) -> None:
        """Called after each training episode.

        Args:
            run: The `Run`, to read and to log to.
            episode: The `Episode` that has ended.
        """

    def on_evaluation(self, run: RunT, metrics: Mapping[str, float]) -> None:
        """Called after each evaluation.

        Args:
            run: The `Run`, to read and to log to.
            metrics: What the evaluation logged, such as `eval/return_mean`.
        """

    def on_interval(self, run: RunT) -> None:
        """Called every `interval` steps, and after the last step.

        Args:
            run: The `Run`, to read and to log to.
        """

    def on_end(self, run: RunT) -> None:
        """Called when training is over, but not when it is interrupted.

        Args:
            run: The `Run`, to read and to log to.
        """


class Callback(Observer[Run]):
    """Watches or steers the training of one seed. Everything on `self` is checkpointed.

    Attributes:
        Config: Its options, derived from `Options`.
        interval: Steps between calls of `on_interval`. By default, it is called whenever the
            agent's metrics are logged.
        config: The values of its options.
        task: The `Task`.
        rng: The NumPy generator to draw from.

    Example:
        class Progress(rltrack.Callback):
            interval = 1000

            def on_start(self, run):
                self.longest = 0

            def on_episode(self, run, episode):
                self.longest = max(self.longest, episode.length)

            def on_interval(self, run):
                run.log({"longest_episode": self.longest})

            def on_evaluation(self, run, metrics):
                if metrics["eval/return_mean"] > 400:
                    run.stop("It is good enough.")

            def on_end(self, run):
                print(f"Seed {run.seed} ended at step {run.step}.")
    """

    Config: ClassVar[type[Options]] = Options

    config: Any

    def __init__(self, config: Options, task: Task, rng: np.random.Generator) -> None:
        self.config = config
        self.task = task
        self.rng = rng

    def transitions(self, rows: Arrays) -> Arrays:
        """Return the transitions for the buffer to store. Logged returns are not affected.

        Args:
            rows: One step's columns, as in `Buffer.add`.

        Example:
            def transitions(self, rows):
                return rows | {"reward": rows["reward"] - 0.01}
        """
        return rows

    def batch(self, rows: Arrays) -> Arrays:
        """Return the batch for the agent to learn from.

        Args:
            rows: The columns that the buffer has sampled.

        Example:
            def batch(self, rows):
                return rows | {"obs": rows["obs"].clip(-5, 5)}
        """
        return rows
