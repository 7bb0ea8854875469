"""Saving a group, so that it can be resumed."""

import math
import random
import time
from importlib.metadata import version

import numpy as np
import torch

from rltrack.compiling import compiler
from rltrack.engines.torch_internals import has_triton
from rltrack.plugin.callback import Observer
from rltrack.policies.policy import save_snapshot
from rltrack.training.checkpoints import Checkpoints
from rltrack.training.group import Group
from rltrack.training.member import Member
from rltrack.training.plan import Plan
from rltrack.training.state import capture

_USUAL_STEPS = 10_000
_FEWEST_SECONDS = 3  # for each member, or a fast run would spend a fifth of its time saving


class Checkpointing(Observer[Group]):
    """The last checkpoint comes before any `on_end`, so an extended run goes on as if unbroken."""

    def __init__(self, checkpoints: Checkpoints, plan: Plan) -> None:
        every = plan.config.checkpoint.every
        self.interval = _USUAL_STEPS if every is None else every
        self._pause = _FEWEST_SECONDS if every is None else 0
        self._saved_at = -math.inf
        self._checkpoints = checkpoints
        self._setting = setting_of(plan)  # now, before a file can be edited

    def on_start(self, run: Group) -> None:
        if not run.is_running and not self._checkpoints.exist():  # stopped before its first step
            self.on_interval(run)

    def on_interval(self, run: Group) -> None:
        has_paused = time.monotonic() - self._saved_at >= self._pause * len(run.members)
        if has_paused if run.is_running else run.job.keeps_state:
            self.save(run)

    def save(self, group: Group) -> None:
        group.engine.notice_changes()  # or a resume would compile what this run then does not
        state = {
            "members": [member.state_dict() for member in group.members],
            "step": group.step,
            "is_pruned": group.is_pruned,
            "engine": group.engine.name,
            "setting": self._setting,
            "globals": capture([random.getstate(), np.random.get_state()]),
            "torch_rng": torch.get_rng_state(),
        }
        self._checkpoints.save(state, group.step)
        self._saved_at = time.monotonic()
        for member in group.members:
            summarize(member)


def summarize(member: Member) -> None:
    """Bring the record's summary and best.pt up to date."""
    member.writer.summarize(
        steps=member.step,
        episodes=member.episode_log.count,
        updates=None if member.agent.is_baseline else member.n_updates,
        seconds=member.episode_log.seconds,
        solved=member.episode_log.solved,
        stop_reason=member.stop_reason,
        threshold=member.plan.threshold,
        evaluations=member.evaluations,
        best_evaluation=max((score for _, score in member.evaluations), default=None),
    )
    if member.best:
        save_snapshot(member.best, member.writer.folder / "checkpoints/best.pt")


def setting_of(plan: Plan) -> dict[str, str]:
    """What a resumed run must share with its checkpoint to go on bit for bit."""
    libraries = {name: version(name) for name in ("torch", "numpy", "gymnasium")}
    engine = plan.engine()
    if engine == "compiled" and plan.device.type == "cpu":
        engine = compiler.describe()
    elif engine == "compiled" and plan.device.type == "cuda" and not has_triton():
        engine = "captured, without Triton"
    files = {f"checksum of {name}": value for name, value in plan.sources.items()}
    return {"device": plan.device.type, "engine": engine, **libraries, **files}
