"""Action masks: finding them in what an env gives, and keeping actions within them."""

from typing import Any

import numpy as np

from rltrack.core.task import Task
from rltrack.envs.actions import Actions
from rltrack.envs.errors import BadOutputError
from rltrack.envs.spaces import Observations
from rltrack.errors import InputError, suggest

KEY = "action_mask"
METHOD = "action_masks"


class MaskReader:
    """Follows `env.action_mask`. The observation comes first, then a method, then `info`."""

    def __init__(self, setting: bool | str, observations: Observations, actions: Actions) -> None:
        self._actions = actions
        self.is_on = setting is not False and actions.kind == "discrete"
        if setting not in (False, "auto") and not self.is_on:
            raise InputError("Only discrete actions can be masked. Leave out env.action_mask.")
        is_named = setting not in (False, True, "auto")
        name = str(setting) if is_named else KEY
        self._leaves = observations.leaves_of(name) if self.is_on else []
        if is_named and not self._leaves:
            known = suggest(name, dict(observations.part_shapes))
            raise InputError(f"env.action_mask: the observation has no part {name!r}. {known}")
        self.part = name if self._leaves else None
        self.has_found = setting is True or bool(self._leaves)
        """Whether the env is known to have masks."""

    def from_observation(self, obs: Any) -> list[Any]:
        return [leaf.pick(obs) for leaf in self._leaves]

    def read(self, given: Any, *, may_be_empty: bool = False) -> np.ndarray | bool:
        """One flat mask, from an array or one for each branch. True if every action is legal."""
        if given is None:
            return True
        self.has_found, actions = True, self._actions
        try:
            pieces = given if isinstance(given, list | tuple) else [given]
            mask = np.concatenate([np.asarray(one, float).ravel() for one in pieces])
        except (TypeError, ValueError):
            mask = np.zeros(0)
        if mask.size != actions.mask_size or not (mask * mask == mask).all():
            raise BadOutputError(
                f"its action mask should be {actions.mask_size} booleans, one for each choice in "
                f"{actions.space}, not {given!r:.80}. If it is no mask, set env.action_mask=false."
            )
        for branch, own in enumerate(actions.by_branch(mask) if actions.branches else [mask]):
            if not own.any():
                if may_be_empty:
                    return True
                where = f" in branch {branch}" if actions.branches else ""
                raise BadOutputError(
                    f"its action mask allows no action{where}, though the episode goes on."
                )
        return mask


def as_seen(masks: Any, actions: Actions, task: Task, xp: Any = np) -> Any:
    """An env's masks in the task's terms, which may be the combinations of its branches."""
    return masks if task.action_branches else actions.combine(masks, xp)


def make_legal(
    actions: np.ndarray, masks: np.ndarray, task: Task, rng: np.random.Generator
) -> np.ndarray:
    """Redraw each illegal choice among the legal ones. A uniform draw so stays uniform."""
    choices, start = actions.reshape(len(actions), -1).copy(), 0
    for branch, size in enumerate(task.action_branches or (task.action_size,)):
        for stream, choice in enumerate(choices[:, branch].tolist()):
            if not masks[stream, start + choice]:
                legal = np.flatnonzero(masks[stream, start : start + size])
                choices[stream, branch] = legal[rng.integers(len(legal))]
        start += size
    return choices.reshape(actions.shape)
