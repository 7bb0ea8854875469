"""All the streams of one seed, stepped together."""

import numpy as np

from rltrack.config.schema import EnvConfig
from rltrack.envs.env_copy import EnvCopy, Episode
from rltrack.envs.factory import make_world
from rltrack.envs.remote_copy import RemoteCopy
from rltrack.envs.world import Outcome
from rltrack.plugin.task import Arrays


class Envs:
    def __init__(self, config: EnvConfig, rng: np.random.Generator) -> None:
        self.copies: list[EnvCopy | RemoteCopy] = [
            RemoteCopy(config, own) if config.subprocesses else EnvCopy(make_world(config), own)
            for own in rng.spawn(config.n_envs)
        ]
        for copy in self.copies:
            if isinstance(copy, RemoteCopy):
                copy.wait()
        self._in_subprocesses = config.subprocesses
        self._decide_apart = self.copies[0].deciding is not None
        self._pending: Arrays = {}

    @property
    def obs(self) -> np.ndarray:
        if len(self.copies) == 1:
            return self.copies[0].obs
        return np.concatenate([copy.obs for copy in self.copies])

    @property
    def replayed_exactly(self) -> bool:
        return all(copy.replayed_exactly for copy in self.copies)

    def step(self, decision: Arrays) -> tuple[Arrays, list[Episode]]:
        """Act. `decision` has a row per stream; it is joined with the outcomes into transitions.

        Where streams decide at different steps, there may be no transitions, and then no columns.
        """
        actions = decision["action"]
        if self._decide_apart:
            decision = self._hold(decision)
        each = len(actions) // len(self.copies)
        if self._in_subprocesses:
            self._start_steps(actions)
        outcomes: list[Outcome] = []
        streams: list[int] = []
        episodes = []
        for index, copy in enumerate(self.copies):
            first = index * each
            if isinstance(copy, RemoteCopy):
                own, episode = copy.finish_step()
            else:
                own, episode = copy.step(actions[first : first + each])
            outcomes += own
            streams += [first + outcome.stream for outcome in own]
            if episode:
                episodes.append(episode)

        if not outcomes:
            return {}, episodes
        if len(streams) < len(actions):
            decision = {name: column[streams] for name, column in decision.items()}
        _, next_obs, reward, terminated, truncated = zip(*outcomes, strict=True)
        transitions = {
            **decision,
            "stream": np.array(streams),
            "next_obs": np.array(next_obs),
            "reward": np.array(reward, np.float32),
            "terminated": np.array(terminated),
            "truncated": np.array(truncated),
        }
        return transitions, episodes

    def close(self) -> None:
        for copy in self.copies:
            copy.close()

    def _start_steps(self, actions: np.ndarray) -> None:
        for copy, own in zip(self.copies, np.split(actions, len(self.copies)), strict=True):
            assert isinstance(copy, RemoteCopy)
            copy.start_step(own)

    def _hold(self, decision: Arrays) -> Arrays:
        """The decision that each stream is carrying out: this one, only if it has asked for it."""
        busy = ~np.concatenate([copy.deciding for copy in self.copies if copy.deciding is not None])
        earlier, self._pending = self._pending, {k: new.copy() for k, new in decision.items()}
        for name, column in earlier.items():
            self._pending[name][busy] = column[busy]
        return self._pending
