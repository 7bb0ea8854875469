"""Saving a group so that it can be resumed, and restoring it or another run's weights."""

import math
import random
import time
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

from rltrack.core.callback import Observer
from rltrack.core.tags import Tag
from rltrack.engines.torch_internals import has_triton
from rltrack.policies.policy import save_snapshot
from rltrack.storage.home import Home
from rltrack.system import compiler
from rltrack.tracking.writer import Writers
from rltrack.training.checkpoints import Checkpoints
from rltrack.training.group import Group
from rltrack.training.member import Member
from rltrack.training.plan import Plan
from rltrack.training.state import capture, restore
from rltrack.training.warm_start import warm_start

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
        own_seconds=member.episode_log.own_seconds,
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


class WarmStart(Observer[Member]):
    def __init__(self, writers: Writers) -> None:
        self._writers = writers

    def on_start(self, run: Member) -> None:
        config, home = run.plan.config, Home(run.writer.reader().info.home)
        kept = warm_start(run.plan, run.agent, run.normalizer, home, run.seed)
        if kept and run.seed == config.seeds[0]:
            self._writers.say(
                f"The given options set {', '.join(kept)}; the rest is from {config.init}."
            )


class RestoreMember(Observer[Member]):
    """It follows the user's callbacks, so that it also restores what their `on_start` has made."""

    def __init__(self, state: dict[str, Any]) -> None:
        self._state = state

    def on_start(self, run: Member) -> None:
        run.load_state_dict(self._state)
        self._state.clear()  # it holds a second copy of the buffer
        if run.stop_reason is not None:
            run.writer.say(f"Seed {run.seed} has stopped, at step {run.step}: {run.stop_reason}")


class RestoreGroup(Observer[Group]):
    """Restores what the members share, and says so if the run will not go on bit for bit."""

    def __init__(self, state: dict[str, Any] | None) -> None:
        self._state = state

    def on_start(self, run: Group) -> None:
        self._was_compiled = bool(self._state) and run.engine.name == "compiled"
        if run.writers.parent:
            run.writers.parent.resume_from((self._state or {}).get("step") or run.step)
        if self._state:
            self._restore(run, self._state)

    def on_interval(self, run: Group) -> None:
        if self._was_compiled and run.engine.has_failed:
            self._was_compiled = False
            _warn_inexact(run, ["the engine was compiled and is eager"])

    def _restore(self, group: Group, state: dict[str, Any]) -> None:
        python_state, numpy_state = restore(None, state["globals"])
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if state["torch_rng"] is not None:
            torch.set_rng_state(state["torch_rng"])
        if state["is_pruned"]:
            group.prune()
        group.writers.say(f"Resuming from step {group.step}.")

        changes = [
            f"the {name} was {state['setting'][name]} and is {value}"
            for name, value in setting_of(group.plan).items()
            if state["setting"].get(name, value) != value
        ]
        if group.job.avoids_graphs and state["engine"] == "compiled":
            changes.append("the engine was compiled and is eager")
        if inexact := [member for member in group.members if not member.envs.replayed_exactly]:
            for member in inexact:
                member.cut_episodes()
            changes.append("the env did not replay its episode")
        if changes:
            _warn_inexact(group, changes)


def _warn_inexact(group: Group, changes: list[str]) -> None:
    group.writers.say(f"Warning: this resume is not exact: {'; '.join(changes)}.")
    group.writers.tags({Tag.INEXACT_RESUME: "; ".join(changes)})
