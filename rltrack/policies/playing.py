"""Playing episodes with a policy, to score it or to film it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from rltrack.config.env_names import is_unity
from rltrack.config.schema import RunConfig
from rltrack.core.episode import Episode, named_for_logging
from rltrack.core.saving import saves
from rltrack.envs.adapters.base import EnvAdapter, mean_metrics
from rltrack.envs.adapters.vector import VectorAdapter, is_envpool
from rltrack.envs.carryover import EnvCache, SharedState, fingerprint, is_known_stateless, isolated
from rltrack.envs.rendering import RENDERER, FilmedEnv, recording
from rltrack.policies.policy import Policy
from rltrack.policies.traces import Recorder, Replay, Trace, trace_frame
from rltrack.seeding import Purpose, generator, kept, position_of


@saves("rows")
class Memory:
    def __init__(self, n_streams: int, size: int) -> None:
        self.rows = np.zeros((n_streams, size), np.float32)

    def advance(
        self, streams: Sequence[int] | np.ndarray, next_rows: np.ndarray, has_ended: np.ndarray
    ) -> None:
        """For the streams whose actions have had an outcome. Earlier `rows` do not change."""
        self.rows = self.rows.copy()
        self.rows[np.asarray(streams, int)] = np.where(has_ended[:, None], 0, next_rows)


Actor: TypeAlias = Callable[..., np.ndarray]
"""From observations, and their action masks if the env has any, to actions."""


class NotFiniteError(ArithmeticError):
    """A seed has diverged."""


class Player:
    """For one episode in each adapter, since it keeps the policy's memory of them."""

    def __init__(self, policy: Actor, recorded: Iterable[EnvAdapter] = ()) -> None:
        self._policy = policy
        self._recorders: dict[EnvAdapter | FilmedEnv, Recorder] = {
            adapter: Recorder(adapter) for adapter in recorded
        }
        self._memory_size = policy.agent.memory_per_stream if isinstance(policy, Policy) else 0
        self._memories: dict[EnvAdapter | FilmedEnv, Memory] = {}

    def step(self, adapters: Sequence[EnvAdapter | FilmedEnv]) -> list[Sequence[int]]:
        """Gives the streams of each adapter that have an outcome."""
        if not self._memory_size:
            return self._act(adapters)
        memories = [self._memory_of(adapter) for adapter in adapters]
        joined = np.concatenate([memory.rows for memory in memories])
        moved = self._act(adapters, memory=joined)
        by_adapter = np.split(joined, len(adapters))
        for adapter, memory, rows, streams in zip(
            adapters, memories, by_adapter, moved, strict=True
        ):
            has_ended = adapter.columns["terminated"] | adapter.columns["truncated"]
            memory.advance(streams, rows[list(streams)], has_ended[list(streams)])
        return moved

    def trace(self, adapter: EnvAdapter, copy: int = 0, number: int = 0) -> Trace | None:
        recorder = self._recorders.get(adapter)
        return recorder.trace(copy, number) if recorder else None

    def _act(
        self, adapters: Sequence[EnvAdapter | FilmedEnv], **more: np.ndarray
    ) -> list[Sequence[int]]:
        names = (
            ["obs", "action_mask"] if any(adapter.has_masks for adapter in adapters) else ["obs"]
        )
        inputs = (np.concatenate([adapter.columns[name] for adapter in adapters]) for name in names)
        actions = self._policy(*inputs, **more)
        if not np.isfinite(actions).all():
            raise NotFiniteError("an action in evaluation is not finite")
        by_adapter = actions.reshape(len(adapters), -1, *actions.shape[1:])
        return [
            self._recorders.get(adapter, adapter).step(own)
            for adapter, own in zip(adapters, by_adapter, strict=True)
        ]

    def _memory_of(self, adapter: EnvAdapter | FilmedEnv) -> Memory:
        if adapter not in self._memories:
            self._memories[adapter] = Memory(len(adapter.columns["obs"]), self._memory_size)
        return self._memories[adapter]


