"""Playing episodes with a policy, to score it or to film it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from rltrack.config.env_names import is_unity
from rltrack.config.schema import RunConfig
from rltrack.envs.factory import make_world
from rltrack.envs.info import mean_metrics
from rltrack.envs.studio import STUDIO, FilmedWorld
from rltrack.envs.world import World
from rltrack.media.video import write_video
from rltrack.plugin.episode import named_for_logging

Actor: TypeAlias = Callable[..., np.ndarray]
"""From observations, and their action masks if the env has any, to actions."""

_MOST_WORLDS_AT_ONCE = 25


class NotFiniteError(ArithmeticError):
    """A seed has diverged."""


class Played(NamedTuple):
    seed: int
    score: float
    ticks: int
    metrics: Mapping[str, float]


def play(policy: Actor, config: RunConfig, seeds: Sequence[int]) -> list[Played]:
    """An episode for each seed, side by side so that the policy sees batches.

    Each is in a new env, because a reused one may remember its past.
    """
    played = []
    at_once = 1 if is_unity(config.env.id) else _MOST_WORLDS_AT_ONCE  # a build is a whole game
    for first in range(0, len(seeds), at_once):
        with ExitStack() as stack:
            group = seeds[first : first + at_once]
            worlds = {seed: stack.enter_context(closing(make_world(config.env))) for seed in group}
            played += _play_together(policy, worlds, config.eval.max_steps)
    return played


def info_metrics(played: Sequence[Played], prefix: str = "") -> dict[str, float]:
    """The means of what the env's `info` has reported."""
    return named_for_logging(mean_metrics(episode.metrics for episode in played), prefix)


def film(policy: Actor, config: RunConfig, episodes: Sequence[Played], path: Path) -> None:
    """Play the episodes again into one video, skipping frames evenly if they are long."""
    stride = -(-max(episode.ticks for episode in episodes) // config.video.max_frames)
    with STUDIO.world(config.env) as world:

        def frames() -> Iterator[np.ndarray]:
            for episode in episodes:
                world.reset(episode.seed)
                for tick in range(episode.ticks):
                    if tick % stride == 0:
                        yield world.render()
                    world.step(policy(*_what_is_seen([world])))
                    if world.is_over:
                        break
                yield world.render()

        write_video(path, frames(), max(world.fps / stride, 5))


def _what_is_seen(worlds: Sequence[World | FilmedWorld]) -> list[np.ndarray]:
    names = ["obs", "action_mask"] if any(world.has_masks for world in worlds) else ["obs"]
    return [np.concatenate([world.columns[name] for world in worlds]) for name in names]


def _play_together(policy: Actor, worlds: dict[int, World], max_steps: int) -> list[Played]:
    returns: dict[int, dict[int, float]] = {seed: defaultdict(float) for seed in worlds}
    lengths = {}
    for seed, world in worlds.items():
        world.reset(seed)
    playing = dict(worlds)
    for tick in count(1):
        actions = policy(*_what_is_seen(list(playing.values())))
        if not np.isfinite(actions).all():
            raise NotFiniteError("an action in evaluation is not finite")
        by_world = actions.reshape(len(playing), -1, *actions.shape[1:])
        for (seed, world), own in zip(list(playing.items()), by_world, strict=True):
            for stream in world.step(own):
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
