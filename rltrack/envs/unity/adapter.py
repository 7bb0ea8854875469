"""The adapter of a Unity build, with a stream for each agent of one behavior."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rltrack.config.schema import EnvConfig
from rltrack.core.task import channels_first
from rltrack.envs.actions import Actions
from rltrack.envs.adapters.base import EnvAdapter
from rltrack.envs.errors import BadOutputError, EnvError
from rltrack.envs.spaces import Observations
from rltrack.envs.unity.build import Build
from rltrack.errors import CannotRenderError, InputError, RunFailedError
from rltrack.system.child import Child

_MOST_SILENT_STEPS = 10_000


class UnityAdapter(EnvAdapter):
    """An episode lasts until each agent has ended once.

    Unity restarts an agent by itself. Until the others have ended too, the policy still steers it,
    since they may share an arena, but that is neither scored nor learned from.

    The column `deciding` says which streams ask for an action; the rest are busy with their last.
    """

    def __init__(self, config: EnvConfig, fresh_episodes: bool) -> None:
        self._build = Build(config)
        self._behavior = self._build.behavior()
        self._fresh_episodes = fresh_episodes
        self._bridge: Child | None = None
        super().__init__(
            config,
            Observations(self._behavior.observation_space),
            Actions(self._behavior.action_space),
            self._behavior.n_agents,
        )
        self.columns["deciding"] = np.zeros(self.n_streams, bool)
        self.masks.has_found |= self.masks.is_on and self._behavior.has_masks

    def reset(self, seed: int) -> None:
        if self._bridge is None or self._fresh_episodes:
            self.close()
            self._bridge = self._build.launch(seed)  # a build takes a seed only as it starts
        self.obs[:] = 0
        self._streams: dict[int, int] = {}  # by agent id, which may change when an agent restarts
        self._unused = list(range(self.n_streams))
        self._playing: set[int] = set()
        self._spare: list[int] = []  # streams that have ended, and steer no agent
        self._ended: set[int] = set()
        self._silent_steps = self._tick = 0
        self._advance("reset")

    def step(self, actions: np.ndarray) -> Sequence[int]:
        self._tick += 1
        idle = np.zeros_like(actions[0])
        rows = [
            actions[self._streams[one]] if one in self._streams else idle for one in self._asking
        ]
        return self._advance("step", [self._behavior.command(row) for row in rows])

    def call(self, calls: bytes) -> Any:
        raise InputError(f"{self._build.title} has no methods that call_envs could call.")

    def render(self) -> np.ndarray:
        picture = self._behavior.picture(self._first_agents_readings)
        if picture is None:
            raise CannotRenderError("Its agents have no camera sensor.")
        planes = channels_first(picture[None])[0]
        return np.stack(planes[-3:] if len(planes) % 3 == 0 else planes[[-1] * 3], -1)

    def close(self) -> None:
        if self._bridge:
            self._bridge.close()

    def _advance(self, method: str, *arguments: Any) -> list[int]:
        """Run the build until an agent asks for a decision, or the episode is over."""
        assert self._bridge
        self.columns["deciding"][:] = False
        self._moved: list[int] = []
        # Counted across calls: agents that have ended may go on asking while the others are stuck.
        while self._silent_steps < _MOST_SILENT_STEPS:
            endings, requests = self._bridge.call(method, self._behavior.name, *arguments)
            # An agent that has restarted is among both, so its ending comes first.
            try:
                for ending in endings:
                    self._end(*ending)
                for request in requests:
                    self._ask(*request)
            except BadOutputError as error:
                when = f"at step {self._tick:,} of an episode"
                raise EnvError(f"{self._build.title} failed {when}: {error}") from None
            self._silent_steps = 0 if self._moved else self._silent_steps + 1
            self._asking = [agent for agent, *_ in requests]
            self.is_over = not self._playing and len(self._unused) < self.n_streams
            if requests or self.is_over:
                return sorted(self._moved)
            method, arguments = "step", ([],)
        raise RunFailedError(
            f"{self._build.title} has asked for no decision in {_MOST_SILENT_STEPS:,} steps."
        )

    def _end(self, agent: int, readings: list[bytes], reward: float, interrupted: bool) -> None:
        if (stream := self._streams.pop(agent, None)) is None:
            return
        self._spare.append(stream)
        self._ended.add(agent)
        if stream in self._playing:
            self._playing.remove(stream)
            last_obs = self._see(stream, readings)
            if self.masks.is_on:  # an ending comes with no mask
                self.columns["action_mask"][stream] = True
            self._write_outcome(stream, last_obs, reward, not interrupted, interrupted)
            self._moved.append(stream)

    def _ask(self, agent: int, readings: list[bytes], reward: float, legal: Any) -> None:
        has_acted = self._streams.get(agent) in self._playing
        if agent not in self._streams:
            if self._unused and agent not in self._ended:
                self._streams[agent] = self._unused.pop(0)
                self._playing.add(self._streams[agent])
            elif self._spare:
                self._streams[agent] = self._spare.pop()
            else:
                return
        stream = self._streams[agent]
        self.obs[stream], self.columns["deciding"][stream] = self._see(stream, readings), True
        if self.masks.is_on:
            self.columns["action_mask"][stream] = self.masks.read(self._behavior.mask(legal))
        if has_acted:
            self._write_outcome(stream, self.obs[stream], reward, False, False)
            self._moved.append(stream)

    def _see(self, stream: int, readings: list[bytes]) -> np.ndarray:
        if stream == 0:
            self._first_agents_readings = readings
        return self.observations.encode(self._behavior.observation(readings))