_MOST_ENVS_AT_ONCE = 25


class Played(NamedTuple):
    seed: int
    score: float
    ticks: int
    metrics: Mapping[str, float]
    is_cut: bool
    """Whether it was stopped before the env ended it."""
    trace: Trace | None = None


def play(
    policy: Actor,
    config: RunConfig,
    seeds: Sequence[int],
    *,
    run_seed: int = 0,
    longest: int = 0,
    env_cache: EnvCache | None = None,
    n_traced: int = 0,
) -> list[Played]:
    """An episode for each seed, as one new env gives them in a row.

    They are played side by side, so that the policy sees batches, where that gives the same.
    `longest` is the length of the longest episode that has ended in training. The first `n_traced`
    come with their traces.
    """
    if seeds and isinstance(policy, Policy) and policy.agent.is_baseline:
        # Or `random` would take the same actions in the test of every seed.
        policy.agent.random.generator = generator(seeds[0], Purpose.AGENT)
    env_cache = env_cache or EnvCache(config.eval_env)
    with isolated(env_cache.config, run_seed) as shared:
        traced = set(seeds[:n_traced])
        episodes = _Episodes(policy, env_cache, shared, config.eval.max_steps, longest, traced)
        played = episodes.play(seeds)
    if not np.isfinite([episode.score for episode in played]).all():
        raise NotFiniteError("a return in evaluation is not finite")
    return played


def count_cut(played: Iterable[Played]) -> int:
    return sum(episode.is_cut for episode in played)


def info_metrics(played: Sequence[Played], prefix: str = "") -> dict[str, float]:
    """The means of what the env's `info` has reported."""
    return named_for_logging(mean_metrics(episode.metrics for episode in played), prefix)


def film(
    policy: Actor, config: RunConfig, episodes: Sequence[Played], path: Path, run_seed: int
) -> None:
    """Play the first episodes again into one video, skipping frames evenly if they are long."""
    with RENDERER.adapter(config.eval_env, run_seed) as adapter:
        film_in(adapter, policy, config, episodes, path)


def film_in(
    adapter: EnvAdapter | FilmedEnv,
    policy: Actor,
    config: RunConfig,
    episodes: Sequence[Played],
    path: Path,
) -> None:
    _film(adapter, [(episode, policy, True) for episode in episodes], config, path)


def film_exactly(
    config: RunConfig, episodes: Sequence[Played], shown: Collection[int], path: Path, run_seed: int
) -> None:
    """Repeat the traced actions of the episodes with these numbers, and unseen of those before."""
    numbers = sorted(shown) if is_known_stateless(config.eval_env) else range(max(shown) + 1)
    takes = [
        (episodes[n], Replay(trace), n in shown) for n in numbers if (trace := episodes[n].trace)
    ]
    with RENDERER.adapter(config.eval_env, run_seed) as adapter:
        _film(adapter, takes, config, path)


