"""Jobs to train together and apart, and plugins that make that hard."""

import random
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from rltrack import Callback, Options, option
from rltrack.storage.record import RunRecord
from rltrack.training.concurrent import run_jobs
from rltrack.training.job import TrainingJob
from rltrack.training.runner import run_job
from rltrack_builtin.agents.dqn import DQN
from support import QUICK, config_of, weights_of
from support.envs import Dial

SMALL = QUICK | {
    "steps": 30,
    "horizon": 100,  # or jobs of other lengths would have graphs of their own
    "engine": "compiled",
    "device": "cpu",
    "agent.hidden": [8],
    "agent.batch_size": 4,
    "agent.learning_starts": 8,
}
_alive, _held = set(), {}  # of the whole process, and in no checkpoint


class Queue:
    def __init__(self, jobs, at_once):
        self.waiting, self.room, self.results = list(jobs), at_once, {}

    def take(self, like):
        if not (self.waiting and self.room):
            return None
        self.room -= 1
        return self.waiting.pop(0), None

    def finish(self, job, result):
        self.room += 1
        self.results[job.folder] = result


class Jobs:
    """One for each set of changes to a small config."""

    def __init__(self, changes, agent="dqn", env="support.together:Gusty", base=SMALL):
        self.configs = [config_of(agent, env, **(base | own)) for own in changes]

    def under(self, folder):
        return [
            TrainingJob(
                config=config,
                folder=Path(f"home/runs/{folder}-{number}").absolute(),
                title=f"job {number}",
                kind="group",
                total_steps=config.steps,
                tags={},
                keeps_state=False,
                is_standalone=False,
            )
            for number, config in enumerate(self.configs)
        ]

    def train_together(self, at_once):
        """As a worker does. Returns the outcome of each."""
        jobs = self.under("together")
        queue = Queue(jobs, at_once)
        run_jobs(jobs[0], queue)
        self.errors = [queue.results[job.folder].error for job in jobs]
        return [queue.results[job.folder].outcome for job in jobs]

    def assert_as_apart(self, tolerance=0, numbers=None):
        for number in numbers or range(len(self.configs)):
            ours, apart = self.under("together")[number], self.under("apart")[number]
            score = run_job(apart).score
            assert score == fmean(
                RunRecord.read(f).summary.final_return for f in apart.seed_folders()
            )
            for got, wanted in zip(ours.seed_folders(), apart.seed_folders(), strict=True):
                torch.testing.assert_close(
                    weights_of(got), weights_of(wanted), rtol=0, atol=tolerance
                )
                summaries = [
                    RunRecord.read(folder).summary.model_dump() for folder in (got, wanted)
                ]
                for key in ("engine", "updates", *(() if tolerance else ("evaluations",))):
                    assert summaries[0][key] == summaries[1][key]


class Gusty(Dial):
    """Draws from the global generators, as many envs of users do."""

    def respond(self, action):
        reward, *ending = super().respond(action)
        return reward + np.random.normal() + random.random() + torch.rand(()).item(), *ending


class FreezesAFloat(DQN):
    def __init__(self, config, task):
        super().__init__(config, task)
        self.shrink = lambda reward: reward * config.gamma

    def update(self, batch):
        batch.reward = self.shrink(batch.reward)
        return super().update(batch)


class HidesAFloat(DQN):
    class Config(DQN.Config):
        _horizon: float

        def model_post_init(self, _):
            self._horizon = 1 / (1 - self.gamma)


class RaisesIfMyopic(DQN):
    def update(self, batch):
        if self.config.gamma < 0.5:
            raise ValueError("too myopic")
        return super().update(batch)


class Untraceable(DQN):
    traceable = False


class NeedsRoom(Callback):
    """Runs out of memory at step 30, if its process holds more than `room` of it."""

    class Config(Options):
        room: int = option(2, "How many fit")

    interval = 30

    def on_start(self, run):
        _alive.add(self)

    def on_interval(self, run):
        if len(_alive) > self.config.room:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    def on_end(self, run):
        _alive.discard(self)


class TakesAThirdOfTheGpu(Callback):
    def on_start(self, run):
        size = torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory // 3
        _held[self] = torch.empty(size, dtype=torch.uint8, device="cuda")

    def on_end(self, run):
        del _held[self]
