"""A PettingZoo Parallel env as a World, with a stream for each agent."""

from typing import Any

import numpy as np

from rltrack.envs.hosted_world import HostedWorld, Remake
from rltrack.envs.spaces import Actions, Observations
from rltrack.envs.world import Outcome
from rltrack.errors import InputError


class ParallelWorld(HostedWorld):
    """Agents may join late and end early. The episode is over when none is left."""

    def __init__(self, env: Any, remake: Remake = None) -> None:
        super().__init__(env, remake)
        if not getattr(env, "possible_agents", None):
            raise InputError("A PettingZoo env must list its agents in possible_agents.")
        self._streams = {agent: stream for stream, agent in enumerate(env.possible_agents)}
        self.n_streams = len(self._streams)
        self.observations = Observations(self._shared_space("observation_space"))
        self.actions = Actions(self._shared_space("action_space"))
        self.time_limit = getattr(env.unwrapped, "max_cycles", None)

    def reset(self, seed: int) -> None:
        observations = self._reset_env(seed)
        self.obs = self.observations.blank(self.n_streams)
        self._ended: set[Any] = set()
        self._look(observations)

    def step(self, actions: np.ndarray) -> list[Outcome]:
        acting = self._acting
        observations, rewards, terminations, truncations, _ = self._env.step(
            {agent: self.actions.decode(actions[stream]) for agent, stream in acting.items()}
        )
        self._ended |= {agent for agent in acting if terminations[agent] or truncations[agent]}
        self._look(observations)
        return [
            Outcome(
                stream,
                self.obs[stream],
                float(rewards[agent]),
                terminated=bool(terminations[agent]),
                # An agent that has left without a word must not be joined to its next episode.
                truncated=agent not in self._acting and not terminations[agent],
            )
            for agent, stream in acting.items()
        ]

    def _look(self, observations: dict[Any, Any]) -> None:
        self.obs = self.obs.copy()
        for agent, stream in self._streams.items():
            if agent in observations:
                self.obs[stream] = self.observations.encode(observations[agent])
        # In the streams' order, since that of `agents` may change from process to process.
        present = set(self._env.agents) - self._ended
        self._acting = {agent: s for agent, s in self._streams.items() if agent in present}
        self.is_over = not self._acting

    def _shared_space(self, kind: str) -> Any:
        space_of = getattr(self._env, kind)
        first, *others = self._streams
        for agent in others:
            if space_of(agent) != space_of(first):
                raise InputError(
                    f"The agents share one policy, so they need the same {kind}, but {first} has "
                    f"{space_of(first)} and {agent} has {space_of(agent)}. Pad them with a wrapper."
                )
        return space_of(first)
