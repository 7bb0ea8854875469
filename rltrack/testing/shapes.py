"""Checks that an agent, a buffer or a noise gives the loop what the loop expects."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrack.core.agent import Batch, Update
from rltrack.core.buffer import Rows
from rltrack.core.task import ActionKind, Arrays, Task
from rltrack.testing.subject import Subject, require, train
from rltrack.training.plan import Plan


def check_agent_shapes(subject: Subject, actions: ActionKind) -> None:
    plan = Plan(subject.brief_config(actions))
    agent, task = plan.new_agent(0), plan.task
    for rows in (1, 7):
        with torch.no_grad():
            action = agent.act(torch.rand(rows, *task.obs_shape))
        _require_columns("act", {"action": action}, rows, Tensor)
        _require_actions("act", action.numpy(force=True), task)

    with subject.run(plan.config) as run:
        agent = run.members[0].agent

        def explored(choice: Any, obs: Tensor) -> None:
            _require_columns("explore", choice, len(obs), Tensor)
            require("action" in choice, "explore gave no `action`.")
            _require_actions("explore", choice["action"].numpy(force=True), task)

        def prepared(columns: Any, rollout: Batch) -> None:
            _require_columns("prepare", columns, len(rollout.obs), Tensor)

        _watch(agent, "explore", explored)
        _watch(agent, "prepare", prepared)
        _watch(agent, "update", _require_update)
        _watch(agent, "delayed_update", _require_update)
        train(run)


def check_buffer_shapes(subject: Subject, actions: ActionKind) -> None:
    with subject.run(subject.brief_config(actions)) as run:
        member, task = run.members[0], run.group.plan.task
        last_obs: set[bytes] = set()
        layouts = set()

        def added(_: None, transitions: Arrays) -> None:
            last_obs.update(row.tobytes() for row in transitions["obs"][transitions["terminated"]])

        def sampled(batch: Any) -> None:
            _require_batch(batch, task)
            layouts.add(frozenset((name, column.shape) for name, column in batch.items()))
            require(len(layouts) == 1, "sample gave batches of two shapes. They must never change.")
            require(batch["obs"].any(axis=1).all(), "sample gave rows that were never stored.")
            has_ended = [row.tobytes() in last_obs for row in batch["obs"]]
            require(
                not batch["discount"][has_ended].any(),
                "sample gave a `discount` above zero for a transition that terminated.",
            )

        _watch(member.buffer, "add", added)
        _watch(member.buffer, "sample", sampled)
        train(run)
        require(member.n_updates, f"take_due_updates asked for none in {member.step} steps.")


def check_noise_shapes(subject: Subject, actions: ActionKind) -> None:
    with subject.run(subject.brief_config(actions)) as run:
        noise, task = run.members[0].noise, run.group.plan.task
        rng = np.random.default_rng(0)
        for step in range(run.group.plan.config.steps):
            chosen = task.random_actions(rng)
            given = chosen.copy()
            result = noise.apply(given, step)
            _require_columns("apply", result, task.n_streams, np.ndarray)
            declared = {"action", *noise.extras}
            require(
                set(result) == declared,
                f"apply gave {sorted(result)}, but by its `extras` should give {sorted(declared)}.",
            )
            _require_actions("apply", result["action"], task)
            require(
                np.array_equal(given, chosen),
                "apply wrote into the agent's array of actions. Change a copy.",
            )
            require(
                noise.changes_actions or np.array_equal(result["action"], chosen),
                "apply changed an action, although `changes_actions` is False.",
            )
            _require_metrics("metrics", noise.metrics(step))
        train(run)


def _watch(component: object, method: str, inspect: Callable[..., None]) -> None:
    """Show `inspect` the result and the arguments of each call, before the loop trips on them."""
    original = getattr(component, method)

    def watched(*arguments: Any) -> Any:
        result = original(*arguments)
        inspect(result, *arguments)
        return result

    setattr(component, method, watched)


def _require_columns(method: str, columns: Any, rows: int, kind: type) -> None:
    require(isinstance(columns, dict), f"{method} gave {_kind_of(columns)}, not a dict of columns.")
    for name, column in columns.items():
        require(
            isinstance(column, kind),
            f"{method} gave {_kind_of(column)} for `{name}`, not a {kind.__name__}.",
        )
        require(
            column.shape[:1] == (rows,),
            f"{method} gave `{name}` the shape {tuple(column.shape)}; it needs {rows} rows.",
        )


def _require_actions(method: str, action: np.ndarray, task: Task) -> None:
    shape = (len(action),) if task.discrete else (len(action), task.action_size)
    require(action.shape == shape, f"{method} gave actions of shape {action.shape}, not {shape}.")
    if task.discrete:
        require(action.dtype == np.int64, f"{method} gave {action.dtype} actions, not int64.")
        require(
            ((action >= 0) & (action < task.action_size)).all(),
            f"{method} gave actions outside 0 to {task.action_size - 1}: {action.tolist()}.",
        )
    else:
        require(action.dtype.kind == "f", f"{method} gave {action.dtype} actions, not floats.")
        require(np.isfinite(action).all(), f"{method} gave actions that are not finite.")


def _require_update(update: Any, batch: Batch) -> None:
    require(isinstance(update, Update), f"update gave {_kind_of(update)}, not an rltrack.Update.")
    _require_metrics("update", update.metrics)
    if update.priority is not None:
        rows = len(batch.obs)
        _require_columns("update", {"priority": update.priority}, rows, Tensor)
        shape = tuple(update.priority.shape)
        require(shape == (rows,), f"update gave priorities of shape {shape}, not {(rows,)}.")
        require(not (update.priority < 0).any(), "update gave negative priorities. Use abs().")


def _require_metrics(method: str, metrics: Any) -> None:
    require(isinstance(metrics, Mapping), f"{method} gave {_kind_of(metrics)} as its metrics.")
    for name, value in metrics.items():
        is_one = isinstance(value, Real) or (isinstance(value, Tensor) and value.numel() == 1)
        require(is_one, f"{method} gave a metric `{name}` that is not one number.")


def _require_batch(batch: Any, task: Task) -> None:
    require(
        isinstance(batch, dict | Rows), f"sample gave {_kind_of(batch)}, not a dict of columns."
    )
    for name in Batch.__annotations__:
        require(name in batch, f"sample gave no `{name}`.")
    rows = len(batch["obs"])
    _require_columns("sample", dict(batch), rows, np.ndarray)
    _require_actions("sample", batch["action"], task)
    numbers = dict.fromkeys(("reward", "discount", "weight"), (rows,))
    observations = dict.fromkeys(("obs", "next_obs"), (rows, *task.obs_shape))
    for name, shape in (numbers | observations).items():
        column = batch[name]
        require(
            (column.dtype, column.shape) == (np.float32, shape),
            f"sample gave `{name}` as {column.dtype} {column.shape}, not as float32 {shape}.",
        )


def _kind_of(value: object) -> str:
    return "None" if value is None else f"a {type(value).__name__}"
