"""Callbacks that the trainer's tests use."""

from typing import ClassVar

import torch

import rltrack


class Diary(rltrack.Callback):
    """Notes each call, outside its own state."""

    interval = 40
    calls: ClassVar[list] = []

    def on_start(self, run):
        self.calls.append(("start", run.seed, run.step))

    def on_episode(self, run, episode):
        self.calls.append(("episode", run.seed, run.step))

    def on_evaluation(self, run, metrics):
        self.calls.append(("evaluation", run.seed, run.step))

    def on_interval(self, run):
        self.calls.append(("interval", run.seed, run.step))

    def on_end(self, run):
        self.calls.append(("end", run.seed, run.step))


class Curious(rltrack.Callback):
    """Holds each kind of state, and lets all of it reach what is learned."""

    def __init__(self, config, task, rng):
        super().__init__(config, task, rng)
        self.network = torch.nn.Linear(task.obs_size, 1)
        self.optimizer = torch.optim.Adam(self.network.parameters())
        self.bonus = 0.0

    def on_start(self, run):
        self.run, self.agent, self.scores = run, run.agent, [0.0]

    def on_episode(self, run, episode):
        self.scores.append(episode.score)

    def on_interval(self, run):
        run.log({"bonus": self.bonus})

    def transitions(self, rows):
        error = self.network(torch.as_tensor(rows["obs"])).square().mean()
        self.optimizer.zero_grad()
        error.backward()
        self.optimizer.step()
        self.bonus = error.item() + self.rng.random() + sum(self.scores) / 1000
        return rows | {"reward": rows["reward"] + self.bonus}

    def batch(self, rows):
        rows["reward"] += torch.rand(()).item()
        return rows


class StopsSeedOne(rltrack.Callback):
    interval = 30

    def on_interval(self, run):
        if run.seed == 1:
            run.stop("it is enough")


class DivergesOnSeedFour(rltrack.Callback):
    """Only where a step pays `reward`."""

    class Config(rltrack.Options):
        reward: float = 1.0

    def on_start(self, run):
        self.seed = run.seed

    def batch(self, rows):
        is_hit = self.seed == 4 and rows["reward"][0] == self.config.reward
        return rows | {"reward": rows["reward"] * (float("nan") if is_hit else 1)}


class WidensRewards(rltrack.Callback):
    def batch(self, rows):
        return rows | {"reward": rows["reward"] + rows["reward"][:, None]}


class DropsColumns(rltrack.Callback):
    def transitions(self, rows):
        return {"reward": rows["reward"]}
