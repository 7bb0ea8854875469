"""What a graph would freeze is noticed, and the run then learns what the eager engine does."""

import copy
import datetime
import itertools
import logging
import math
import os
import random
import time
from collections import namedtuple
from dataclasses import dataclass
from functools import partial
from time import monotonic

import numpy as np
import pytest
import torch
from torch import nn

import rltrack
from rltrack.core.task import Task
from rltrack.engines.compiled import CompiledEngine
from rltrack.engines.engine import EagerEngine
from rltrack.engines.learner import Learner
from rltrack_builtin.agents.dqn import DQN

pytestmark = pytest.mark.usefixtures("no_compiler")

SHARED = {}
CALLS = 0
Pair = namedtuple("Pair", "low high")


@dataclass(slots=True)
class Box:
    value: float


class Tiny(rltrack.Agent):
    """Fits one weight to a goal, which each case works out in its own way."""

    Config = DQN.Config
    traceable = True
    calls = 0

    def __init__(self, goal):
        super().__init__(DQN.Config(), Task((1,), "discrete", 2))
        self.goal = goal.__get__(self)
        self.weight = nn.Parameter(torch.ones(()))
        self.slow = torch.zeros(())
        self.scale, self.box, self.pair = 1.0, Box(1.0), Pair(0.0, 1.0)
        self.table, self.listed = np.ones(2), [torch.ones(())]
        self.rng, self.counter = np.random.default_rng(0), itertools.count()
        self.log, self.born = logging.getLogger("tiny"), time.time()
        self.through_closure = lambda: self.weight.detach() + 1

    def act(self, obs):
        return obs

    def update(self, batch):
        goal = self.goal()
        with torch.no_grad():
            self.weight.lerp_(goal + batch.reward.mean(), 0.25)
        return rltrack.Update({"value/weight": self.weight.detach()})


def train(kind, goal, change=None, n_seeds=2, prepare=lambda agent, seed: None):
    global CALLS
    CALLS = Tiny.calls = 0
    SHARED.update(level=1.0)
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    agents, notices = [Tiny(goal) for _ in range(n_seeds)], []
    for seed, agent in enumerate(agents):
        prepare(agent, seed)
    learners = [Learner(agent, torch.device("cpu")) for agent in agents]
    engine = kind(learners, notices.append) if kind is CompiledEngine else kind(learners)

    def work(step):
        yield "update", {"reward": np.ones(2, np.float32), "_clock": np.array([step, 0])}

    for step in range(8):
        if change and step == 4:
            change(agents[-1])
        engine.run(work(step) for _ in agents)
    results = [learner.take_metrics()["value/weight"] for learner in learners]
    return [*results, CALLS, Tiny.calls], [one for one in notices if "eagerly" in one]


def assert_as_eager(goal, reason, **more):
    got, warnings = train(CompiledEngine, goal, **more)
    assert got == pytest.approx(train(EagerEngine, goal, **more)[0], rel=1e-6)
    assert [reason in one for one in warnings] == ([True] if reason else []), warnings


def assigns_data(self):
    self.slow.data = self.slow.data + self.weight.data / 2
    return self.slow


def rebinds(self):
    self.slow = self.slow + 1
    return self.slow


def counts_in_a_global(self):
    global CALLS
    CALLS += 1
    return CALLS > 10


def counts_on_its_class(self):
    type(self).calls += 1
    return self.calls > 10


def counts_in_a_slot(self):
    self.box.value += 1
    return self.box.value > 6


def flips_its_mode(self):
    self.train(not self.training)
    return self.training


def imports_a_clock(self):
    from time import time

    return time() < 0


def keeps_its_gradient(self):
    self.weight.square().backward()
    return self.weight.grad


def keeps_the_rules(self):
    if self.config.double:
        self.log.info("%s", time.time() + random.random() + np.random.rand())
    self.eval()
    noise = self.random.normal() * np.sqrt(2) * math.pi * self.config.tau
    self.train()
    constants = self.listed[0].item() + self.table.sum() + self.pair.high + self.box.value
    return noise + constants + self.through_closure()


@pytest.mark.parametrize(
    ("goal", "reason"),
    [
        (assigns_data, "changes `self.slow`"),
        (rebinds, "changes `self.slow`"),
        (counts_in_a_global, "changes `CALLS (a global)`"),
        (counts_on_its_class, "changes `Tiny.calls (a class attribute)`"),
        (counts_in_a_slot, "changes `self.box.value`"),
        (flips_its_mode, "changes `self.training`"),
        (keeps_its_gradient, "changes `self.weight.grad`"),
        (lambda self: self.listed[0].add_(1), "changes `self.listed[0]`"),
        (lambda self: next(self.counter) > 5, "uses `self.counter`"),
        (lambda self: np.random.rand() < 0.3, "draws from `numpy.random`"),
        (lambda self: random.random() < 0.3, "uses `random`"),
        (lambda self: self.rng.random() < 0.3, "draws from `self.rng`"),
        (lambda self: self.random.generator.random(), "draws from `self.random.generator`"),
        (lambda self: torch.rand(()), "torch's generator"),
        (lambda self: np.random.default_rng().random() > 1, "default_rng`"),
        (lambda self: time.time() < 0, "uses `time`"),
        (lambda self: monotonic() < 0, "uses `monotonic"),
        (lambda self: datetime.datetime.now().year < 0, "uses `datetime`"),
        (lambda self: "NO_SUCH_NAME" in os.environ, "uses `os`"),
        (imports_a_clock, "uses `time`"),
        (lambda self: self.clock.steps.tolist() > 5, "takes a number out"),
        (lambda self: float(self.clock.steps.numpy() > 5), "takes a number out"),
        (lambda self: torch.tensor([self.clock.steps])[0] > 5, "takes a number out"),
        (keeps_the_rules, None),
    ],
)
def test_what_a_method_does_outside_its_tensors_happens_once_for_each_call(goal, reason):
    assert_as_eager(goal, reason)


