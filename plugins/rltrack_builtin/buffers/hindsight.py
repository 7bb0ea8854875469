from typing import Literal

import numpy as np

from rltrack import Arrays, InputError, OffPolicyConfig, Task, option, saves
from rltrack_builtin.buffers.uniform import Uniform

_GOALS = ("achieved_goal", "desired_goal")
_NONE = -1


@saves("achieved", "bonus", "previous", "latest", "order", "n_ordered", "spans")
class Hindsight(Uniform):
    """Replays episodes as if what they achieved had been the goal (Andrychowicz et al., 2017)."""

    env_methods = ("compute_reward",)

    class Config(Uniform.Config):
        strategy: Literal["future", "final", "episode"] = option(
            "future", "Which steps of the episode supply new goals"
        )
        n_sampled_goal: int = option(
            4, "Relabelled transitions per original one", gt=0, search="int(1, 8)"
        )

    config: Config

    def __init__(
        self, config: Config, agent_config: OffPolicyConfig, task: Task, rng: np.random.Generator
    ) -> None:
        super().__init__(config, agent_config, task, rng)
        self.achieved = np.zeros((config.capacity, *task.parts["achieved_goal"].shape), np.float32)
        self.bonus = np.zeros(config.capacity, np.float32)
        """What callbacks have added to each reward."""
        self.previous = np.zeros(config.capacity, np.int64)
        """The number of the transition before each slot's, in its episode."""
        self.latest: dict[int, int] = {}  # stream -> number of its latest transition
        self.order = np.zeros(config.capacity, np.int64)
        """A ring of transitions' numbers, in which each ended episode lies together."""
        self.n_ordered = 0
        self.spans = np.zeros((config.capacity, 3), np.int64)
        """Where each slot's episode starts in `order`, its own place, and the end; or zeros."""

    @classmethod
    def check(cls, config: Uniform.Config, agent_config: OffPolicyConfig, task: Task) -> None:
        super().check(config, agent_config, task)
        shapes = {task.parts[name].shape if name in task.parts else None for name in _GOALS}
        if None in shapes or len(shapes) > 1:
            raise InputError(
                "The buffer her needs a Dict observation with achieved_goal and desired_goal, of "
                f"one shape. This one has {', '.join(task.parts)}."
            )
        if config.n_step > 1:
            raise InputError("The buffer her relabels single steps. Set buffer.n_step=1.")

    @classmethod
    def bytes_needed(cls, config: Uniform.Config, agent_config: OffPolicyConfig, task: Task) -> int:
        goal = task.parts.get("achieved_goal")
        own = 44 + (4 * (goal.stop - goal.start) if goal else 0)
        return super().bytes_needed(config, agent_config, task) + config.capacity * own

    def add(self, transitions: Arrays) -> None:
        transitions = dict(transitions)
        bonus = transitions.pop("reward_bonus", np.zeros_like(transitions["reward"]))
        achieved = self.task.split(transitions["next_obs"])["achieved_goal"]
        has_ended = transitions["terminated"] | transitions["truncated"]
        for row, stream in enumerate(transitions["stream"].tolist()):
            number = self.added + row
            slot = number % self.config.capacity
            self.achieved[slot], self.bonus[slot], self.spans[slot] = achieved[row], bonus[row], 0
            self.previous[slot], self.latest[stream] = self.latest.get(stream, _NONE), number
            if has_ended[row]:
                self._close_episode(stream, number + 1)
        super().add(transitions)

    def cut_episodes(self) -> None:
        super().cut_episodes()
        for stream in list(self.latest):
            self._close_episode(stream, self.added)

    def choose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        self._chosen, weights = super().choose(count)
        return self._chosen, weights

    def sample(self) -> Arrays:
        batch = dict(super().sample())
        rows, goals = self._new_goals(self._chosen)
        if not len(rows):
            return batch
        for name in ("obs", "next_obs"):
            self.task.split(batch[name])["desired_goal"][rows] = goals
        outcome = self.achieved[self._chosen[rows]], goals, np.array([{} for _ in rows])
        paid = self.env.shape_rewards(self._ask("compute_reward", outcome))
        batch["reward"][rows] = paid + self.bonus[self._chosen[rows]]
        if self.env.method("compute_terminated"):
            has_ended = self._ask("compute_terminated", outcome)
            batch["discount"][rows] = np.where(has_ended, 0, self.agent_config.gamma)
        return batch

    def _close_episode(self, stream: int, n_added: int) -> None:
        capacity, number, numbers = self.config.capacity, self.latest.pop(stream), []
        while number >= max(n_added - capacity, 0):
            numbers.append(number)
            number = self.previous.item(number % capacity)
        start, self.n_ordered = self.n_ordered, self.n_ordered + len(numbers)
        kept, places = np.array(numbers[::-1], np.int64), np.arange(start, self.n_ordered)
        self.order[places % capacity] = kept
        self.spans[kept % capacity] = np.stack(
            np.broadcast_arrays(start, places, self.n_ordered), 1
        )

    def _new_goals(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows to relabel, and their goals. An episode in progress keeps its own."""
        capacity, k = self.config.capacity, self.config.n_sampled_goal
        start, own, end = self.spans[slots].T
        first = {"future": own, "final": end - 1, "episode": start}[self.config.strategy]
        places = first + (self.rng.random(len(slots)) * (end - first)).astype(np.int64)
        numbers = self.order[places % capacity]
        is_kept = (places >= self.n_ordered - capacity) & (numbers >= self.added - capacity)
        rows = np.flatnonzero((end > 0) & is_kept & (self.rng.random(len(slots)) < k / (k + 1)))
        return rows, self.achieved[numbers[rows] % capacity]

    def _ask(self, name: str, outcome: tuple[np.ndarray, ...]) -> np.ndarray:
        method = self.env.method(name)
        assert method
        answers = np.asarray(method(*outcome), np.float32)
        if not answers.ndim:  # as a `return False` that takes no notice of its arguments
            answers = np.array([method(*row) for row in zip(*outcome, strict=True)], np.float32)
        if answers.shape != (len(outcome[0]),):
            raise InputError(
                f"The env's {name} should give one value for each row of its arguments, but gave "
                f"the shape {answers.shape} for {len(outcome[0])} rows. Reduce along axis=-1."
            )
        return answers
