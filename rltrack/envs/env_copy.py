"""One world, played episode after episode, in a way that a checkpoint can repeat."""

from typing import Any

import numpy as np

from rltrack.envs.world import Outcome, World
from rltrack.plugin.episode import Episode


class EnvCopy:
    """Its state is the current episode's seed and actions: envs cannot be trusted to pickle."""

    def __init__(self, world: World, rng: np.random.Generator) -> None:
        self.world = world
        self.replayed_exactly = True
        self._rng = rng
        self._begin(self._next_seed())

    @property
    def obs(self) -> np.ndarray:
        return self.world.obs

    @property
    def deciding(self) -> np.ndarray | None:
        return self.world.deciding

    def step(self, actions: np.ndarray) -> tuple[list[Outcome], Episode | None]:
        """The outcomes, and the episode if they end it. The next one has then begun.

        `actions` is kept, so it must not be changed afterwards.
        """
        outcomes = self._advance(actions)
        if not self.world.is_over:
            return outcomes, None
        episode = Episode(list(self._returns.values()), self._length)
        self._begin(self._next_seed())
        return outcomes, episode

    def state_dict(self) -> dict[str, Any]:
        return {
            "rng": self._rng.bit_generator.state,
            "seed": self._seed,
            "actions": np.array(self._actions),
            "obs": self.world.obs,
            "returns": self._returns,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._begin(state["seed"])
        for actions in state["actions"]:
            if not self.world.is_over:
                self._advance(actions)
        self.replayed_exactly = (
            not self.world.is_over
            and np.array_equal(self.world.obs, state["obs"])
            and self._returns == state["returns"]
        )
        if self.world.is_over:
            self._begin(self._next_seed())

    def close(self) -> None:
        self.world.close()

    def _next_seed(self) -> int:
        return int(self._rng.integers(2**31))

    def _begin(self, seed: int) -> None:
        self.world.reset(seed)
        self._seed, self._length = seed, 0
        self._actions: list[np.ndarray] = []
        self._returns: dict[int, float] = {}

    def _advance(self, actions: np.ndarray) -> list[Outcome]:
        self._actions.append(actions)
        outcomes = self.world.step(actions)
        self._length += len(outcomes)
        for outcome in outcomes:
            self._returns[outcome.stream] = self._returns.get(outcome.stream, 0.0) + outcome.reward
        return outcomes
