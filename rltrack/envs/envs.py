"""All the envs of one seed, stepped together as one batch."""

import zlib
from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from rltrack.config.env_names import is_unity
from rltrack.config.schema import EnvConfig
from rltrack.core.episode import Episode
from rltrack.core.task import Arrays
from rltrack.envs.adapters.base import EnvAdapter
from rltrack.envs.adapters.subprocess import SubprocessAdapter
from rltrack.envs.call_log import encode_call
from rltrack.envs.carryover import is_known_stateless, restore_shared, save_shared
from rltrack.envs.env_state import Changes, EnvState, without_secrets
from rltrack.envs.factory import make_adapter
from rltrack.seeding import global_generators, kept, nth_seed

MOST_TICKS_KEPT = 120_000
"""An episode may never end. This holds the longest game of Atari, frame by frame."""
_TICKS_BETWEEN_SAVES = 1000  # of an env's attributes, which take too long to read at each reset


@dataclass(slots=True)
class EpisodeHistory:
    """An episode's seed, actions and calls, for replaying it. Envs cannot be trusted to pickle."""

    seed: int | None = None
    """None before an env's first episode."""
    calls_before: int = 0
    """How long the log of calls was at its reset."""
    calls_after: dict[int, int] = field(default_factory=dict)
    """How long the log was after so many ticks, wherever it grew."""
    returns: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    ticks: int = 0
    length: int = 0
    _actions: bytearray = field(default_factory=bytearray)
    _latest: np.ndarray | None = None

    @property
    def is_whole(self) -> bool:
        return self.ticks <= MOST_TICKS_KEPT

    @property
    def actions(self) -> np.ndarray:
        """The actions of each tick, or none if there have been too many."""
        if self._latest is None or not self.is_whole:
            return np.zeros(0)
        flat = np.frombuffer(self._actions.copy(), self._latest.dtype)
        return flat.reshape(self.ticks, *self._latest.shape)

    def add(self, actions: np.ndarray, streams: Sequence[int], rewards: np.ndarray) -> None:
        self.ticks += 1
        if self.ticks <= MOST_TICKS_KEPT:
            self._actions += actions.tobytes()
            self._latest = actions
        for stream in streams:
            self.length += 1
            self.returns[stream] += rewards.item(stream)


