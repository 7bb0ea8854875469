"""All the streams of one seed, stepped together."""

import numpy as np

from rltrack.config.schema import EnvConfig
from rltrack.envs.env_copy import EnvCopy, Episode
from rltrack.envs.factory import make_world
from rltrack.envs.world import Outcome
from rltrack.plugin.task import Arrays


class Envs:
    def __init__(self, config: EnvConfig, rng: np.random.Generator) -> None:
        self.copies = [EnvCopy(make_world(config), own) for own in rng.spawn(config.n_envs)]

    @property
    def obs(self) -> np.ndarray:
        if len(self.copies) == 1:
            return self.copies[0].world.obs
        return np.concatenate([copy.world.obs for copy in self.copies])

    @property
    def replayed_exactly(self) -> bool:
        return all(copy.replayed_exactly for copy in self.copies)

    def step(self, decision: Arrays) -> tuple[Arrays, list[Episode]]:
        """Act. `decision` has a row per stream; it is joined with the outcomes into transitions."""
        actions = decision["action"]
        each = len(actions) // len(self.copies)
        outcomes: list[Outcome] = []
        streams: list[int] = []
        episodes = []
        for index, copy in enumerate(self.copies):
            first = index * each
            own, episode = copy.step(actions[first : first + each])
            outcomes += own
            streams += [first + outcome.stream for outcome in own]
            if episode:
                episodes.append(episode)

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
            copy.world.close()
