"""The base class of buffers, and the batch of rows that they can hand out without copying."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from rltrack.core.options import AgentConfig, Options
from rltrack.core.saving import saves
from rltrack.core.task import Arrays, Task


class Rows(MutableMapping[str, np.ndarray]):
    """A batch whose rows are copied out of the buffer only when they are read.

    It can be read and changed like a dict. The loop gathers all the unread columns in one call,
    which is faster than indexing each.

    Attributes:
        columns: The buffer's whole arrays, by name.
        places: The indices of the rows in the batch.
        given: Columns that are already the batch's size. They take precedence over `columns`.

    Example:
        rows = rltrack.Rows({"reward": np.arange(9.0)}, np.array([7, 2]), {"weight": np.ones(2)})
        assert rows["reward"].tolist() == [7, 2]
    """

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
    """Stores one seed's experience, and decides when to update. All of it is checkpointed.

    To change only which transitions are replayed, derive from `ReplayBuffer` instead.

    Attributes:
        Config: Its options, derived from `Options`.
        on_policy: Set it if the buffer is for on-policy agents.
        uses_priorities: Set it to have `reprioritize` called after each update.
        uses_masks: Set it if its batches have `action_mask` and `next_action_mask`.
        keeps_sequences: Set it if its batches keep the agent's `rows_in_sequence()` rows together.
        copies_transitions: Set it beside an `add` that keeps none of the arrays that it is given.
            That spares a copy of each.
        env_methods: The names of methods that the env must have.
        env: Set only if there are `env_methods`. `env.method(name)` returns one, which must not
            change the env. `env.shape_rewards(array)` clips and scales as the config says.
        config: The values of its options.
        agent_config: The values of the agent's options.
        task: The `Task`.
        rng: The NumPy generator to draw from.

    Example:
        class Online(rltrack.Buffer):
            '''Learns from each step once, on an env whose streams all act at every step.'''

            def add(self, transitions):
                self.latest = transitions

            def take_due_updates(self):
                return 1

            def sample(self):
                batch = {key: self.latest[key] for key in ("obs", "action", "reward", "next_obs")}
                discount = np.float32(self.agent_config.gamma) * ~self.latest["terminated"]
                return batch | {"discount": discount, "weight": np.ones_like(discount)}
    """

    Config: ClassVar[type[Options]] = Options
    on_policy: ClassVar[bool] = False
    uses_priorities: ClassVar[bool] = False
    uses_masks: ClassVar[bool] = False
    keeps_sequences: ClassVar[bool] = False
    copies_transitions: ClassVar[bool] = False
    env_methods: ClassVar[tuple[str, ...]] = ()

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
        """Estimate its size when full, so that one that cannot fit is refused before the run."""
        return 0

    @abstractmethod
    def add(self, transitions: Arrays) -> None:
        """Store one step of the streams that have acted.

        Args:
            transitions: The columns `stream`, `obs`, `action`, `reward`, `next_obs`, `terminated`
                and `truncated`, and any from the agent and the noise. With `task.has_masks`, there
                are also `action_mask` and `next_action_mask`.
        """

    def cut_episodes(self) -> None:
        """End all n-step returns and advantages here, because the next rows start new episodes.

        It is called after a resume in which an env could not replay its episode.

        Example:
            def cut_episodes(self):
                self.unfinished.clear()
        """
        return

    def rollout(self) -> Arrays | None:
        """Return a finished rollout for the agent to `prepare`, or None. Called after each step.

        Example:
            def rollout(self):
                return dict(self.columns) if self.is_full else None
        """
        return None

    def annotate(self, columns: Arrays) -> None:
        """Add the agent's columns to the latest rollout.

        Args:
            columns: What the agent's `prepare` returned, as arrays.

        Example:
            def annotate(self, columns):
                self.columns |= columns
        """
        return

    @abstractmethod
    def take_due_updates(self) -> int:
        """Return the number of batches to train on now. Called once after each step."""

    @abstractmethod
    def sample(self) -> Arrays | Rows:
        """Return the columns of a `Batch`, as a dict or as `Rows`. Their shapes must not change."""

    def reprioritize(self, errors: np.ndarray) -> None:
        """Update the priorities of the latest batch. It needs `uses_priorities`.

        Args:
            errors: The absolute error of each row.

        Example:
            def reprioritize(self, errors):
                self.priorities[self.latest_slots] = errors
        """
        return


def copies_transitions(kind: type[Buffer]) -> bool:
    """A class that defines its own `add` does not inherit the promise."""
    owner = next(base for base in kind.__mro__ if "add" in vars(base))
    return vars(owner).get("copies_transitions", False)
