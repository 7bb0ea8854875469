"""Components with one defect each, which `rltrack plugins check` must name."""

import itertools

import numpy as np
import torch

from rltrack import Logger, Noise, Options, ReplayBuffer, Update, option
from rltrack_builtin.agents.dqn import DQN
from rltrack_builtin.agents.ppo import PPO
from rltrack_builtin.buffers.uniform import Uniform

TOTALS = {"updates": 0}


class SearchesBeyondItsBounds(DQN):
    class Config(DQN.Config):
        lr: float = option(1e-3, "Learning rate", gt=0, search="uniform(0, 1)")


class ReusesAnOptimizersOption(DQN):
    class Config(DQN.Config):
        alpha: float = option(0.9, "Scale of a bonus")


class KeepsAnAxis(DQN):
    def act(self, obs):
        return super().act(obs)[:, None]


class ReturnsItsLoss(DQN):
    def update(self, batch):
        return super().update(batch).metrics["loss/td"]


class LogsAVector(DQN):
    def update(self, batch):
        return Update({"loss/rows": super().update(batch).priority})


class GivesOnePriority(DQN):
    def update(self, batch):
        return Update(priority=super().update(batch).priority.mean())


class Raises(DQN):
    def update(self, batch):
        return batch.advantage


class Diverges(DQN):
    def update(self, batch):
        batch.reward = batch.reward * torch.nan
        return super().update(batch)


class DrawsFromNumpy(DQN):
    def update(self, batch):
        batch.reward = batch.reward + np.random.rand()
        return super().update(batch)


class LeavesAGeneratorUnseeded(DQN):
    def __init__(self, config, task):
        super().__init__(config, task)
        self.rng = np.random.default_rng()

    def update(self, batch):
        batch.reward = batch.reward + self.rng.random()
        return super().update(batch)


class Counts(DQN):
    """The count first matters long after a check has ended, so no result gives it away."""

    def update(self, batch):
        if self.count() % 1000 == 0:
            self.target.follow(1.0)
        return super().update(batch)


class CountsInAClosure(Counts):
    def __init__(self, config, task):
        super().__init__(config, task)
        calls = 0

        def count():
            nonlocal calls
            calls += 1
            return calls

        self.count = count


class CountsOnItsClass(Counts):
    calls = 0

    def count(self):
        type(self).calls += 1
        return self.calls


class CountsInAGlobal(Counts):
    def count(self):
        TOTALS["updates"] += 1
        return TOTALS["updates"]


class CountsInAListOfTensors(DQN):
    def __init__(self, config, task):
        super().__init__(config, task)
        self.calls = [torch.zeros(())]

    def update(self, batch):
        self.calls[0].add_(1)
        return super().update(batch)


class CountsInAnIterator(Counts):
    def __init__(self, config, task):
        super().__init__(config, task)
        self.calls = itertools.count(1)

    def count(self):
        return next(self.calls)


class Counter:
    calls = 0

    def tick(self):
        self.calls += 1
        return self.calls


class CountsInAnObject(Counts):
    def __init__(self, config, task):
        super().__init__(config, task)
        self.counter = Counter()

    def count(self):
        return self.counter.tick()


class SavesTooLittle(Counter):
    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


class ForgetsItsCount(DQN):
    def __init__(self, config, task):
        super().__init__(config, task)
        self.counter = SavesTooLittle()

    def update(self, batch):
        batch.reward = batch.reward / self.counter.tick()
        return super().update(batch)


class UsesAStockOptimizer(DQN):
    def __init__(self, config, task):
        super().__init__(config, task)
        self.adam = torch.optim.Adam(self.q.parameters())


class ReplacesATensor(DQN):
    def __init__(self, config, task):
        super().__init__(config, task)
        self.scale = torch.ones(())

    def update(self, batch):
        self.scale = self.scale * 0.9
        return super().update(batch)


class BranchesOnAFloatOption(DQN):
    def update(self, batch):
        if self.config.tau < 1:
            batch.reward = batch.reward / 2
        return super().update(batch)


class ChangesItsShapes(DQN):
    def update(self, batch):
        batch.reward = batch.reward - batch.reward[batch.discount > 0].sum()
        return super().update(batch)


class LeavesForNumpy(DQN):
    def update(self, batch):
        batch.reward = torch.from_numpy(np.sign(batch.reward.numpy()))
        return super().update(batch)


class NeverBootstraps(DQN):
    def update(self, batch):
        batch.discount = batch.discount * 0
        return super().update(batch)


class NeverLearns(PPO):
    actions = ("discrete",)

    def update(self, batch):
        return Update()


class ReplaysEmptySlots(ReplayBuffer):
    def choose(self, count):
        return self.rng.integers(self.config.capacity, size=count), np.ones(count, np.float32)


class WeighsInDoubles(Uniform):
    def choose(self, count):
        return super().choose(count)[0], np.ones(count)


class IgnoresTermination(Uniform):
    def sample(self):
        batch = super().sample()
        batch["discount"][:] = self.agent_config.gamma
        return batch


class IsNeverDue(Uniform):
    def take_due_updates(self):
        return 0


class Jitter(Noise):
    """Sound, until a subclass breaks it."""

    actions = ("continuous",)

    def apply(self, action, step):
        return {"action": action + 0.1 * self.rng.standard_normal(action.shape)}


class HasAFixedSeed(Jitter):
    def __init__(self, config, task, rng):
        super().__init__(config, task, np.random.default_rng(0))


class DrawsFromTorch(Jitter):
    def apply(self, action, step):
        return {"action": action + 0.1 * torch.randn(action.shape).numpy()}


class DeniesChangingActions(Jitter):
    changes_actions = False


class HidesAnExtra(Jitter):
    def apply(self, action, step):
        return super().apply(action, step) | {"clean": action}


class ClaimsDiscreteActions(Jitter):
    actions = ("discrete", "continuous")


class StartsOnlyOnce(Logger):
    def start(self):
        (self.run.folder / "mine").mkdir()


class MovesArtifacts(Logger):
    def artifact(self, path, name):
        path.rename(path.with_suffix(".sent"))


class ExpectsASeed(Logger):
    class Config(Options):
        tag: str = option("rltrack.seed", "The tag that it reads")

    def start(self):
        self.seed = self.run.tags[self.config.tag]
