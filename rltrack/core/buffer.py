"""The base class of buffers, and the batch of rows that they can hand out without copying."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from rltrack.core.options import AgentConfig, Options
from rltrack.core.saving import saves
from rltrack.core.task import Arrays, Task


class Rows(MutableMapping[str, np.ndarray]):
    """A batch whose rows are copied out of the buffer only when they are read."""

    __slots__ = ("columns", "given", "places")

    def __init__(self, columns: Arrays, places: np.ndarray, given: Arrays) -> None:
        self.columns, self.places, self.given = columns, places, given

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.given:  # kept, since the caller may change it in place
            self[name] = self.columns[name].take(self.places, axis=0)
        return self.given[name]

    def __setitem__(self, name: str, column: np.ndarray) -> None:
        self.given = self.given | {name: column}  # the buffer may still use the dict it gave

    def __delitem__(self, name: str) -> None:
        self.columns = {key: one for key, one in self.columns.items() if key != name}
        self.given = {key: one for key, one in self.given.items() if key != name}

    def __contains__(self, name: object) -> bool:
        return name in self.given or name in self.columns

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns | self.given)

    def __len__(self) -> int:
        return len(self.columns | self.given)

    def __or__(self, other: Mapping[str, np.ndarray]) -> Arrays:
        return {**self, **other}

    def copy(self) -> Arrays:
        return dict(self)


class EnvAccess(NamedTuple):
    method: Callable[[str], Callable[..., Any] | None]
    """Finds a method of the env by name. A resume does not repeat calls: change nothing by them."""
    shape_rewards: Callable[[np.ndarray], np.ndarray]
    """Applies `env.clip_reward` and `env.reward_scale`, as stored rewards have had."""


@saves("rng")
class Buffer(ABC):
    """One seed's experience, and the schedule of its updates. Everything it holds is checkpointed.

    To change only which transitions are replayed, derive from `ReplayBuffer` instead.
    """

    Config: ClassVar[type[Options]] = Options
    on_policy: ClassVar[bool] = False
    """Whether it serves on-policy agents rather than off-policy ones."""
    uses_priorities: ClassVar[bool] = False
    uses_masks: ClassVar[bool] = False
    """Whether its batches have `action_mask` for `obs`, and `next_action_mask` for `next_obs`."""
    keeps_sequences: ClassVar[bool] = False
    """Whether it deals rollouts as the agent's `rows_in_sequence` asks."""
    env_methods: ClassVar[tuple[str, ...]] = ()
    """Methods that the env must have. If there are any, the core sets `env` before training."""

    config: Any
    agent_config: Any
    env: EnvAccess

    def __init__(
        self, config: Options, agent_config: AgentConfig, task: Task, rng: np.random.Generator
    ) -> None:
        self.config = config
        self.agent_config = agent_config
        self.task = task
        self.rng = rng

    @classmethod
    def check(cls, config: Any, agent_config: Any, task: Task) -> None:
        """Raise InputError if these options cannot work together."""
        return

    @classmethod
    def bytes_needed(cls, config: Any, agent_config: Any, task: Task) -> int:
        """Roughly its size when full, so that one which cannot fit is refused before the run."""
        return 0

    @abstractmethod
    def add(self, transitions: Arrays) -> None:
        """Store one step of some streams.

        The columns are `stream`, `obs`, `action`, `reward`, `next_obs`, `terminated`, `truncated`
        and the extras of the agent and the noise. With `task.has_masks`, there are also
        `action_mask` and `next_action_mask`.
        """

    def cut_episodes(self) -> None:
        """What is added next does not follow on from what was, as after an inexact resume."""
        return

    def rollout(self) -> Arrays | None:
        """A finished rollout for the agent to `prepare`, if there is one. Asked after each step."""
        return None

    def annotate(self, columns: Arrays) -> None:
        """Take the columns that the agent made for the latest `rollout`."""
        return

    @abstractmethod
    def take_due_updates(self) -> int:
        """How many batches to `sample` now. Asked once after each step."""

    @abstractmethod
    def sample(self) -> Arrays | Rows:
        """The columns of a `Batch`, always in the same shapes."""

    def reprioritize(self, errors: np.ndarray) -> None:
        """With `uses_priorities`, take the absolute errors of the latest sample's rows."""
        return
