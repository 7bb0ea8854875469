"""One step of a policy in several envs at once."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from rltrack.envs.studio import FilmedWorld
from rltrack.envs.world import World
from rltrack.policies.memory import Memory
from rltrack.policies.policy import Policy

Actor: TypeAlias = Callable[..., np.ndarray]
"""From observations, and their action masks if the env has any, to actions."""


class NotFiniteError(ArithmeticError):
    """A seed has diverged."""


class Player:
    """For one episode in each world, since it keeps the policy's memory of them."""

    def __init__(self, policy: Actor) -> None:
        self._policy = policy
        self._memory_size = policy.agent.memory_per_stream if isinstance(policy, Policy) else 0
        self._memories: dict[World | FilmedWorld, Memory] = {}

    def step(self, worlds: Sequence[World | FilmedWorld]) -> list[Sequence[int]]:
        """Gives the streams of each world that have an outcome."""
        if not self._memory_size:
            return self._act(worlds)
        memories = [self._memory_of(world) for world in worlds]
        joined = np.concatenate([memory.rows for memory in memories])
        moved = self._act(worlds, memory=joined)
        by_world = np.split(joined, len(worlds))
        for world, memory, rows, streams in zip(worlds, memories, by_world, moved, strict=True):
            has_ended = world.columns["terminated"] | world.columns["truncated"]
            memory.advance(streams, rows[list(streams)], has_ended[list(streams)])
        return moved

    def _act(
        self, worlds: Sequence[World | FilmedWorld], **more: np.ndarray
    ) -> list[Sequence[int]]:
        names = ["obs", "action_mask"] if any(world.has_masks for world in worlds) else ["obs"]
        inputs = (np.concatenate([world.columns[name] for world in worlds]) for name in names)
        actions = self._policy(*inputs, **more)
        if not np.isfinite(actions).all():
            raise NotFiniteError("an action in evaluation is not finite")
        by_world = actions.reshape(len(worlds), -1, *actions.shape[1:])
        return [world.step(own) for world, own in zip(worlds, by_world, strict=True)]

    def _memory_of(self, world: World | FilmedWorld) -> Memory:
        if world not in self._memories:
            self._memories[world] = Memory(len(world.columns["obs"]), self._memory_size)
        return self._memories[world]
