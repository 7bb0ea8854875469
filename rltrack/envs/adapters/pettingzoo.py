"""The adapter of a PettingZoo Parallel env, with a stream for each agent."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rltrack.config.schema import EnvConfig
from rltrack.envs.actions import Actions
from rltrack.envs.adapters.gymnasium import PythonAdapter, Remake
from rltrack.envs.errors import BadOutputError
from rltrack.envs.spaces import Observations
from rltrack.errors import InputError


class PettingZooAdapter(PythonAdapter):
    """Agents may join late and end early. The episode is over when none is left.

    `info` has the last one of each agent that has acted, by the agent's name.
    """

    info: dict[Any, Any]

    def __init__(self, config: EnvConfig, env: Any, remake: Remake) -> None:
        if not getattr(env, "possible_agents", None):
            raise InputError("A PettingZoo env must list its agents in possible_agents.")
        self._streams = {agent: stream for stream, agent in enumerate(env.possible_agents)}
        observations = Observations(_shared_space(env, "observation_space"))
        actions = Actions(_shared_space(env, "action_space"))
        super().__init__(config, env, remake, observations, actions, len(self._streams))
        self.time_limit = getattr(env.unwrapped, "max_cycles", None)

    @property
    def deciding(self) -> Sequence[int]:
        return list(self._acting.values())

    @property
    def agents(self) -> Sequence[Any]:
        return list(map(str, self._streams))

    def info_of(self, stream: int) -> Mapping[Any, Any]:
        return self.info.get(self._env.possible_agents[stream], {})

    def _reset(self, seed: int) -> None:
        observations, infos = self._reset_env(seed)
        self.obs[:], self.info = 0, {}
        self._ended: set[Any] = set()
        self._look(observations, infos)

    def _step(self, actions: np.ndarray) -> Sequence[int]:
        acting = self._acting
        observations, rewards, terminations, truncations, infos = self._env.step(
            {agent: self.actions.decode(actions[stream]) for agent, stream in acting.items()}
        )
        self._ended |= {agent for agent in acting if terminations[agent] or truncations[agent]}
        infos = infos if isinstance(infos, dict) else {}
        self._look(observations, infos)
        for agent, stream in acting.items():
            terminated = bool(terminations[agent])
            # An agent that has left without a word must not be joined to its next episode.
            truncated = agent not in self._acting and not terminated
            self._write_outcome(
                stream, self.obs[stream], float(rewards[agent]), terminated, truncated
            )
            if isinstance(infos.get(agent), dict):
                self.info[agent] = dict(infos[agent])
                self._tallies[stream].add(infos[agent])
        return list(acting.values())

    def _layers(self) -> Iterator[Any]:
        # PettingZoo's wrappers pass a name on, except those that convert between its two APIs.
        yield from (self._env, getattr(self._env, "aec_env", self._env), self._env.unwrapped)

    def _ask_for_mask(self, stream: int) -> Any:
        return self._mask_method().get(self._env.possible_agents[stream])

    def _look(self, observations: dict[Any, Any], infos: dict[Any, Any]) -> None:
        # In the streams' order, since that of `agents` may change from process to process.
        present = set(self._env.agents) - self._ended
        self._acting = {agent: s for agent, s in self._streams.items() if agent in present}
        self.is_over = not self._acting
        for agent, stream in self._streams.items():
            if agent in observations:
                obs, has_ended = observations[agent], agent not in self._acting
                try:
                    self.obs[stream] = self.observations.encode(obs)
                    if self.masks.is_on:
                        self._look_for_mask(stream, obs, infos.get(agent), has_ended=has_ended)
                except BadOutputError as error:
                    raise BadOutputError(f"for the agent {agent}, {error}") from None


def _shared_space(env: Any, kind: str) -> Any:
    space_of = getattr(env, kind)
    first, *others = env.possible_agents
    for agent in others:
        if space_of(agent) != space_of(first):
            raise InputError(
                f"The agents share one policy, so they need the same {kind}, but {first} has "
                f"{space_of(first)} and {agent} has {space_of(agent)}. Pad them with a wrapper."
            )
    return space_of(first)
