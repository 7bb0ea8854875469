"""One seed's side of the loop: its envs, noise and buffer, and how far it has come."""

import math

import numpy as np

from rltrack.engines.lane import CLOCK, Lane
from rltrack.envs.envs import Envs
from rltrack.envs.normalization import Normalizer
from rltrack.plugin.episode import Episode
from rltrack.plugin.task import Arrays
from rltrack.policies.playing import NotFiniteError
from rltrack.seeding import Purpose, generator
from rltrack.training.plan import Plan


class Learner:
    """All of it is state: capturing a Learner captures everything that learning depends on."""

    def __init__(self, plan: Plan, seed: int) -> None:
        task, options = plan.task, plan.agent_options
        agent = plan.new_agent(int(generator(seed, Purpose.AGENT).integers(2**63)))
        self.lane = Lane(agent, plan.device, plan.buffer.uses_priorities)
        self.envs = Envs(plan.config.env, generator(seed, Purpose.ENVS))
        self.buffer = plan.buffer(
            plan.buffer_options, options, task, generator(seed, Purpose.BUFFER)
        )
        self.noise = plan.noise(plan.noise_options, task, generator(seed, Purpose.NOISE))
        self.normalizer = Normalizer(plan.config.env, task, options.gamma)
        self.steps = self.episodes = self.updates = 0
        self._task = task
        self._warm_up_rng = generator(seed, Purpose.WARM_UP)
        self._warm_up = 0 if plan.buffer.on_policy else options.learning_starts

    def observe(self) -> Arrays:
        return {"obs": self.normalizer.observations(self.envs.obs)}

    def step(self, choice: Arrays) -> list[Episode]:
        """Act on the agent's choice and store what follows. Returns the episodes that ended."""
        transitions, episodes = self.envs.step({"obs": self.envs.obs, **self._decide(choice)})
        if not transitions:
            return episodes
        self._store(transitions)
        self.steps += len(transitions["stream"])
        if episodes or self.envs.streams_end_apart:
            ended = transitions["terminated"] | transitions["truncated"]
            for stream in transitions["stream"][ended].tolist():
                self.noise.reset(stream)
        for episode in episodes:
            if not math.isfinite(episode.score):
                raise NotFiniteError("an episode's return is not finite")
            self.episodes += 1
            self.noise.end_episode(episode.score)
        return episodes

    def sample(self) -> Arrays:
        batch = self.buffer.sample()
        self.updates += 1
        if not self.buffer.on_policy:
            batch = self.normalizer.normalize(batch)
        return {**batch, CLOCK: np.array([self.steps, self.episodes])}

    def _decide(self, choice: Arrays) -> Arrays:
        decision = choice | self.noise.apply(choice["action"], self.steps)
        if self.steps < self._warm_up:
            decision["action"] = self._task.random_actions(self._warm_up_rng)
        elif not self._task.discrete:
            action = decision["action"]
            if not math.isfinite(sum(action.ravel().tolist())):
                raise NotFiniteError("an action is not finite")
            # These spare the Python wrapper that `clip` goes through.
            decision["action"] = np.minimum(np.maximum(action, -1), 1, dtype=np.float32)
        return decision

    def _store(self, transitions: Arrays) -> None:
        # A rollout must hold what the policy saw; a replay is normalized afresh when it is sampled.
        self.normalizer.shape_rewards(transitions)
        on_policy = self.buffer.on_policy
        self.buffer.add(self.normalizer.normalize(transitions) if on_policy else transitions)
        self.normalizer.observe(transitions)
