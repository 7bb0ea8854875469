"""What all replay buffers share: the ring, n-step windows and the schedule of updates."""

from abc import abstractmethod

import numpy as np

from rltrack.core.buffer import Buffer, Rows
from rltrack.core.options import OffPolicyConfig, Options, option
from rltrack.core.saving import saves
from rltrack.core.task import Arrays, Task
from rltrack.errors import InputError
from rltrack.replay.frames import Frames

_NO_SUCCESSOR = -1
_BOOKKEEPING = ("stream", "terminated", "truncated")
_TRANSITIONS_BETWEEN_SWEEPS = 256


@saves(
    "added", "frames", "_episodes", "_bursts", "_columns", "_discount", "_successor", "_unfinished"
)
class ReplayBuffer(Buffer):
    """A ring of the latest transitions, with n-step returns. Define `choose` to pick from it.

    `len(buffer)` is the number of slots in use.

    Attributes:
        Config: The options `capacity` and `n_step`. Derive yours from it.
        added: The number of transitions stored so far. The n-th is in slot `n % capacity`.
        config: The values of its options.
        agent_config: The values of the agent's options.
        task: The `Task`.
        rng: The NumPy generator to draw from.

    Example:
        class Recent(rltrack.ReplayBuffer):
            def choose(self, count):
                ages = self.rng.integers(min(len(self), 1000), size=count)
                return (self.added - 1 - ages) % self.config.capacity, np.ones(count, np.float32)
    """

    uses_masks = True
    copies_transitions = True

    class Config(Options):
        capacity: int = option(100_000, "Transitions kept", gt=0)
        n_step: int = option(1, "Rewards summed before bootstrapping", gt=0, le=1000)

    config: Config
    agent_config: OffPolicyConfig

    def __init__(
        self, config: Config, agent_config: OffPolicyConfig, task: Task, rng: np.random.Generator
    ) -> None:
        super().__init__(config, agent_config, task, rng)
        self.added = 0
        """Transitions stored so far. The n-th lies in slot n % capacity."""
        self._episodes = 0
        self._bursts = 0
        self._columns: Arrays = {}
        self._discount = np.zeros(config.capacity, np.float32)
        self._successor = np.zeros(config.capacity, np.int64)
        self._unfinished: dict[int, int] = {}  # stream -> number of its latest transition
        self.frames = Frames(task) if task.sees_images else None
        """Holds the images, if there are any. The ring then has their planes' numbers."""

    @abstractmethod
    def choose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the slots to replay, each below `len(self)`, and their float32 weights.

        Args:
            count: The batch size.
        """

    def stored(self, slot: int) -> None:
        """Called after each new transition is stored.

        Args:
            slot: Where it was stored.

        Example:
            def stored(self, slot):
                self.priorities[slot] = self.priorities.max()
        """

    def __len__(self) -> int:
        capacity = self.config.capacity
        return self.added if self.added < capacity else capacity

    @classmethod
    def check(cls, config: Config, agent_config: OffPolicyConfig, task: Task) -> None:
        if config.capacity < agent_config.batch_size:
            raise InputError(
                f"buffer.capacity ({config.capacity}) is below agent.batch_size "
                f"({agent_config.batch_size}). Raise the capacity."
            )

    @classmethod
    def bytes_needed(cls, config: Config, agent_config: OffPolicyConfig, task: Task) -> int:
        observations = Frames(task).bytes_per_transition if task.sees_images else 8 * task.obs_size
        actions = (6 if task.has_masks else 4) * task.action_size
        return config.capacity * (observations + actions + 16)

    def add(self, transitions: Arrays) -> None:
        capacity = self.config.capacity
        if self.frames:
            transitions = transitions | self._store_images(self.frames, transitions)
        if not self._columns:
            self._columns = {
                name: np.zeros((capacity, *column.shape[1:]), column.dtype)
                for name, column in transitions.items()
                if name not in _BOOKKEEPING
            }
        for row, stream in enumerate(transitions["stream"].tolist()):
            terminated, truncated = transitions["terminated"][row], transitions["truncated"][row]
            slot = self.added % capacity
            for name, column in self._columns.items():
                column[slot] = transitions[name][row]
            self._discount[slot] = 0 if terminated else self.agent_config.gamma
            self._successor[slot] = _NO_SUCCESSOR
            previous = self._unfinished.pop(stream, None)
            if previous is not None and self.added - previous < capacity:
                self._successor[previous % capacity] = slot
            if terminated or truncated:
                self._episodes += 1
            else:
                self._unfinished[stream] = self.added
            self.added += 1
            self.stored(slot)

    def cut_episodes(self) -> None:
        self._unfinished.clear()

    def take_due_updates(self) -> int:
        schedule = self.agent_config
        elapsed = self.added if schedule.train_freq_unit == "steps" else self._episodes
        before, self._bursts = self._bursts, elapsed // schedule.train_freq
        if self.added < schedule.learning_starts:
            return 0
        return (self._bursts - before) * schedule.gradient_steps

    def sample(self) -> Arrays | Rows:
        slots, weight = self.choose(self.agent_config.batch_size)
        rows = Rows({**self._columns, "discount": self._discount}, slots, {"weight": weight})
        if self.config.n_step > 1:
            rows.given |= self._windows(slots)
        if self.frames:
            rows.given |= {name: self.frames.take(rows[name]) for name in ("obs", "next_obs")}
        return rows

    def _store_images(self, frames: Frames, transitions: Arrays) -> Arrays:
        """The columns `obs` and `next_obs`, as numbers of planes."""
        capacity, obs, next_obs = self.config.capacity, [], []
        for row, stream in enumerate(transitions["stream"].tolist()):
            number, previous = self.added + row, self._unfinished.get(stream)
            if number % _TRANSITIONS_BETWEEN_SWEEPS == 0:
                frames.forget_before(self.added - capacity)
            latest = []
            if previous is not None and self.added - previous <= capacity:
                latest = self._columns["next_obs"][previous % capacity].tolist()
            obs.append(frames.add(transitions["obs"][row], latest, number))
            next_obs.append(frames.add(transitions["next_obs"][row], obs[-1], number))
        return {"obs": np.array(obs), "next_obs": np.array(next_obs)}

    def _windows(self, last: np.ndarray) -> Arrays:
        """The columns that differ when up to `n_step` transitions are taken as one."""
        reward, discount = self._columns["reward"][last], self._discount[last]
        # A successor is newer than its predecessor, so the ring never overwrites it first.
        for _ in range(self.config.n_step - 1):
            successor = self._successor[last]
            goes_on = successor != _NO_SUCCESSOR
            last = np.where(goes_on, successor, last)
            reward += goes_on * discount * self._columns["reward"][last]
            discount *= np.where(goes_on, self._discount[last], 1)
        ends = [name for name in ("next_obs", "next_action_mask") if name in self._columns]
        taken: Arrays = {name: self._columns[name].take(last, axis=0) for name in ends}
        return {"reward": reward, "discount": discount, **taken}
