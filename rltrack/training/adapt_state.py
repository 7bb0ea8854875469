"""Fitting a member's saved state to a config with other options.

A state mixes what was learned with what the options set, such as an optimizer's rate. Building the
member anew under both configs tells them apart, so that no component has to declare which is which.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from rltrack.config.schema import RunConfig
from rltrack.core.callback import Callback
from rltrack.engines.devices import process_set_up
from rltrack.envs.normalization import Normalizer
from rltrack.seeding import Purpose, generator
from rltrack.training.demo_buffers import new_buffer
from rltrack.training.plan import Plan
from rltrack.training.state import LEFT_OUT, capture, restore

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
    if key in ("demos", "demos.source", "demos.episodes", "demos.clone_updates"):
        raise MisfitError("demonstrations are taken before the first step")
    if key in fixed:
        raise MisfitError(fixed[key])


def stretch(saved: dict[str, Any], plan: Plan, seed: int) -> dict[str, Any]:
    """With all that its parts had worked out from an earlier horizon, as for the plan's."""
    horizon = next(_horizons_in(saved["agent"]), None)
    if horizon is None or horizon == np.float32(plan.task.horizon):
        return saved
    return _carried_over(saved, _with_horizon(plan, round(horizon)), plan, seed, strict=False)


def adapt(saved: dict[str, Any], old: Plan, new: Plan, seed: int) -> dict[str, Any]:
    old = _with_horizon(old, new.task.horizon)
    if (old.spaces, old.task) != (new.spaces, new.task):
        raise MisfitError("the observations, the actions or the number of streams would differ")
    with process_set_up(new.device, new.config.threads):
        state = _carried_over(stretch(saved, old, seed), old, new, seed, strict=True)
    if _differ(old.config, new.config, "stop", "callbacks", "env"):
        state["stop_reason"] = None
    if _trained_on(old.config) != _trained_on(new.config):  # its cursor may fit no other data
        envs = restore(None, state["envs"]["state"]) | {"carried": None}
        state["envs"] = state["envs"] | {"state": capture(envs)}
    if _scored_on(old.config) != _scored_on(new.config):  # old scores would always win, or lose
        state |= {"best": None, "evaluations": capture([])}
    return state


def _carried_over(
    saved: dict[str, Any], old: Plan, new: Plan, seed: int, *, strict: bool
) -> dict[str, Any]:
    (before, old_callbacks), (after, new_callbacks) = _fresh(old, seed), _fresh(new, seed)
    parts = {name: _merge(saved[name], before[name], after[name], strict) for name in before}
    kept = dict(zip(old_callbacks, saved["callbacks"].get("items", ()), strict=False))
    callbacks = [
        _merge(kept[name], old_callbacks[name], fresh, strict) if name in kept else LEFT_OUT
        for name, fresh in new_callbacks.items()
    ]
    return saved | parts | {"callbacks": capture([]) | {"items": callbacks}}


def _with_horizon(plan: Plan, horizon: int) -> Plan:
    plan = copy(plan)
    plan.task = replace(plan.task, horizon=horizon)
    return plan


def _horizons_in(saved: Any) -> Iterator[float]:
    """An agent's clock is saved under whichever of its attributes leads there first."""
    if isinstance(saved, dict) and saved.get("class") == "Clock":
        yield from (float(value) for name, value in saved["fields"].items() if name == "horizon")
    elif isinstance(saved, dict | list):
        for inner in saved.values() if isinstance(saved, dict) else saved:
            yield from _horizons_in(inner)


def _scored_on(config: RunConfig) -> tuple[Any, ...]:
    return config.env.id, config.eval_env.kwargs, config.env.wrappers


def _trained_on(config: RunConfig) -> tuple[Any, ...]:
    return config.env.id, config.env.kwargs, config.env.wrappers


def _differ(a: RunConfig, b: RunConfig, *fields: str) -> bool:
    return any(getattr(a, field) != getattr(b, field) for field in fields)


def _fresh(plan: Plan, seed: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The captured parts of a member that has not begun, and its callbacks by name."""
    task, options, rng = plan.task, plan.agent_options, partial(generator, seed)
    callbacks = zip(plan.config.callbacks, plan.new_callbacks(seed), strict=True)
    normalizer = Normalizer(plan.config.env, task, options.gamma)
    parts = {
        "agent": plan.new_agent(int(rng(Purpose.AGENT).integers(2**63))),
        "buffer": new_buffer(plan, seed, normalizer),
        "noise": plan.noise(plan.noise_options, task, rng(Purpose.NOISE)),
        "normalizer": normalizer,
    }
    seen: set[int] = set()
    return (
        {name: capture(part, seen) for name, part in parts.items()},
        {one.name: _before_its_start(callback, seen) for one, callback in callbacks},
    )


def _before_its_start(callback: Callback, seen: set[int]) -> Any:
    try:
        return capture(callback, seen)
    except (AttributeError, KeyError):  # it saves what only its `on_start` makes
        return LEFT_OUT


def _merge(saved: Any, before: Any, after: Any, strict: bool) -> Any:
    """`saved`, with each value that the options set and training left alone taken from `after`.

    A value that cannot be taken is refused if `strict`, and otherwise stays as it was saved.
    """
    if _equal(before, after):
        return saved
    if type(saved) is type(before) is type(after) and isinstance(before, dict | list):
        if isinstance(before, dict) and before.keys() == after.keys() <= saved.keys():
            return saved | {k: _merge(saved[k], before[k], after[k], strict) for k in before}
        if isinstance(before, list) and len(saved) == len(before) == len(after):
            return [_merge(*three, strict) for three in zip(saved, before, after, strict=True)]
    if _layout(before) != _layout(after):
        problem = "what was saved would have another shape"
    elif not _equal(saved, before):
        problem = "it only sets where training begins, and training has moved on"
    else:
        return after
    if strict:
        raise MisfitError(problem)
    return saved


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