@dataclass
class _EarlierEpisodes:
    """How a copy came to its current episode: its saved attributes, and the episodes since."""

    first_reset: tuple[int, int] = (0, 0)
    """Its seed and `calls_before`. Changes count from there."""
    changes: Changes | None = None
    """None if those episodes are all since its constructor."""
    calls_before: int = 0
    ticks: int = 0
    episodes: "array[int]" = field(default_factory=lambda: array("q"))
    """The seed, `calls_before` and `ticks` of each."""
    actions: bytearray = field(default_factory=bytearray)
    dtype: str = "i8"
    shape: tuple[int, ...] = ()

    def add(self, log: EpisodeHistory) -> None:
        assert log.seed is not None
        actions = log.actions
        self.episodes.extend((log.seed, log.calls_before, len(actions)))
        self.actions += actions.tobytes()
        self.ticks += log.ticks
        if len(actions):
            self.dtype, self.shape = actions.dtype.str, actions.shape[1:]

    def as_data(self) -> dict[str, Any]:
        return vars(self) | {
            "changes": self.changes and without_secrets(self.changes),
            "episodes": np.array(self.episodes, np.int64),
            "actions": np.frombuffer(self.actions.copy(), np.uint8),
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "_EarlierEpisodes":
        episodes, actions = array("q", data["episodes"].tolist()), bytearray(data["actions"])
        return replace(cls(**data), episodes=episodes, actions=actions)


class Envs:
    """A batch of env copies. It has arrays with a row per stream, which the adapters fill.

    An env is reset as its episode ends. With `expects_calls`, that waits until `obs` is next read,
    so that a call made in between sees the episode that ended, and shapes the one to come. It also
    waits under `env.exclusive`, where others use the env meanwhile.
    """

    def __init__(
        self,
        config: EnvConfig,
        rng: np.random.Generator,
        *,
        seed: int = 0,
        expects_calls: bool = False,
    ) -> None:
        """`rng` seeds the episodes, and `seed` what a constructor draws from global generators."""
        self.replayed_exactly = True
        self._config, self._seed = config, seed
        self._resets_at_once = not (expects_calls or config.exclusive)
        self._is_ready = self._resets_at_once and not config.subprocesses
        """Whether the next observations are there as soon as a step ends."""
        self._rngs = rng.spawn(config.n_envs)
        self._may_remember = not (
            config.exclusive
            or config.fresh_episodes
            or is_unity(config.id)
            or is_known_stateless(config)
        )
        self._calls = bytearray()
        self._pending: Arrays = {}
        self._is_obs_current = False
        self._local_copy: EnvAdapter | None
        self._open()
        self.streams_end_apart = len(self._streams) > config.n_envs
        """Whether a stream may end before its episode does."""

    @property
    def is_mid_episode(self) -> bool:
        return not all(adapter.is_over for adapter in self._adapters)

    @property
    def obs(self) -> np.ndarray:
        """What each stream sees now. A step leaves this array alone, until it is next read."""
        if not self._is_obs_current:
            if not self._is_ready:
                for copy, adapter in enumerate(self._adapters):
                    if adapter.is_over:
                        self._begin_episode(copy)
                self._wait()
            self._obs[...], self._is_obs_current = self._columns["obs"], True
        return self._obs

    @property
    def latest_obs(self) -> np.ndarray:
        """The current observations, for reading only. Unlike `obs`, it never starts an episode."""
        return self._columns["obs"]

    @property
    def action_mask(self) -> np.ndarray:
        """What each stream may do, once `obs` has been read. Later steps do not change it."""
        return self._columns["action_mask"].copy()

    def step(self, decision: Arrays) -> tuple[Arrays, list[Episode]]:
        """Act. `decision` has a row per stream; with `obs` and the outcomes, it makes transitions.

        Where streams decide at different steps, there may be no transitions, and then no columns.
        The next step writes into the same arrays.
        """
        decision = {"obs": self._obs if self._is_obs_current else self.obs} | decision
        actions, columns, self._is_obs_current = decision["action"], self._columns, False
        if "deciding" in columns:
            decision = self._hold(decision)
        for copy, _, rows in self._copies if self._subprocesses else ():
            self._subprocesses[copy].start_step(actions[rows])
        episodes: list[Episode] = []
        is_moving = None  # while all streams are
        for copy, adapter, rows in self._copies:
            own = actions[rows]
            streams = adapter.step(own)
            if self._is_vector:
                for one in adapter.ended or ():
                    episodes.append(replace(one, env=rows.start + one.env) if copy else one)
            else:
                self._episode_logs[copy].add(own, streams, adapter.columns["reward"])
                if adapter.is_over:
                    episodes.append(self._end_episode(copy))
            if len(streams) < self._streams_per_copy:
                is_moving = np.ones(len(actions), bool) if is_moving is None else is_moving
                is_moving[rows] = False
                is_moving[rows].put(streams, True)
        transitions = decision | self._outcomes
        transitions["reward"][...] = columns["reward"]
        if "action_mask" in decision:
            transitions["next_action_mask"] = columns["next_action_mask"]
        if is_moving is None:
            return transitions, episodes
        moving = is_moving.nonzero()[0]
        return {k: one.take(moving, 0) for k, one in transitions.items() if moving.size}, episodes

    def call(self, method: str, *args: Any) -> list[Any]:
        """Call a method of each copy, or of a wrapper around it. A resume repeats the call."""
        call = encode_call(method, args)
        results = [adapter.call(call) for adapter in self._adapters]
        self._calls += call
        for episode_log in self._episode_logs:
            episode_log.calls_after[episode_log.ticks] = len(self._calls)
        return results

    def query(self, name: str) -> Callable[..., Any] | None:
        """Return a method of the first copy. If that is in a subprocess, a local copy answers."""
        first = self._adapters[0]
        if isinstance(first, SubprocessAdapter):
            first = self._local_copy = self._local_copy or self._make(0)
        return first.query(name)

    def state_dict(self) -> dict[str, Any]:
        self._wait()
        carried = (
            {
                "copies": [self._earlier_of(copy).as_data() for copy in range(len(self._adapters))],
                "shared": save_shared(self._config),
            }
            if self._may_remember
            else None
        )
        return {
            "carried": carried,
            "copies": [self._state_of(copy) for copy in range(len(self._adapters))],
            "pending": self._pending,
            "calls": np.frombuffer(zlib.compress(self._calls, level=1), np.uint8),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self._calls:  # the state has them too, and an env must not get them twice
            self.close()
            self._open()
        carried = state["carried"] if self._may_remember else None
        for copy, earlier in enumerate(carried["copies"] if carried else ()):
            self._earlier[copy] = _EarlierEpisodes.from_data(earlier)
        self._calls = bytearray(zlib.decompress(state["calls"]))
        self._pending, self._is_obs_current = state["pending"], False
        exact = [self._replay(copy, saved) for copy, saved in enumerate(state["copies"])]
        self.replayed_exactly = all(exact)
        if carried:
            restore_shared(self._config, carried["shared"])

    def close(self) -> None:
        with ExitStack() as stack:  # all of them, even if one fails or is interrupted
            for adapter in filter(None, [*self._adapters, self._local_copy]):
                stack.callback(adapter.close)

    def _open(self) -> None:
        config = self._config
        self._local_copy = None
        self._subprocesses = [SubprocessAdapter(config) for _ in self._rngs if config.subprocesses]
        self._adapters: list[EnvAdapter | SubprocessAdapter] = []
        self._states: list[EnvState | SubprocessAdapter] = []
        self._episode_logs = [EpisodeHistory() for _ in self._rngs]
        self._earlier = [_EarlierEpisodes() for _ in self._rngs]
        for copy in range(config.n_envs):
            adapter = self._subprocesses[copy] if config.subprocesses else self._make(copy)
            self._adapters.append(adapter)
            self._states.append(EnvState(adapter) if isinstance(adapter, EnvAdapter) else adapter)
            if self._resets_at_once:
                self._begin_episode(copy)
        self._wait()
        self._is_vector = self._adapters[0].ended is not None
        each = [adapter.columns for adapter in self._adapters]
        self._columns = {name: np.concatenate([own[name] for own in each]) for name in each[0]}
        self._streams, size = np.arange(len(self._columns["obs"])), len(each[0]["obs"])
        self._streams_per_copy = size
        self._copies = [
            (copy, adapter, slice(copy * size, (copy + 1) * size))
            for copy, adapter in enumerate(self._adapters)
        ]
        for _, adapter, rows in self._copies:
            adapter.columns = {name: column[rows] for name, column in self._columns.items()}
        self._obs, self._is_obs_current = self._columns["obs"].copy(), False
        self._outcomes = {k: self._columns[k] for k in ("next_obs", "terminated", "truncated")}
        self._outcomes |= {"stream": self._streams, "reward": np.zeros(len(self._obs), np.float32)}

    def _make(self, copy: int) -> EnvAdapter:
        """A constructor that seeds the global generators would give all runs the same draws."""
        with kept(global_generators(), seed=nth_seed(self._seed, copy)):
            return make_adapter(self._config)

    def _wait(self) -> None:
        for subprocess in self._subprocesses:
            subprocess.wait()

    def _begin_episode(self, copy: int) -> None:
        seed = int(self._rngs[copy].integers(2**31))
        last, earlier, state = self._episode_logs[copy], self._earlier[copy], self._states[copy]
        self._episode_logs[copy] = EpisodeHistory(seed, calls_before=len(self._calls))
        if not self._may_remember:
            self._adapters[copy].reset(seed)
            return
        if last.seed is not None:
            earlier.add(last)
        elif earlier.changes is None:
            earlier.first_reset = seed, len(self._calls)
        has_had_calls = last.seed is not None and last.calls_before < len(self._calls)
        if earlier.ticks < _TICKS_BETWEEN_SAVES and not has_had_calls:
            state.reset(seed)
        elif (changes := state.save_and_reset(seed)) is not None:
            self._earlier[copy] = _EarlierEpisodes(earlier.first_reset, changes, len(self._calls))

    def _end_episode(self, copy: int) -> Episode:
        played, adapter = self._episode_logs[copy], self._adapters[copy]
        returns = list(played.returns.values())
        episode = Episode(returns, played.length, copy, dict(adapter.info), adapter.metrics)
        if self._resets_at_once:
            self._begin_episode(copy)
        return episode

    def _hold(self, decision: Arrays) -> Arrays:
        """The decision that each stream is carrying out: this one, only if it has asked for it."""
        busy = ~self._columns["deciding"]
        earlier, self._pending = self._pending, {k: new.copy() for k, new in decision.items()}
        for name, column in earlier.items():
            self._pending[name][busy] = column[busy]
        return self._pending

    def _earlier_of(self, copy: int) -> _EarlierEpisodes:
        earlier = self._earlier[copy]
        if self._is_vector or not self._episode_logs[copy].is_whole:  # it starts a new episode
            return _EarlierEpisodes(
                earlier.first_reset, self._states[copy].save(), len(self._calls)
            )
        return earlier

    def _state_of(self, copy: int) -> dict[str, Any]:
        played, adapter = self._episode_logs[copy], self._adapters[copy]
        return {
            "rng": self._rngs[copy].bit_generator.state,
            "seed": played.seed,
            "actions": played.actions,
            # A robot is not driven blindly through old actions.
            "can_replay": played.is_whole and not (self._is_vector or self._config.exclusive),
            "calls_before": played.calls_before,
            "calls_after": dict(played.calls_after),
            # These tell whether a replay has arrived at the same place.
            "obs": adapter.columns["obs"].copy(),
            "returns": dict(played.returns),
            "is_over": adapter.is_over,
        }

    def _replay(self, copy: int, saved: dict[str, Any]) -> bool:
        """Repeat what led to the episode, then the episode itself. True if it goes as it did."""
        adapter, state, earlier = self._adapters[copy], self._states[copy], self._earlier[copy]
        begun, done = self._episode_logs[copy], 0
        first_seed = None if begun.ticks else begun.seed

        def call_up_to(end: int) -> None:
            nonlocal done
            if end > done:
                adapter.call(bytes(self._calls[done:end]))
                done = end

        def reset(seed: int, calls_before: int) -> None:
            nonlocal first_seed
            call_up_to(calls_before)
            if seed != first_seed or calls_before or not self._may_remember:  # or it is there now
                (state if self._may_remember else adapter).reset(seed)
            first_seed = None

        if earlier.changes is not None:
            if first_seed is None:
                reset(*earlier.first_reset)
            first_seed = None
            call_up_to(earlier.calls_before)
            state.restore(earlier.changes)
        self._rngs[copy].bit_generator.state = saved["rng"]
        if not saved["can_replay"]:
            call_up_to(len(self._calls))
            self._episode_logs[copy] = EpisodeHistory()
            if self._resets_at_once or earlier.changes is not None:
                self._begin_episode(copy)
            return bool(saved["is_over"])  # if so, no episode is lost

        flat = np.frombuffer(bytes(earlier.actions), earlier.dtype)
        rows = iter(flat.reshape(sum(earlier.episodes[2::3]), *earlier.shape) if flat.size else ())
        for seed, calls_before, ticks in np.reshape(earlier.episodes, (-1, 3)).tolist():
            reset(seed, calls_before)
            for actions in islice(rows, ticks):
                if not adapter.is_over:
                    adapter.step(actions.copy())
        played = EpisodeHistory(saved["seed"], saved["calls_before"], dict(saved["calls_after"]))
        self._episode_logs[copy] = played
        if played.seed is not None:
            reset(played.seed, played.calls_before)
        for count, actions in enumerate(saved["actions"]):
            call_up_to(played.calls_after.get(count, 0))
            if not adapter.is_over:
                played.add(actions, adapter.step(actions), adapter.columns["reward"])
        call_up_to(len(self._calls))
        self._wait()
        return (
            adapter.is_over == saved["is_over"]
            and np.array_equal(adapter.columns["obs"].astype(saved["obs"].dtype), saved["obs"])
            and played.returns == saved["returns"]
        )