def _film(
    adapter: EnvAdapter | FilmedEnv,
    takes: Sequence[tuple[Played, Actor, bool]],
    config: RunConfig,
    path: Path,
) -> None:
    """Each episode comes with its policy, and with whether it is shown."""
    longest = max(episode.ticks for episode, _, is_shown in takes if is_shown)
    stride = -(-longest // config.video.max_frames)
    with recording(adapter, path, max(adapter.fps / stride, 5)) as add_frame:
        for episode, policy, is_shown in takes:
            adapter.reset(episode.seed)
            player = Player(policy)
            for tick in range(episode.ticks):
                if is_shown and tick % stride == 0:
                    add_frame()
                player.step([adapter])
                if adapter.is_over:
                    break
            if is_shown:
                add_frame()


def draw_episodes(title: str, episodes: Sequence[Played], path: Path) -> None:
    """The picture that stands in for a video of these traced episodes."""
    from rltrack.media.figures import save_figure
    from rltrack.media.trace_figure import draw_trace

    trace = trace_frame({number: episode.trace for number, episode in enumerate(episodes)})
    save_figure(draw_trace(title, trace), path)


@dataclass
class _Episodes:
    policy: Actor
    env_cache: EnvCache
    shared: SharedState
    max_steps: int
    longest: int
    traced: Collection[int]
    """The seeds of the episodes to trace."""

    def play(self, seeds: Sequence[int]) -> list[Played]:
        env, shared = self.env_cache.config, self.shared
        if is_unity(env.id):  # a build is a whole game, and takes a seed only as it starts
            return [episode for seed in seeds for episode in self._in_a_row([seed])]
        remembers = shared.may_change or self.env_cache.is_stateless is False
        if len(seeds) > 1 and not (env.exclusive or remembers):
            with self._policy_kept():
                if together := self._side_by_side(seeds):
                    return together
            self.env_cache.is_stateless = False
        known = None
        while known != shared.changing:  # again, if it began from where training had left a value
            known = shared.changing
            shared.rewind()
            with self._policy_kept():
                played = self._in_a_row(seeds)
        return played

    def _in_a_row(self, seeds: Sequence[int]) -> list[Played]:
        with ExitStack() as stack:
            adapter = self.shared.open(stack, self.env_cache.acquire())
            stack.enter_context(self.shared.watching())
            if isinstance(adapter, VectorAdapter):
                return self._vector_in_a_row(adapter, seeds)
            played = []
            for seed in seeds:
                adapter.reset(seed)
                played += self._finish({seed: adapter})
            return played

    def _side_by_side(self, seeds: Sequence[int]) -> list[Played] | None:
        """None if an episode may leave a trace, which the next would then have missed."""
        played = list[Played]()
        while rest := seeds[len(played) :]:
            with ExitStack() as stack:
                first = self.shared.open(stack, self.env_cache.acquire())
                if isinstance(first, VectorAdapter):
                    with self.shared.watching():
                        of_vector = self._vector_side_by_side(first, seeds)
                    return None if self.shared.may_change else of_vector
                adapters = {rest[0]: first}
                new = b"" if self.env_cache.is_stateless else fingerprint(first)
                for seed in rest[1:_MOST_ENVS_AT_ONCE] if new is not None else ():
                    adapters[seed] = self.shared.open(stack, self.env_cache.acquire())
                    if new and fingerprint(adapters[seed]) != new:
                        return None
                if new is None or not (batch := self._without_a_trace(adapters)):
                    return None
                played += batch
        return played

    def _without_a_trace(self, adapters: dict[int, EnvAdapter]) -> list[Played] | None:
        """An env has forgotten its episode if the same reset brings it to the same state again."""
        shared = self.shared
        with shared.watching():
            for seed, adapter in adapters.items():
                adapter.reset(seed)
            if self.env_cache.is_stateless:
                return self._finish(adapters)
            starts = {seed: fingerprint(adapter) for seed, adapter in adapters.items()}
            if None in starts.values():
                return None
            position = position_of(shared.generators)
            played = self._finish(adapters)
            if position_of(shared.generators) != position:  # they have taken each other's draws
                return None
            for seed, adapter in adapters.items():
                adapter.reset(seed)
                if fingerprint(adapter) != starts[seed]:
                    return None
        return None if shared.may_change else played

    def _finish(self, adapters: dict[int, EnvAdapter]) -> list[Played]:
        """The episodes that they have begun, by seed."""
        returns: dict[int, dict[int, float]] = {seed: defaultdict(float) for seed in adapters}
        limit, played = self._limit(next(iter(adapters.values()))), {}
        playing = dict(adapters)
        player = Player(self.policy, [adapters[seed] for seed in adapters if seed in self.traced])
        for tick in count(1):
            moved = player.step(list(playing.values()))
            for (seed, adapter), streams in zip(list(playing.items()), moved, strict=True):
                own = returns[seed]
                for stream in streams:
                    own[stream] += adapter.columns["reward"].item(stream)
                if adapter.is_over or tick >= limit:
                    score = sum(own.values()) / max(len(own), 1)
                    is_cut, trace = not adapter.is_over, player.trace(adapter)
                    played[seed] = Played(seed, score, tick, adapter.metrics, is_cut, trace)
                    del playing[seed]
            if not playing:
                break
        return [played[seed] for seed in adapters]

    def _vector_side_by_side(
        self, adapter: VectorAdapter, seeds: Sequence[int]
    ) -> list[Played] | None:
        """Its copies may be out of sight, so the first episodes are played twice to check."""
        groups = [seeds[n : n + adapter.n_streams] for n in range(0, len(seeds), adapter.n_streams)]
        is_stateless = self.env_cache.is_stateless or is_envpool(adapter.layers[0])
        with self._policy_kept():
            trial = None if is_stateless else self._first_episodes(adapter, groups[0])
        played = self._first_episodes(adapter, groups[0])
        if trial and [one[:3] for one in trial] != [one[:3] for one in played]:
            return None
        return played + [
            one for group in groups[1:] for one in self._first_episodes(adapter, group)
        ]

    def _first_episodes(self, adapter: VectorAdapter, seeds: Sequence[int]) -> list[Played]:
        """Only each copy's first episode after a reset counts, or short ones would be favored."""
        adapter.reset(seeds[0])
        player, firsts = self._vector_player(adapter, seeds[0]), dict[int, Episode]()
        for _ in range(self._limit(adapter)):
            player.step([adapter])
            firsts = {one.env: one for one in adapter.ended if one.env < len(seeds)} | firsts
            if len(firsts) == len(seeds):
                break
        return [
            _of_stream(adapter, n, seed, player.trace(adapter, n), firsts.get(n))
            for n, seed in enumerate(seeds)
        ]

    def _vector_in_a_row(self, adapter: VectorAdapter, seeds: Sequence[int]) -> list[Played]:
        """Every copy plays them all, and the copies take turns to have theirs counted."""
        played, limit = list[Played](), self._limit(adapter)
        while rest := seeds[len(played) :]:
            adapter.reset(rest[0])
            player = self._vector_player(adapter, rest[0])
            ended = defaultdict[int, list[Episode]](list)
            for turn, seed in enumerate(rest):
                stream = len(played) % adapter.n_streams
                while len(ended[stream]) <= turn and adapter.lengths[stream] < limit:
                    player.step([adapter])
                    for episode in adapter.ended:
                        ended[episode.env].append(episode)
                trace, own = player.trace(adapter, stream, turn), ended[stream][turn : turn + 1]
                played.append(_of_stream(adapter, stream, seed, trace, *own))
                if played[-1].is_cut:
                    break
        return played

    def _vector_player(self, adapter: VectorAdapter, first_seed: int) -> Player:
        return Player(self.policy, [adapter] if first_seed in self.traced else [])

    def _limit(self, adapter: EnvAdapter) -> int:
        """A better policy may last longer than any in training has, so there is room to spare."""
        limit = adapter.time_limit or self.max_steps
        return limit if self.longest <= limit else 2 * self.longest

    def _policy_kept(self) -> AbstractContextManager[None]:
        """So that a policy that draws acts the same when its episodes are played again."""
        return kept([self.policy.agent.random.generator] if isinstance(self.policy, Policy) else [])


def _of_stream(
    adapter: VectorAdapter,
    stream: int,
    seed: int,
    trace: Trace | None,
    ended: Episode | None = None,
) -> Played:
    episode = ended or adapter.end_episode(stream, {})
    return Played(seed, episode.score, episode.length, episode.metrics, not ended, trace)
