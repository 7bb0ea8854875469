"""The base class of env adapters, and collecting metrics from `info`."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import isfinite
from operator import add
from statistics import fmean
from typing import Any

import numpy as np

from rltrack.config.schema import EnvConfig
from rltrack.core.episode import SUCCESS, Episode
from rltrack.core.task import Arrays
from rltrack.envs.actions import Actions, MaskReader
from rltrack.envs.spaces import Observations

_MOST_KEYS = 200  # an env that names its keys after its steps must not fill the memory

_COMBINE: dict[str, Callable[[float, float], float]] = {
    "sum": add,
    "mean": add,
    "max": max,
    "min": min,
    "last": lambda _, latest: latest,
}


@dataclass(slots=True)
class _Running:
    rule: str
    value: float
    count: int = 1


class InfoTally:
    """Combines the numbers in `info` over one stream's episode, by the rules in `env.info`."""

    def __init__(self, rules: Mapping[str, str]) -> None:
        self._rules = rules
        self._running: dict[Any, _Running] = {}

    def add(self, info: Mapping[Any, Any]) -> None:
        for key, value in info.items():
            if isinstance(value, np.ndarray | np.generic) and value.size == 1:
                value = value.item()
            if not (isinstance(value, int | float) and isfinite(value)):
                continue
            if running := self._running.get(key):
                running.value = _COMBINE[running.rule](running.value, value)
                running.count += 1
            elif len(self._running) < _MOST_KEYS:
                is_flag = key == SUCCESS or isinstance(value, bool)
                rule = self._rules.get(str(key), "last" if is_flag else "mean")
                if rule != "ignore":
                    self._running[key] = _Running(rule, value)

    def metrics(self) -> dict[str, float]:
        return {
            str(key): one.value / (one.count if one.rule == "mean" else 1)
            for key, one in self._running.items()
        }


def mean_metrics(each: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Average each key over the rows that have it. A missing success counts as a failure."""
    rows = list(each)
    keys = dict.fromkeys(key for row in rows for key in row)
    return {
        key: fmean(row.get(key, 0) for row in rows if key in row or key == SUCCESS) for key in keys
    }


class EnvAdapter(ABC):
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
    def deciding(self) -> Sequence[int]:
        """The streams whose actions the next step takes. It ignores those of the others."""
        asking = self.columns.get("deciding")
        return range(self.n_streams) if asking is None else np.flatnonzero(asking).tolist()

    @property
    def agents(self) -> Sequence[Any]:
        """The streams' names, if several take part in one episode."""
        return range(self.n_streams) if self.n_streams > 1 and self.ended is None else ()

    @property
    def has_masks(self) -> bool:
        return self.masks.has_found

    @property
    def metrics(self) -> Mapping[str, float]:
        """The metrics from the `info` of the episode so far."""
        return mean_metrics(tally.metrics() for tally in self._tallies.values())

    def info_of(self, stream: int) -> Mapping[Any, Any]:
        """Return the `info` that came with a stream's latest outcome."""
        return self.info

    def plain_actions(self) -> np.ndarray:
        """Return legal actions for trying the env out: the first choice, or the range's middle."""
        if self.actions.kind == "continuous":
            return np.zeros((self.n_streams, self.actions.size), np.float32)
        everything = np.ones((self.n_streams, self.actions.mask_size), bool)
        return self.actions.first_legal(self.columns.get("action_mask", everything))

    def method(self, name: str) -> Callable[..., Any] | None:
        """Return a method of the env or of a wrapper, if the env is in this process."""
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
