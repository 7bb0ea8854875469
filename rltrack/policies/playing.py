"""Playing episodes with a policy, to score it or to film it."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rltrack.config.env_names import is_unity
from rltrack.config.schema import RunConfig
from rltrack.envs.adapters.vector import VectorAdapter
from rltrack.envs.info import mean_metrics
from rltrack.envs.lending import Lend, lend_new
from rltrack.envs.studio import STUDIO, FilmedWorld
from rltrack.envs.world import World
from rltrack.media.video import write_video
from rltrack.plugin.episode import Episode, named_for_logging
from rltrack.policies.player import Actor, NotFiniteError, Player
from rltrack.policies.policy import Policy
from rltrack.seeding import Purpose, generator

_MOST_WORLDS_AT_ONCE = 25


class Played(NamedTuple):
    seed: int
    score: float
    ticks: int
    metrics: Mapping[str, float]


def play(
    policy: Actor, config: RunConfig, seeds: Sequence[int], lend: Lend = lend_new
) -> list[Played]:
    """An episode for each seed, side by side so that the policy sees batches.

    By default each is in a new env, because a reused one may remember its past. An exclusive env
    and a vector env are made once.
    """
    if seeds and isinstance(policy, Policy) and policy.agent.is_baseline:
        # Or `random` would take the same actions in the test of every seed.
        policy.agent.random.generator = generator(seeds[0], Purpose.AGENT)
    env, played = config.eval_env, list[Played]()
    at_once = 1 if is_unity(env.id) else _MOST_WORLDS_AT_ONCE  # a build is a whole game
    while rest := seeds[len(played) :]:
        with ExitStack() as stack:
            first = stack.enter_context(lend(env))
            if isinstance(first, VectorAdapter):
                return _play_vector(policy, first, seeds, config.eval.max_steps)
            if env.exclusive:
                return [_play_together(policy, {n: first}, config.eval.max_steps)[0] for n in seeds]
            others = [stack.enter_context(lend(env)) for _ in rest[1:at_once]]
            worlds = dict(zip(rest, [first, *others], strict=False))
            played += _play_together(policy, worlds, config.eval.max_steps)
    return played


def info_metrics(played: Sequence[Played], prefix: str = "") -> dict[str, float]:
    """The means of what the env's `info` has reported."""
    return named_for_logging(mean_metrics(episode.metrics for episode in played), prefix)


def film(policy: Actor, config: RunConfig, episodes: Sequence[Played], path: Path) -> None:
    """Play the episodes again into one video, skipping frames evenly if they are long."""
    with STUDIO.world(config.eval_env) as world:
        film_in(world, policy, config, episodes, path)


def film_in(
    world: World | FilmedWorld,
    policy: Actor,
    config: RunConfig,
    episodes: Sequence[Played],
    path: Path,
) -> None:
    stride = -(-max(episode.ticks for episode in episodes) // config.video.max_frames)

    def frames() -> Iterator[np.ndarray]:
        for episode in episodes:
            world.reset(episode.seed)
            player = Player(policy)
            for tick in range(episode.ticks):
                if tick % stride == 0:
                    yield world.render()
                player.step([world])
                if world.is_over:
                    break
            yield world.render()

    write_video(path, _warning_if_blank(frames()), max(world.fps / stride, 5))


def _warning_if_blank(frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    is_blank = True
    for frame in frames:
        yield frame
        is_blank = is_blank and (frame == frame[0, 0]).all()
    if is_blank:
        _warn_of_blank_videos()


@cache
def _warn_of_blank_videos() -> None:
    logging.getLogger("rltrack").warning(
        "Warning: the video is blank: each frame that the env's render() gave has one colour."
    )


def _play_vector(
    policy: Actor, world: VectorAdapter, seeds: Sequence[int], max_steps: int
) -> list[Played]:
    """Only each copy's first episode after a reset counts, or short ones would be favored."""
    played = []
    for start in range(0, len(seeds), world.n_streams):
        group, firsts = seeds[start : start + world.n_streams], dict[int, Episode]()
        world.reset(group[0])
        player = Player(policy)
        for _ in range(max_steps):
            player.step([world])
            firsts = {one.env: one for one in world.ended if one.env < len(group)} | firsts
            if len(firsts) == len(group):
                break
        for stream, seed in enumerate(group):
            episode = firsts.get(stream) or world.end_episode(stream, {})
            played.append(Played(seed, episode.score, episode.length, episode.metrics))
    if not np.isfinite([episode.score for episode in played]).all():
        raise NotFiniteError("a return in evaluation is not finite")
    return played


def _play_together(policy: Actor, worlds: dict[int, World], max_steps: int) -> list[Played]:
    returns: dict[int, dict[int, float]] = {seed: defaultdict(float) for seed in worlds}
    lengths = {}
    for seed, world in worlds.items():
        world.reset(seed)
    playing, player = dict(worlds), Player(policy)
    for tick in count(1):
        moved = player.step(list(playing.values()))
        for (seed, world), streams in zip(list(playing.items()), moved, strict=True):
            for stream in streams:
                returns[seed][stream] += world.columns["reward"].item(stream)
            if world.is_over or tick >= (world.time_limit or max_steps):
                lengths[seed] = tick
                del playing[seed]
        if not playing:
            break
    scores = {seed: sum(own.values()) / max(len(own), 1) for seed, own in returns.items()}
    if not np.isfinite(list(scores.values())).all():
        raise NotFiniteError("a return in evaluation is not finite")
    return [Played(seed, scores[seed], lengths[seed], worlds[seed].metrics) for seed in worlds]
