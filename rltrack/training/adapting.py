"""Fitting a member's saved state to a config with other options.

A state mixes what was learned with what the options set, such as an optimizer's rate. Building the
member anew under both configs tells them apart, so that no component has to declare which is which.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from rltrack.config.schema import RunConfig
from rltrack.engines.devices import process_set_up
from rltrack.training.job import Job
from rltrack.training.member import Member
from rltrack.training.plan import Plan
from rltrack.training.state import LEFT_OUT, capture

_BUILT_FROM_OPTIONS = ("agent", "buffer", "noise", "normalizer")
_ALWAYS_FIXED = {
    "seeds": "each seed has a state of its own",
    "agent.name": "the weights are another agent's",
    "buffer.name": "the experience lies in another kind of buffer",
    "noise.name": "the buffer holds the columns of the old noise",
}
_FIXED_BY_A_ROLLOUT = {"agent.n_steps": "the rollout that is being filled has the old length"}
_FIXED_BY_A_REPLAY = {
    "agent.gamma": "the replay buffer holds the old discounts",
    **dict.fromkeys(
        ("agent.train_freq", "agent.train_freq_unit"), "past updates are counted in the old unit"
    ),
    **dict.fromkeys(
        ("env.reward_scale", "env.clip_reward", "env.reward_bounds"),
        "the replay buffer holds rewards that were shaped the old way",
    ),
}


class MisfitError(Exception):
    """Says why the state cannot take a change."""


def check_key(key: str, plan: Plan) -> None:
    """Refuse what shapes the state only once training has begun."""
    fixed = _ALWAYS_FIXED | (_FIXED_BY_A_ROLLOUT if plan.buffer.on_policy else _FIXED_BY_A_REPLAY)
    if key in fixed:
        raise MisfitError(fixed[key])


def adapt(saved: dict[str, Any], old: Plan, new: Plan, seed: int) -> dict[str, Any]:
    if (old.spaces, replace(old.task, horizon=1)) != (new.spaces, replace(new.task, horizon=1)):
        raise MisfitError("the observations, the actions or the number of streams would differ")
    (before, old_callbacks), (after, new_callbacks) = _fresh(old, seed), _fresh(new, seed)
    state = saved | {name: _merge(saved[name], before[name], after[name]) for name in before}
    kept = dict(zip(old_callbacks, saved["callbacks"].get("items", ()), strict=False))
    callbacks = [
        _merge(kept[name], old_callbacks[name], fresh) if name in kept else LEFT_OUT
        for name, fresh in new_callbacks.items()
    ]
    state["callbacks"] = capture([]) | {"items": callbacks}
    if _differ(old.config, new.config, "stop", "callbacks", "env"):
        state["stop_reason"] = None
    if _scored_on(old.config) != _scored_on(new.config):  # old scores would always win, or lose
        state |= {"best": None, "evaluations": capture([])}
    return state


def _scored_on(config: RunConfig) -> tuple[Any, ...]:
    return config.env.id, config.eval_env.kwargs, config.env.wrappers


def _differ(a: RunConfig, b: RunConfig, *fields: str) -> bool:
    return any(getattr(a, field) != getattr(b, field) for field in fields)


def _fresh(plan: Plan, seed: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The captured parts of a member that has not begun, and its callbacks by name."""
    with _new_member(plan, seed) as member:
        seen: set[int] = set()
        parts = {name: capture(getattr(member, name), seen) for name in _BUILT_FROM_OPTIONS}
        named = zip(plan.config.callbacks, member.callbacks, strict=True)
        return parts, {one.name: capture(callback, seen) for one, callback in named}


@contextmanager
def _new_member(plan: Plan, seed: int) -> Iterator[Member]:
    config = plan.config
    with process_set_up(plan.device, config.threads), TemporaryDirectory() as scratch:
        job = Job(
            config=config, folder=Path(scratch), title="", kind="seed", total_steps=1, tags={}
        )
        member = Member(plan, seed, job.open_writers().top, config.steps)
        with closing(member.envs):
            yield member


def _merge(saved: Any, before: Any, after: Any) -> Any:
    """`saved`, with each value that the options set and training left alone taken from `after`."""
    if _equal(before, after):
        return saved
    if type(saved) is type(before) is type(after) and isinstance(before, dict | list):
        if isinstance(before, dict) and before.keys() == after.keys() <= saved.keys():
            return saved | {key: _merge(saved[key], before[key], after[key]) for key in before}
        if isinstance(before, list) and len(saved) == len(before) == len(after):
            return [_merge(*three) for three in zip(saved, before, after, strict=True)]
    if _layout(before) != _layout(after):
        raise MisfitError("what was saved would have another shape")
    if not _equal(saved, before):
        raise MisfitError("it only sets where training begins, and training has moved on")
    return after


def _layout(value: Any) -> list[Any]:
    """The shapes of the arrays in it."""
    if isinstance(value, dict | list):
        inner = value.values() if isinstance(value, dict) else value
        return [shape for one in inner for shape in _layout(one)]
    return [tuple(value.shape)] if isinstance(value, torch.Tensor | np.ndarray) else []


def _equal(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_equal(a[key], b[key]) for key in a)
    if isinstance(a, list):
        return len(a) == len(b) and all(map(_equal, a, b))
    if isinstance(a, torch.Tensor):
        a, b = a.cpu().numpy(), b.cpu().numpy()
    return np.array_equal(a, b, equal_nan=np.asarray(a).dtype.kind == "f")
