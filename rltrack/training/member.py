"""A member: one seed of one config, with all that its training depends on."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from rltrack.core.agent import Agent
from rltrack.core.buffer import EnvAccess, copies_transitions
from rltrack.core.callback import Callback, Run
from rltrack.core.episode import Episode
from rltrack.core.task import Arrays
from rltrack.engines.learner import Learner
from rltrack.envs.actions import make_legal, masks_for_task
from rltrack.envs.envs import Envs
from rltrack.envs.normalization import NORMALIZED, Normalizer
from rltrack.errors import InputError
from rltrack.policies.playing import Memory
from rltrack.policies.policy import config_in_snapshot, take_snapshot
from rltrack.seeding import Purpose, generator
from rltrack.tracking.episodes import EpisodeLog
from rltrack.tracking.media import as_numbers
from rltrack.tracking.writer import RunWriter
from rltrack.training.adapt_state import stretch
from rltrack.training.batches import Batches
from rltrack.training.demo_buffers import new_buffer
from rltrack.training.plan import Plan
from rltrack.training.state import capture, restore

Hook: TypeAlias = Literal["transitions", "batch"]

_LOWEST_ACTION, _HIGHEST_ACTION = np.array(-1, np.float32), np.array(1, np.float32)
_STATE = (
    *("step", "n_episodes", "n_updates", "stop_reason", "failure"),
    *("agent", "learner", "envs", "buffer", "noise", "normalizer", "warm_up_rng", "callbacks"),
    *("episode_log", "evaluations", "best", "recent_metrics", "memory"),
)


class Member(Run):
    """The loop calls `observe`, `act` and `sample`. Callbacks get it as their `run`."""

    def __init__(self, plan: Plan, seed: int, writer: RunWriter, total_steps: int) -> None:
        self.plan, self.task, self.seed, self.writer = plan, plan.task, seed, writer
        self.step = self.n_episodes = self.n_updates = 0
        self.total_steps = total_steps
        self.is_running = True
        self.stop_reason: str | None = None
        self.failure: str | None = None

        self.callbacks = plan.new_callbacks(seed)
        self.agent = plan.new_agent(int(generator(seed, Purpose.AGENT).integers(2**63)))
        self.learner = Learner(self.agent, plan.device, plan.buffer.uses_priorities)
        self.noise = plan.noise(plan.noise_options, plan.task, generator(seed, Purpose.NOISE))
        self.normalizer = Normalizer(plan.config.env, plan.task, plan.agent_options.gamma)
        self.buffer = new_buffer(plan, seed, self.normalizer)
        self.envs = Envs(
            plan.config.env,
            generator(seed, Purpose.ENVS),
            seed=seed,
            expects_calls=bool(self.callbacks),
        )
        if plan.buffer.env_methods:
            self.buffer.env = EnvAccess(self.envs.query, self.normalizer.shape_rewards)
        has_goals = plan.task.parts.keys() >= {"achieved_goal", "desired_goal"}
        self.relabels_goals = has_goals and "compute_reward" in plan.buffer.env_methods
        size = self.agent.memory_per_stream
        self.memory = Memory(plan.task.n_streams, size) if size else None
        self.warm_up_rng = generator(seed, Purpose.WARM_UP)
        self._warm_up = 0 if plan.buffer.on_policy else plan.agent_options.learning_starts
        self._change_transitions = _RowHooks.of(self.callbacks, "transitions")
        self._change_batch = _RowHooks.of(self.callbacks, "batch")
        self.changes_rewards = bool(self._change_transitions or self._change_batch)
        """Whether a callback may."""
        self._prepares_targets = plan.buffer.on_policy and plan.agent.prepare is not Agent.prepare
        env, on_policy = plan.config.env, plan.buffer.on_policy
        shapes_rewards = env.clip_reward or env.reward_scale != 1 or self._change_transitions
        self._shapes = bool(shapes_rewards or plan.task.has_masks)
        self._keeps_statistics = bool(self.normalizer.moments())
        self._normalize_seen = self.normalizer.reusing(["obs"])
        # A rollout must hold what the policy saw; a replay is normalized afresh when it is sampled.
        self._normalize_stored = self.normalizer.reusing(NORMALIZED if on_policy else ())
        self._batches = Batches(None if on_policy else self.normalizer)
        self._buffer_copies = copies_transitions(type(self.buffer))

        self.episode_log = EpisodeLog(writer, plan.config.stop, plan.threshold, total_steps)
        self.episode_log.share_time(len(plan.config.seeds))
        self.evaluations: list[tuple[int, float]] = []
        self.best: dict[str, Any] | None = None
        """The snapshot of the policy that did best in evaluation."""
        self.recent_metrics: dict[str, float] = {}
        """Those that its group has yet to average."""
        self._logged: dict[str, list[float]] = {}
        self._logged_at = 0

    def observe(self) -> Arrays:
        seen = {"obs": self.envs.obs}
        if self._normalize_seen:
            seen = self._normalize_seen(seen)
        if self.task.has_masks:
            seen["action_mask"] = self._action_mask()
        if self.memory:
            seen["memory"] = self.memory.rows
        return seen

    def act(self, choice: Arrays) -> list[Episode]:
        """Carry out the agent's choice and store what follows. Returns the episodes that ended."""
        if not (decision := self._decide(choice)):
            self.check_finite("an action is not finite")
            return []
        transitions, episodes = self.envs.step(decision)
        if not transitions:
            return episodes
        if self.memory:
            has_ended = transitions["terminated"] | transitions["truncated"]
            self.memory.advance(transitions["stream"], transitions["next_memory"], has_ended)
        shaped = self.shape(transitions) if self._shapes else transitions
        rows = self._normalize_stored(shaped) if self._normalize_stored else shaped
        if not self._buffer_copies:  # the next step writes into the same arrays
            rows = {name: column.copy() for name, column in rows.items()}
        self.buffer.add(rows)
        if self._keeps_statistics:
            self.count_in_statistics(shaped)
        self.step += transitions["stream"].size
        self.is_running = self.is_running and self.step < self.total_steps
        if episodes or self.envs.streams_end_apart:
            return self._end_episodes(episodes, transitions)
        return episodes

    def sample(self) -> Arrays:
        """The inputs of an update, which last until the next."""
        batch = self.buffer.sample()
        self.n_updates += 1
        if self._change_batch:
            before, batch = batch, self._change_batch(dict(batch))
            if self._prepares_targets and not np.array_equal(
                before["reward"], batch["reward"], True
            ):
                raise InputError(
                    "A callback's `batch` changed rewards that this agent has already turned into "
                    "targets, so it would have no effect. Change them in `transitions`."
                )
        return self._batches.fill(batch, self.step, self.n_episodes)

    def cut_episodes(self) -> None:
        """The envs are not where they were, as after an inexact resume."""
        self.buffer.cut_episodes()
        if self.memory:
            self.memory.rows[:] = 0

    def check_finite(self, symptom: str | None = None) -> bool:
        """Fail if a loss or a weight is not finite, or if there is some other symptom."""
        if not self.failure and ((value := self.learner.diverged_value()) or symptom):
            cause = f"{value} is not finite" if value else symptom
            self.failure = f"Diverged at step {self.learner.diverged_at() or self.step}: {cause}."
            self.is_running = False
            self.writer.say(f"Seed {self.seed} failed. {self.failure}")
        return not self.failure

    def snapshot(self) -> dict[str, Any]:
        policy = take_snapshot(self.plan.config, self.agent, self.normalizer, self.step)
        return policy | {"spaces": self.plan.spaces, "sources": self.plan.sources}

    def log(self, values: Mapping[str, float]) -> None:
        if self.step != self._logged_at:
            self.write_metrics()
            self._logged_at = self.step
        for key, number in as_numbers(values).items():
            (numbers := self._logged.setdefault(key, [])).append(number)
            self.recent_metrics[key] = sum(numbers) / len(numbers)

    def write_metrics(self) -> None:
        """The mean of what `log` has been given for each key at one step."""
        means = {key: sum(numbers) / len(numbers) for key, numbers in self._logged.items()}
        self._logged.clear()
        for key, mean in () if self.failure else means.items():
            if not math.isfinite(mean):
                self.writer.warn_once(
                    f"{key} of seed {self.seed} is {mean} at times, and then left out."
                )
        self.writer.metrics(self._logged_at, means)

    def log_image(self, name: str, array: ArrayLike) -> None:
        self.writer.image(self.step, name, array)

    def log_histogram(self, name: str, values: ArrayLike) -> None:
        self.writer.histogram(self.step, name, values)

    def log_artifact(self, path: str | Path, name: str | None = None) -> None:
        self.writer.copy_artifact(Path(path), name or Path(path).name)

    def call_envs(self, method: str, *args: Any) -> list[Any]:
        return self.envs.call(method, *args)

    def stop(self, reason: str) -> None:
        self.is_running = False
        if self.stop_reason is None:
            self.stop_reason = str(reason)
            self.writer.say(f"Seed {self.seed} stops at step {self.step}: {reason}")

    def state_dict(self) -> dict[str, Any]:
        self.write_metrics()
        seen: set[int] = set()  # so that what a callback shares with the agent is saved once
        return {name: capture(getattr(self, name), seen) for name in _STATE}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = stretch(state, self.plan, self.seed)
        for name in _STATE:
            setattr(self, name, restore(getattr(self, name), state[name]))
        has_ended = self.failure or self.stop_reason is not None
        self.is_running = self.step < self.total_steps and not has_ended
        if self.best:  # one from 0.1.0 may hold secrets
            self.best |= config_in_snapshot(self.plan.config)

    def _decide(self, choice: Arrays) -> Arrays | None:
        """None if an action is not finite."""
        # A noise may keep its argument, and the engine writes into its outputs again.
        decision = choice | self.noise.apply(choice["action"].copy(), self.step)
        if self.step < self._warm_up:
            decision["action"] = self.task.random_actions(self.warm_up_rng)
        elif self.task.action_kind == "continuous":
            action = decision["action"]
            if not math.isfinite(sum(action.ravel().tolist())):
                return None
            # These take half the time of `clip`.
            action = np.maximum(action.astype(np.float32), _LOWEST_ACTION)
            decision["action"] = np.minimum(action, _HIGHEST_ACTION)
        if self.task.has_masks:  # here, so that it binds the warm-up and any noise
            decision["action_mask"] = masks = self._action_mask()
            decision["action"] = make_legal(decision["action"], masks, self.task, self.warm_up_rng)
        if self.memory:
            decision["memory"] = self.memory.rows
        return decision

    def _end_episodes(self, episodes: list[Episode], transitions: Arrays) -> list[Episode]:
        ended = transitions["terminated"] | transitions["truncated"]
        for stream in transitions["stream"][ended].tolist():
            self.noise.reset(stream)
        for episode in episodes:
            if not math.isfinite(score := episode.score):
                self.check_finite("an episode's return is not finite")
                return []
            self.n_episodes += 1
            self.noise.end_episode(score)
        return episodes

    def _action_mask(self) -> np.ndarray:
        return masks_for_task(self.envs.action_mask, self.plan.actions, self.task)

    def shape(self, transitions: Arrays) -> Arrays:
        """An env's transitions, with the masks and rewards that the agent learns from."""
        if self.task.has_masks:
            masks = transitions["next_action_mask"]
            transitions["next_action_mask"] = masks_for_task(masks, self.plan.actions, self.task)
        transitions["reward"] = self.normalizer.shape_rewards(transitions["reward"])
        if self._change_transitions:
            paid, transitions = transitions["reward"], self._change_transitions(transitions)
            if self.relabels_goals:  # a new goal replaces only the env's part of a reward
                transitions["reward_bonus"] = transitions["reward"] - paid
        return transitions

    def count_in_statistics(self, transitions: Arrays) -> None:
        self.normalizer.observe(transitions)
        if self.relabels_goals:
            self.normalizer.observe_as_goals(transitions["next_obs"])


