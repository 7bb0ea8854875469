"""All the streams of one seed, stepped together."""

from typing import Any

import numpy as np

from rltrack.config.schema import EnvConfig
from rltrack.envs.env_copy import EnvCopy
from rltrack.envs.factory import make_world
from rltrack.envs.remote_copy import RemoteCopy
from rltrack.envs.world import Outcome
from rltrack.plugin.episode import Episode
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
        each = len(self.copies[0].obs)
        self._streams = np.arange(each * config.n_envs)
        self._rows = [slice(first, first + each) for first in self._streams[::each].tolist()]
        self._obs: np.ndarray | None = None
        self.streams_end_apart = each > 1
        """Whether a stream may end before its episode does."""

    @property
    def obs(self) -> np.ndarray:
        if self._obs is None:
            each = [copy.obs for copy in self.copies]
            self._obs = each[0] if len(each) == 1 else np.concatenate(each)
        return self._obs

    @property
    def replayed_exactly(self) -> bool:
        return all(copy.replayed_exactly for copy in self.copies)

    def step(self, decision: Arrays) -> tuple[Arrays, list[Episode]]:
        """Act. `decision` has a row per stream; it is joined with the outcomes into transitions.

        Where streams decide at different steps, there may be no transitions, and then no columns.
        """
        actions, self._obs = decision["action"].copy(), None
        if self._decide_apart:
            decision = self._hold(decision)
        results = self._step_copies(actions)
        outcomes = [outcome for own, _ in results for outcome in own]
        episodes = [episode for _, episode in results if episode]
        if not outcomes:
            return {}, episodes

        streams = self._streams
        if len(outcomes) < len(streams):
            by_copy = zip(self._rows, results, strict=True)
            streams = np.array(
                [rows.start + one.stream for rows, (own, _) in by_copy for one in own]
            )
            decision = {name: column[streams] for name, column in decision.items()}
        _, next_obs, reward, terminated, truncated = zip(*outcomes, strict=True)
        transitions = {
            **decision,
            "stream": streams,
            "next_obs": np.array(next_obs),
            "reward": np.array(reward, np.float32),
            "terminated": np.array(terminated),
            "truncated": np.array(truncated),
        }
        return transitions, episodes

    def state_dict(self) -> dict[str, Any]:
        return {"copies": [copy.state_dict() for copy in self.copies], "pending": self._pending}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for copy, own in zip(self.copies, state["copies"], strict=True):
            copy.load_state_dict(own)
        self._pending, self._obs = state["pending"], None

    def close(self) -> None:
        for copy in self.copies:
            copy.close()

    def _step_copies(self, actions: np.ndarray) -> list[tuple[list[Outcome], Episode | None]]:
        copies: list[Any] = self.copies  # all of one class
        if not self._in_subprocesses:
            return [copy.step(actions[rows]) for copy, rows in zip(copies, self._rows, strict=True)]
        for copy, rows in zip(copies, self._rows, strict=True):
            copy.start_step(actions[rows])
        return [copy.finish_step() for copy in copies]

    def _hold(self, decision: Arrays) -> Arrays:
        """The decision that each stream is carrying out: this one, only if it has asked for it."""
        busy = ~np.concatenate([copy.deciding for copy in self.copies if copy.deciding is not None])
        earlier, self._pending = self._pending, {k: new.copy() for k, new in decision.items()}
        for name, column in earlier.items():
            self._pending[name][busy] = column[busy]
        return self._pending
