"""The one interface that every kind of env is put behind."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rltrack.config.schema import EnvConfig
from rltrack.envs.actions import Actions
from rltrack.envs.info import InfoTally, mean_metrics
from rltrack.envs.masks import MaskReader
from rltrack.envs.spaces import Observations
from rltrack.plugin.episode import Episode
from rltrack.plugin.task import Arrays


class World(ABC):
    """An env that writes what happens into `columns`, a row for each stream that acts in it.

    `obs` is what a stream sees now, and `action_mask` what it may do. The others are the outcome of
    its last action, even if another episode has begun. An adapter may add columns of its own.
    `Envs` puts views of its own arrays in their place, so write into them and keep no other name.
    """

    stacked_frames: int = 1
    time_limit: int | None = None
    """The env ends every episode by itself within so many steps."""
    threshold: float | None = None
    fps: float = 30
    generators: Sequence[Any] = ()
    """Shared ones, which each reset seeds. Training's envs have none."""
    ended: list[Episode] | None = None
    """Of a vector env, whose streams play episodes of their own: those that the last step ended."""

    def __init__(
        self, config: EnvConfig, observations: Observations, actions: Actions, n_streams: int = 1
    ) -> None:
        self.config = config
        if config.normalize_obs:
            observations.keep_precision()
        self.observations, self.actions, self.n_streams = observations, actions, n_streams
        self.columns: Arrays = {
            "obs": observations.blank(n_streams),
            "next_obs": observations.blank(n_streams),
            "reward": np.zeros(n_streams),
            "terminated": np.zeros(n_streams, bool),
            "truncated": np.zeros(n_streams, bool),
        }
        self.masks = MaskReader(config.action_mask, observations, actions)
        if self.masks.is_on:
            for name in ("action_mask", "next_action_mask"):
                self.columns[name] = np.ones((n_streams, actions.mask_size), bool)
        self.is_over = True
        """Whether no stream is in an episode."""
        self.info: Mapping[str, Any] = {}
        """That of the last step."""
        self._tallies: dict[int, InfoTally] = defaultdict(partial(InfoTally, config.info))

    @property
    def obs(self) -> np.ndarray:
        return self.columns["obs"]

    @property
    def layers(self) -> list[Any]:
        """The wrappers from the outermost in and then the env, if they are in this process."""
        return []

    @property
    def has_masks(self) -> bool:
        return self.masks.has_found

    @property
    def metrics(self) -> Mapping[str, float]:
        """From the `info` of the episode so far."""
        return mean_metrics(tally.metrics() for tally in self._tallies.values())

    def plain_actions(self) -> np.ndarray:
        """Legal ones, for trying the env out: the first choice, or the middle of the range."""
        if self.actions.kind == "continuous":
            return np.zeros((self.n_streams, self.actions.size), np.float32)
        everything = np.ones((self.n_streams, self.actions.mask_size), bool)
        return self.actions.first_legal(self.columns.get("action_mask", everything))

    def method(self, name: str) -> Callable[..., Any] | None:
        """The env's own, or a wrapper's, if it is in this process."""
        return None

    def query(self, name: str) -> Callable[..., Any] | None:
        """As `method`, for one that every copy in a vector env would answer alike."""
        return self.method(name)

    def check(self) -> None:
        """Raise if a first step shows that the env breaks its API."""
        return

    @abstractmethod
    def reset(self, seed: int) -> None: ...

    @abstractmethod
    def step(self, actions: np.ndarray) -> Sequence[int]:
        """Take a row of actions for each stream, and give the streams with an outcome, in order.

        Those that have ended, have not begun or are still busy have none.
        """

    @abstractmethod
    def call(self, calls: bytes) -> Any:
        """Make calls that `encode_call` has written, and give the result of the last."""

    @abstractmethod
    def render(self) -> np.ndarray:
        """An RGB frame, if the env was made for rendering. Raises CannotRenderError."""

    @abstractmethod
    def close(self) -> None: ...

    def _write_outcome(
        self, stream: int, next_obs: np.ndarray, reward: float, terminated: bool, truncated: bool
    ) -> None:
        columns = self.columns
        columns["next_obs"][stream] = next_obs
        columns["reward"][stream] = reward
        columns["terminated"][stream] = terminated
        columns["truncated"][stream] = truncated
        if self.masks.has_found:
            columns["next_action_mask"][stream] = columns["action_mask"][stream]
