"""Stands in for Unity builds, in the interpreter that has mlagents_envs. Nothing here listens."""

import json
import os
from pathlib import Path

import numpy as np
from mlagents_envs import base_env
from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.mock_communicator import MockCommunicator


class Guesser:
    """Sees a cue, its number and its age, and is paid at its next turn if it answers the cue."""

    def __init__(self, number, rng):
        self.number, self.id, self.rng = number, 10 + number, rng
        self.period, self.lifetime = (2, 3, 3)[number], 3 + number
        self.begin()

    def begin(self):
        self.age, self.reward, self.cue = 0, 0.0, self.rng.choice([-1, 1])

    def answer(self, sign):
        self.age, self.reward = self.age + 1, float(sign == self.cue)
        self.cue = self.rng.choice([-1, 1])

    def report(self):
        return self.id, [self.cue, self.number, self.age], self.reward, self.number == 1


class Quiz(base_env.BaseEnv):
    """Three guessers that decide at different steps, in any order.

    0 takes a new id when it restarts, 1 is interrupted rather than terminated, and 2 starts late.
    """

    def __init__(self, seed, additional_args, **_):
        self.rng, self.flags = np.random.default_rng(seed), additional_args
        shapes = [(3,), (8, 8, 3)] if "camera" in self.flags else [(3,)]
        sensors = [base_env.ObservationSpec(shape, (), None, "") for shape in shapes]
        actions = base_env.ActionSpec(1, ()) if "continuous" in self.flags else None
        self.spec = base_env.BehaviorSpec(sensors, actions or base_env.ActionSpec(0, (2,)))

    @property
    def behavior_specs(self):
        return {"Quiz?team=0": self.spec}

    def reset(self):
        self.guessers, self.tick = [Guesser(number, self.rng) for number in range(3)], -1
        self.step()

    def step(self):
        self.tick += 1
        due = [one for one in self.guessers if self.tick % one.period == (one.number == 2)]
        self.asking = [due[index] for index in self.rng.permutation(len(due))]
        self.endings = []
        for one in self.asking:
            if one.age == one.lifetime:
                self.endings.append(one.report())
                one.id += 10 * (one.number == 0)
                one.begin()
        self.requests = [one.report() for one in self.asking]

    def get_steps(self, behavior_name):
        ids, obs, rewards, _ = self.columns(self.requests)
        wrong = np.array([[one[1][0] > 0, one[1][0] < 0] for one in self.requests])
        masks = [wrong] if "masks" in self.flags else None
        decisions = base_env.DecisionSteps(obs, rewards, ids, masks, 0 * ids, 0 * rewards)
        ids, obs, rewards, cut = self.columns(self.endings)
        return decisions, base_env.TerminalSteps(obs, rewards, cut, ids, 0 * ids, 0 * rewards)

    def columns(self, reports):
        ids, vectors, rewards, cut = (np.array([one[n] for one in reports]) for n in range(4))
        pictures = np.broadcast_to(np.float32([1, 0.5, 0]), (len(ids), 8, 8, 3))
        return ids, [vectors, pictures][: len(self.spec.observation_specs)], rewards, cut

    def set_actions(self, behavior_name, action):
        self.spec.action_spec._validate_action(action, len(self.asking), behavior_name)
        rows = action.continuous if "continuous" in self.flags else action.discrete
        for one, [value] in zip(self.asking, rows, strict=True):
            one.answer(1 if value > 0 else -1)

    def set_action_for_agent(self, behavior_name, agent_id, action):
        raise NotImplementedError

    def close(self):
        pass


class Recorder(MockCommunicator):
    """Notes what the build is sent, and watches its process as the real communicator does."""

    def __init__(self):
        super().__init__(discrete_action="BRANCHES" in os.environ)

    def initialize(self, inputs, poll_callback=None):
        self.note(seed=inputs.rl_initialization_input.seed)
        return super().initialize(inputs)

    def exchange(self, inputs, poll_callback=None):
        sent = inputs.rl_input
        agents = sent.agent_actions[self.brain_name].value
        actions = [list(one.vector_actions_deprecated) for one in agents]
        self.note(side_channel=sent.side_channel.hex(), actions=actions)
        if Path("crash").exists():
            poll_callback.__self__._process.wait()
        poll_callback()
        return super().exchange(inputs)

    def close(self):
        Path(f"quit-{os.getpid()}").touch()

    def note(self, **facts):
        with Path("sent.jsonl").open("a") as log:
            log.write(json.dumps(facts) + "\n")


def use_the_mock_communicator():
    UnityEnvironment._get_communicator = staticmethod(lambda *_: Recorder())
