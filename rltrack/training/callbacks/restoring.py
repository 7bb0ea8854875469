"""Where a run starts from: its own checkpoint, or another run's weights."""

import random
from typing import Any

import numpy as np
import torch

from rltrack.plugin.callback import Observer
from rltrack.store.home import Home
from rltrack.training.callbacks.checkpointing import setting_of
from rltrack.training.group import Group
from rltrack.training.member import Member
from rltrack.training.state import restore
from rltrack.training.warm_start import warm_start
from rltrack.training.writers import Writers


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
        if astray := [member for member in group.members if not member.envs.replayed_exactly]:
            for member in astray:
                member.cut_episodes()
            changes.append("the env did not replay its episode")
        if changes:
            _warn_inexact(group, changes)


def _warn_inexact(group: Group, changes: list[str]) -> None:
    group.writers.say(f"Warning: this resume is not exact: {'; '.join(changes)}.")
    group.writers.tags({"rltrack.inexact_resume": "; ".join(changes)})