class _RowHooks:
    """Passes rows through the `transitions` or the `batch` method of the user's callbacks."""

    def __init__(self, callbacks: Sequence[Callback], hook: Hook) -> None:
        self._callbacks = callbacks
        self._hook = hook

    @classmethod
    def of(cls, callbacks: Sequence[Callback], hook: Hook) -> Self | None:
        """None if no callback defines the hook, so that nothing need be copied."""
        own = [one for one in callbacks if getattr(type(one), hook) is not getattr(Callback, hook)]
        return cls(own, hook) if own else None

    def __call__(self, rows: Arrays) -> Arrays:
        """Callbacks see float32 observations. Those that they leave alone keep their precision."""
        precise = [
            name for name in ("obs", "next_obs") if name in rows and rows[name].dtype == np.float64
        ]
        rounded = {name: rows[name].astype(np.float32) for name in precise}
        changed = self._through_callbacks(rows | rounded)
        return changed | {
            name: np.where(changed[name] == column, rows[name], changed[name])
            for name, column in rounded.items()
        }

    def _through_callbacks(self, rows: Arrays) -> Arrays:
        # The originals belong to envs and buffers.
        changed = {name: column.copy() for name, column in rows.items()}
        for callback in self._callbacks:
            returned = getattr(callback, self._hook)(changed)
            title = f"{type(callback).__name__}.{self._hook}"
            changed = _like(rows, changed if returned is None else returned, title)
        return changed


def _like(original: Arrays, changed: Any, title: str) -> Arrays:
    """NumPy widens types and broadcasts shapes without a word; the agent takes neither."""
    if not isinstance(changed, Mapping):
        raise TypeError(f"{title} should return its rows, not a {type(changed).__name__}.")
    rows = {name: np.asarray(column) for name, column in changed.items()}
    for name, column in original.items():
        if name not in rows:
            raise ValueError(f"{title} dropped the column {name!r}.")
        if rows[name].shape != column.shape:
            raise ValueError(
                f"{title} changed the shape of {name!r} from {column.shape} to {rows[name].shape}."
            )
        rows[name] = rows[name].astype(column.dtype, copy=False)
    return rows
