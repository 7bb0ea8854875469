"""Giving a new member its demonstrations, and cloning them if its agent is on-policy."""

from collections.abc import Iterator
from functools import cached_property
from statistics import fmean

import numpy as np
import torch

from rltrack.core.agent import Batch, Clock
from rltrack.core.callback import Observer
from rltrack.core.episode import DEMOS_RETURN
from rltrack.core.task import Arrays
from rltrack.demos.sources import collect_for, summary_of
from rltrack.demos.transitions import Demos
from rltrack.engines.engine import to_tensors
from rltrack.engines.learner import choose
from rltrack.envs.actions import masks_for_task
from rltrack.nn.config import NetworkConfig
from rltrack.nn.optimizer import Optimizer
from rltrack.seeding import global_generators, kept
from rltrack.tracking.writer import Writers
from rltrack.training.demo_buffers import RolloutWithDemos, WithDemos
from rltrack.training.job import TrainingJob
from rltrack.training.member import Member

_UPDATES, _UPDATES_A_ROUND = 1000, 50
_ROLLOUT = 64, 64  # so many sequences of so many rows
_LR, _LR_ON_IMAGES = 3e-3, 1e-3


class Demonstrations(Observer[Member]):
    """One serves all the members of a job. It follows the `on_start` of the user's callbacks."""

    def __init__(self, job: TrainingJob, writers: Writers) -> None:
        self._job, self._writers = job, writers

    @cached_property
    def _demos(self) -> Demos:
        if self._job.demos:
            return Demos.from_bytes(self._job.demos)
        # A trial whose env differs from its study's needs the rewards of its own.
        return collect_for(self._job.config, self._writers.top.reader().info.home)

    def on_start(self, run: Member) -> None:
        assert isinstance(run.buffer, WithDemos)
        steps = [run.shape(step) for step in _steps_of(self._demos, run)]
        for step in steps:
            run.count_in_statistics(step)
        run.buffer.fill(steps)
        if self._job.is_standalone and run.seed == self._job.config.seeds[0]:
            self._writers.say(f"Demonstrations: {summary_of(self._demos)}.")
        returns = self._demos.returns()
        facts = {"demos/episodes": len(returns), "demos/steps": len(steps)}
        run.log({DEMOS_RETURN: fmean(returns), **facts})
        if isinstance(run.buffer, RolloutWithDemos):
            with kept(global_generators(), seed=run.seed):
                _clone(run, run.buffer)


def _steps_of(demos: Demos, run: Member) -> Iterator[Arrays]:
    """As the member's envs would have given them, in its first stream."""
    task, branches = run.task, run.plan.actions.branches
    columns = {name: one for name, one in demos.columns.items() if "mask" not in name}
    columns |= {
        name: columns[name].astype(run.plan.obs_dtype, copy=False) for name in ("obs", "next_obs")
    }
    columns["reward"] = columns["reward"].astype(np.float32)
    columns["stream"] = np.zeros(len(demos), np.int64)
    if branches and not task.action_branches:
        columns["action"] = np.ravel_multi_index(tuple(columns["action"].T), branches)
    if task.has_masks:
        columns["action_mask"] = masks_for_task(
            demos.columns["action_mask"], run.plan.actions, task
        )
        columns["next_action_mask"] = demos.columns["next_action_mask"]
    for at in range(len(demos)):
        yield {name: column[at : at + 1] for name, column in columns.items()}


def _clone(run: Member, buffer: RolloutWithDemos) -> None:
    """Each round takes some demonstrations for a rollout, so that a critic can fit them too."""
    agent, device, updates = run.agent, run.plan.device, buffer.demos_config.clone_updates
    if updates is None:
        updates = 0 if run.plan.config.init else _UPDATES
    weights = [weight for weight in agent.parameters() if weight.requires_grad]
    lr, clock = _LR_ON_IMAGES if run.task.sees_images else _LR, Clock(updates)
    optimizer = Optimizer(weights, lr, NetworkConfig(lr_decay=True), clock).to(device)
    for update in range(updates):
        if update % _UPDATES_A_ROUND == 0:
            _update_memories(run, buffer.columns)
            rollout = run.normalizer.normalize(buffer.sequences(buffer.columns, *_ROLLOUT))
            rollout["weight"] = np.ones_like(rollout["discount"])
            prepared = run.learner.run("prepare", to_tensors(rollout, device))
            rollout |= {name: column.numpy(force=True) for name, column in prepared.items()}
        batch = Batch(**to_tensors(buffer.to_imitate(rollout, weight=1), device))
        clock.counts.fill_(update)
        optimizer.minimize(agent.imitation_loss(batch))
    _update_memories(run, buffer.columns)


@torch.no_grad()
def _update_memories(run: Member, columns: Arrays) -> None:
    """Give each row the memory that the agent would now have there."""
    if not (size := run.agent.memory_per_stream):
        return
    has_ended = columns["episode_end"]
    memory, next_memory = np.zeros((2, len(has_ended), size), np.float32)
    rows = np.flatnonzero(np.roll(has_ended, 1))  # the episodes go side by side
    while len(rows):
        inputs = {"obs": run.normalizer.observations(columns["obs"][rows]), "memory": memory[rows]}
        if run.task.has_masks:
            inputs["action_mask"] = columns["action_mask"][rows]
        outputs = choose(run.agent, to_tensors(inputs, run.plan.device))
        next_memory[rows] = outputs["next_memory"].numpy(force=True)
        rows = rows[~has_ended[rows]] + 1
        memory[rows] = next_memory[rows - 1]
    columns |= {"memory": memory, "next_memory": next_memory}
