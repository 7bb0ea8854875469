"""Buffers that wrap a run's own, and put demonstrations into each of its batches."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from rltrack.core.agent import DEMO_PREFIX
from rltrack.core.buffer import Buffer, EnvAccess
from rltrack.core.saving import saves
from rltrack.core.task import Arrays
from rltrack.envs.actions import make_legal
from rltrack.envs.normalization import Normalizer
from rltrack.seeding import Purpose, generator
from rltrack.training.plan import Plan
from rltrack.training.state import capture, restore

_ROWS_IMITATED = 64
# An exact copy of a controller that draws nothing would not explore. So the actions to imitate
# get noise: this deviation if they are continuous, or else this share of random ones.
_DEVIATION, _RANDOM_SHARE = 0.2, 0.05


def new_buffer(plan: Plan, seed: int, normalizer: Normalizer) -> Buffer:
    if plan.config.demos is None:
        return _plain(plan, generator(seed, Purpose.BUFFER))
    if plan.buffer.on_policy:
        return RolloutWithDemos(plan, seed, normalizer)
    return ReplayWithDemos(plan, seed)


def _plain(
    plan: Plan, rng: np.random.Generator, rows: int | None = None, capacity: int | None = None
) -> Buffer:
    options, of_agent = plan.buffer_options, plan.agent_options
    options = options.model_copy(update={"capacity": capacity}) if capacity else options
    of_agent = of_agent.model_copy(update={"batch_size": rows}) if rows else of_agent
    return plan.buffer(options, of_agent, plan.task, rng)


@saves("own")
class WithDemos(Buffer):
    """What the agent has played goes to `own`, which alone decides when to update."""

    def __init__(self, plan: Plan, seed: int, own: Buffer) -> None:
        rng = generator(seed, Purpose.DEMOS, 1)
        super().__init__(plan.buffer_options, plan.agent_options, plan.task, rng)
        assert plan.config.demos
        self.own, self.demos_config = own, plan.config.demos

    @abstractmethod
    def fill(self, steps: Sequence[Arrays]) -> None:
        """Take the demonstrations, as rows for `add`. A resume finds them in the checkpoint."""

    @property
    def env(self) -> EnvAccess:
        return self.own.env

    @env.setter
    def env(self, access: EnvAccess) -> None:
        self.own.env = access

    def add(self, transitions: Arrays) -> None:
        self.own.add(transitions)

    def cut_episodes(self) -> None:
        self.own.cut_episodes()

    def rollout(self) -> Arrays | None:
        return self.own.rollout()

    def annotate(self, columns: Arrays) -> None:
        self.own.annotate(columns)

    def take_due_updates(self) -> int:
        return self.own.take_due_updates()


class _SecondReplay:
    """A buffer of the run's kind, whose capacity is known only once it is filled or restored."""

    buffer: Buffer

    def __init__(self, plan: Plan, rng: np.random.Generator, own: Buffer, rows: int) -> None:
        self._plan, self._rng, self._own, self._rows = plan, rng, own, rows
        self._capacity = 0

    def allocate(self, capacity: int) -> None:
        self._capacity = capacity
        self.buffer = _plain(self._plan, self._rng, self._rows, capacity)
        if self.buffer.env_methods:
            self.buffer.env = self._own.env

    def state_dict(self) -> dict[str, Any]:
        return {"capacity": self._capacity, "buffer": self._capacity and capture(self.buffer)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.allocate(state["capacity"])
        restore(self.buffer, state["buffer"])


@saves("demos")
class ReplayWithDemos(WithDemos):
    """Draws a share of each batch from a second buffer, as RLPD does (Ball et al., 2023).

    Both are of one kind, so n-step returns, priorities and hindsight apply to both.
    """

    def __init__(self, plan: Plan, seed: int) -> None:
        assert plan.config.demos
        rows = plan.agent_options.batch_size
        self._own_rows = min(max(round((1 - plan.config.demos.share) * rows), 1), rows - 1)
        super().__init__(plan, seed, _plain(plan, generator(seed, Purpose.BUFFER), self._own_rows))
        self.demos = _SecondReplay(plan, self.rng, self.own, rows - self._own_rows)

    def fill(self, steps: Sequence[Arrays]) -> None:
        self.demos.allocate(len(steps))
        for step in steps:
            self.demos.buffer.add(step)

    def sample(self) -> Arrays:
        own, shown = self.own.sample(), self.demos.buffer.sample()
        batch = {}
        for name, column in own.items():
            if name in shown:
                batch[name] = np.concatenate([column, shown[name]])
            else:  # it describes the noise, of which a demonstration has none
                batch[name] = np.zeros_like(column, shape=(self._rows, *column.shape[1:]))
                batch[name][: len(column)] = column
        return batch

    def reprioritize(self, errors: np.ndarray) -> None:
        self.own.reprioritize(errors[: self._own_rows])
        self.demos.buffer.reprioritize(errors[self._own_rows :])

    @property
    def _rows(self) -> int:
        return self.agent_config.batch_size


@saves("columns", "steps", "left")
class RolloutWithDemos(WithDemos):
    """Adds rows to imitate to each batch, with a weight that fades, as in DAPG.

    See Rajeswaran et al., 2018. The agent reads them with `Batch.demos`.
    """

    on_policy = True

    def __init__(self, plan: Plan, seed: int, normalizer: Normalizer) -> None:
        super().__init__(plan, seed, _plain(plan, generator(seed, Purpose.BUFFER)))
        self._normalizer = normalizer
        self.columns: Arrays = {}
        """They are normalized as they are drawn, since the statistics move on."""
        self.steps = 0
        self.left = 1.0
        """Of the first weight. It never rises, or extending a run would undo what it has gained."""

    def fill(self, steps: Sequence[Arrays]) -> None:
        rows = {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}
        del rows["stream"]
        terminated = rows.pop("terminated")
        rows["episode_end"] = terminated | rows.pop("truncated")
        rows["discount"] = np.float32(self.agent_config.gamma) * ~terminated
        self.columns = rows

    def add(self, transitions: Arrays) -> None:
        self.steps += len(transitions["stream"])
        self.own.add(transitions)

    def sample(self) -> Arrays:
        config = self.demos_config
        self.left = min(self.left, max(1 - self.steps / (config.fade * self.task.horizon), 0))
        weight = config.weight * self.left
        names = ("obs", "action", "action_mask", "memory", "episode_end")
        rows = self.to_imitate({n: self.columns[n] for n in names if n in self.columns}, weight)
        rows["obs"] = self._normalizer.observations(rows["obs"])
        return self.own.sample() | {DEMO_PREFIX + name: column for name, column in rows.items()}

    def sequences(self, columns: Arrays, count: int, length: int) -> Arrays:
        """Runs of consecutive rows from random places, one after another."""
        size = len(columns["obs"])
        places = (self.rng.integers(size, size=(count, 1)) + np.arange(length)).ravel() % size
        rows = {name: column.take(places, axis=0) for name, column in columns.items()}
        rows["episode_end"][length - 1 :: length] |= length > 1
        return rows

    def to_imitate(self, columns: Arrays, weight: float) -> Arrays:
        length = self.agent_config.rows_in_sequence()
        rows = self.sequences(columns, max(_ROWS_IMITATED // length, 8), length)
        rows["action"] = self._with_noise(rows["action"], rows.get("action_mask"))
        return rows | {"weight": np.full(len(rows["obs"]), weight, np.float32)}

    def _with_noise(self, actions: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        task, rng = self.task, self.rng
        if not task.discrete:
            return actions + _DEVIATION * rng.standard_normal(actions.shape, np.float32)
        others = rng.integers(task.action_branches or task.action_size, size=actions.shape)
        actions = np.where(rng.random(actions.shape) < _RANDOM_SHARE, others, actions)
        return actions if masks is None else make_legal(actions, masks, task, rng)
