"""Components as third parties write them, well and badly."""

from array import array

import torch
from torch import nn

from rltrack import Agent, Logger, OffPolicyConfig, Update, option
from rltrack_builtin.agents.dqn import DQN


class PlainAgent(Agent):
    """Ordinary torch: a stock optimizer, a Python counter and the global generator."""

    actions = ("discrete",)
    default_noise = "epsilon"

    class Config(OffPolicyConfig):
        lr: float = option(1e-3, "Learning rate", search="log(1e-4, 1e-2)")

    def __init__(self, config, task):
        super().__init__(config, task)
        self.q = nn.Sequential(
            nn.Linear(task.obs_size, 8), nn.Dropout(0.1), nn.Linear(8, task.action_size)
        )
        self.optimizer = torch.optim.Adam(self.q.parameters(), config.lr)
        self.n_updates = 0

    def act(self, obs):
        return self.q(obs).argmax(-1)

    def update(self, batch):
        self.n_updates += 1
        goal = batch.reward + batch.discount * self.q(batch.next_obs).amax(-1).detach()
        error = self.q(batch.obs).gather(1, batch.action[:, None])[:, 0] - goal
        loss = error.square().mean() / self.n_updates**0.5
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return Update({"loss/td": loss.item()})


class HasExtraState(PlainAgent):
    def get_extra_state(self):
        return {"n_updates": self.n_updates}

    def set_extra_state(self, state):
        self.n_updates = state["n_updates"]


class UsesStockOptimizer(PlainAgent):
    traceable = True


class CountsInPython(DQN):
    n_updates = 0

    def update(self, batch):
        self.n_updates += 1
        return super().update(batch)


class BranchesOnValues(DQN):
    def update(self, batch):
        if batch.reward.sum() > 0:
            batch.reward = batch.reward / 2
        return super().update(batch)


class DrawsFromTorch(DQN):
    def update(self, batch):
        batch.reward = batch.reward + torch.randn_like(batch.reward)
        return super().update(batch)


class HidesItsCounter(DQN):
    """Only comparing the engines can catch this one."""

    def __init__(self, config, task):
        super().__init__(config, task)
        self.signs = array("b", [1])

    def update(self, batch):
        self.signs[0] *= -1
        batch.reward = batch.reward * self.signs[0] * 100
        return super().update(batch)


class CountsInAList(DQN):
    def __init__(self, config, task):
        super().__init__(config, task)
        self.counts = [0]

    def update(self, batch):
        self.counts[0] += 1
        return super().update(batch)


class ActsOnItsCounter(CountsInPython):
    def explore(self, obs):
        return super().explore(obs) | {"n_updates": obs[:, 0] * 0 + self.n_updates}


class ChangesThroughData(DQN):
    def __init__(self, config, task):
        super().__init__(config, task)
        self.register_buffer("total", torch.zeros(()))

    def update(self, batch):
        self.total.data.add_(batch.reward.sum())
        return super().update(batch)


class BrokenLogger(Logger):
    interval = 0.05

    def metrics(self, points):
        raise ConnectionError("no route to https://ann:hunter2@logs.invalid")


class RefusesArtifacts(Logger):
    def metrics(self, points):
        with (self.run.folder / "points.txt").open("a") as file:
            file.writelines(f"{point}\n" for point in points)

    def artifact(self, path, name):
        raise OSError("no room")