def reads_all(self):
    held = self.scale + self.table.sum() + self.listed[0] + self.slow + self.box.value
    return held + self.config.tau + self.training + SHARED["level"] + self.calls


def new_option(agent):
    agent.config = agent.config.model_copy(update={"tau": 0.5})


@pytest.mark.parametrize(
    ("change", "place"),
    [
        (lambda agent: setattr(agent, "scale", 2.0), "self.scale"),
        (lambda agent: setattr(agent, "slow", torch.ones(())), "self.slow"),
        (lambda agent: setattr(agent.slow, "data", torch.ones(())), "self.slow"),
        (lambda agent: setattr(agent, "calls", 3), "calls"),
        (lambda agent: setattr(agent, "goal", lambda: torch.zeros(())), "self.goal"),
        (lambda agent: agent.table.fill(3), "self.table"),
        (lambda agent: agent.listed[0].data.add_(1), "self.listed[0]"),
        (lambda agent: agent.eval(), "self.training"),
        (lambda agent: SHARED.update(level=5.0), "SHARED"),
        (new_option, "self.config.tau"),
        (lambda agent: agent.slow.add_(1), None),
        (lambda agent: setattr(agent, "config", copy.copy(agent.config)), None),
        (lambda agent: vars(agent).update(born=0, note="never read"), None),
    ],
)
def test_a_change_between_calls_counts_from_the_next(change, place):
    assert_as_eager(reads_all, place, change=change)


def test_a_change_between_calls_reaches_a_batched_graph_too(as_for_a_gpu):
    assert_as_eager(reads_all, "self.config.tau", change=new_option)


def test_a_constant_of_one_seed_does_not_serve_another():
    def vary(agent, seed):
        agent.scale += seed / 1000

    assert_as_eager(reads_all, "`self.scale` differs", prepare=vary)


def test_common_names_and_parametrized_layers_stay_compiled():
    def add_parts(agent, _):
        agent.layer = nn.utils.parametrizations.weight_norm(nn.Linear(1, 1))
        agent.sample = lambda owner: owner.random.normal(1) * np.pi

    assert_as_eager(lambda self: self.layer(self.sample(self))[0], None, prepare=add_parts)


def test_a_view_goes_on_following_its_tensor():
    def add_view(agent, _):
        agent.slow = agent.weight.detach()

    assert_as_eager(reads_all, "is a view", prepare=add_view)


def test_slices_that_do_not_overlap_stay_compiled():
    def add_slices(agent, _):
        agent.low, agent.high = torch.tensor([[1.0, 2.0], [3.0, 4.0]]).unbind(1)

    assert_as_eager(lambda self: self.low.add_(self.high).sum(), None, prepare=add_slices)


@pytest.mark.parametrize(
    "hold", [lambda one: [one], lambda one: partial(one.step), lambda one: lambda: one]
)
def test_a_stock_optimizer_is_found_wherever_it_is_held(hold):
    def add_optimizer(agent, _):
        agent.held = hold(torch.optim.Optimizer.__new__(torch.optim.SGD))  # spares importing Dynamo

    assert_as_eager(lambda self: bool(self.held), "torch.optim", prepare=add_optimizer)


class Meddles(rltrack.Callback):
    interval = 40

    def on_interval(self, run):
        if run.step == 40:
            new_option(run.agent)
            run.agent.q.eval()


class SkipsSome(DQN):
    def update(self, batch):
        if np.random.rand() < 0.5 or not self.q.training:
            batch.reward.zero_()
        return super().update(batch)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "callbacks", "learning_starts"),
    [("dqn", [Meddles], 20), (SkipsSome, [], 50), (SkipsSome, [Meddles], 50)],
)
def test_a_run_that_turns_eager_resumes_exactly(agent, callbacks, learning_starts, no_plots):
    def run(name, steps):
        options = {"hidden": [8], "batch_size": 8, "learning_starts": learning_starts}
        settings = {f"agent.{key}": value for key, value in options.items()}
        settings["noise.decay_steps"] = 20  # which would follow the number of steps
        quiet = {"loggers": [], "video.episodes": 0, "eval.every": 0, "eval.test_episodes": 1}
        return rltrack.train(
            agent,
            "CartPole-v1",
            name=name,
            steps=steps,
            preset="none",
            engine="compiled",
            callbacks=callbacks,
            **settings | quiet,
        )

    unbroken, _ = run("unbroken", 70), run("broken", 40)
    resumed = rltrack.resume("broken", steps=70)
    for result in (unbroken, resumed):
        log = (result.folder / "run.log").read_text()
        assert (log.count("runs eagerly"), log.count("not exact")) == (1, 0), log
    weights = [
        torch.load(one.folder / "checkpoints/final.pt")["weights"] for one in (unbroken, resumed)
    ]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
