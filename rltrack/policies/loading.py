"""`rltrack.load`: a trained policy as a function from observations to actions."""

import logging
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rltrack.analysis.lookup import top_of
from rltrack.config.env_names import short_name
from rltrack.config.python_objects import Objects
from rltrack.envs.spaces import Leaf
from rltrack.errors import InputError
from rltrack.policies.checkpoints import Which, find_checkpoint
from rltrack.policies.export import Standalone, check_export_path, export_policy
from rltrack.policies.policy import Policy
from rltrack.policies.stored_code import code_of, is_on_stored_code, working_folder_of
from rltrack.policies.trust import check_checkpoint, check_policy_file
from rltrack.storage.home import Home


class LoadedPolicy:
    """What `load` returns: a function from the env's own observations to its own actions.

    Attributes:
        observation_space: The Gymnasium space that it takes.
        action_space: The Gymnasium space that it returns.
        step: The training step at which it was saved.

    Example:
        policy, env = rltrack.load("first"), gymnasium.make("CartPole-v1")
        obs, _ = env.reset()
        policy.reset()
        env.step(policy(obs))
        policy.export("policy.pt2")
    """

    def __init__(self, policy: Policy) -> None:
        self.module = Standalone(policy)
        self.observation_space = self.module.observations.space
        self.action_space = self.module.actions.space
        self.step: int = policy.snapshot["step"]
        agent, env = policy.snapshot["agent"]["name"], policy.snapshot["env"]["id"]
        self._about = f"{short_name(agent)} on {short_name(env)}"
        self._has_warned = False
        self._memory: torch.Tensor | None = None

    def __call__(self, obs: Any, action_mask: Any = None) -> Any:
        """Return the action for one observation, or the actions for a batch.

        Args:
            obs: What the env returned, or a batch of those.
            action_mask: The legal actions, if it was trained with masks that are not part of the
                observation.
        """
        inputs = self.module.observations.leaves
        parts = [_take(obs, one) for one in inputs]
        is_single = parts[0].shape == inputs[0].shape
        rows = () if is_single else parts[0].shape[:1]
        for part, one in zip(parts, inputs, strict=True):
            if part.shape != (*rows, *one.shape):
                raise InputError(
                    f"{one.name} should have the shape {one.shape}, or be a batch of such, but has "
                    f"{part.shape}. Give the env the wrappers that it had in training."
                )
        if self.module.takes_mask:
            parts.append(self._mask(action_mask, rows))
        elif action_mask is not None and not self.module.agent.task.has_masks:
            raise InputError("This policy was trained without action masks, and cannot obey one.")
        with torch.no_grad():
            batches = (torch.from_numpy(part[None] if is_single else part) for part in parts)
            actions = self._act(*batches).numpy()
        if self.module.actions.branches:
            actions = actions.astype(self.action_space.dtype)
        return actions[0] if is_single else actions

    def reset(self, rows: Any = None) -> None:
        """Clear a recurrent policy's memory. Call it when an episode starts.

        Args:
            rows: The rows of the batch to clear. The default is all of them.
        """
        if rows is None:
            self._memory = None
        elif self._memory is not None:
            self._memory[torch.as_tensor(rows)] = 0

    def export(self, path: str | Path) -> None:
        """Write the policy to a file that runs without rltrack.

        Args:
            path: A .pt2 (torch.export) or .onnx file.
        """
        check_export_path(Path(path))
        export_policy(self.module, Path(path))

    def __repr__(self) -> str:
        return f"<Policy: {self._about}, at step {self.step:,}>"

    def _act(self, *batches: torch.Tensor) -> torch.Tensor:
        if not (size := self.module.agent.memory_per_stream):
            return self.module(*batches)
        if self._memory is None:
            self._memory = torch.zeros(len(batches[0]), size)
        elif len(self._memory) != len(batches[0]):
            raise InputError(
                f"This policy remembers {len(self._memory)} episodes, but was given "
                f"{len(batches[0])} observations. Call its reset() first."
            )
        actions, self._memory = self.module(*batches, self._memory)
        return actions

    def _mask(self, given: Any, rows: tuple[int, ...]) -> np.ndarray:
        shape = (*rows, self.module.actions.mask_size)
        if given is None:
            if not self._has_warned:
                self._has_warned = True
                logging.getLogger("rltrack").warning(
                    "Warning: this policy was trained with action masks, and without one may take "
                    "illegal actions. Call it as policy(obs, action_mask)."
                )
            return np.ones(shape, bool)
        is_by_branch = isinstance(given, tuple | list) and not rows
        mask = (np.hstack(given) if is_by_branch else np.asarray(given)).astype(bool)
        if mask.size != prod(shape):
            raise InputError(f"action_mask should have the shape {shape}, but has {mask.shape}.")
        return mask.reshape(shape)


def load(
    name: str | Path,
    checkpoint: Which | None = None,
    *,
    seed: int | None = None,
    stored_code: bool = False,
    trust: bool = False,
    objects: Objects | None = None,
    home: str | Path | None = None,
) -> LoadedPolicy:
    """Load a trained policy, and return it as a `LoadedPolicy`.

    Args:
        name: The name of a run or a study, an MLflow run id, or a .pt file. A name that is not in
            the home folder is looked up at `MLFLOW_TRACKING_URI`.
        checkpoint: "best" or "final". The default is "best", but "final" under constraints.
        seed: The seed whose policy to load. The default is the one that evaluated best.
        stored_code: Use the source files that were stored with the run, instead of today's.
        trust: Allow the code that a config from an archive, a server or a loose file names.
        objects: The Python objects that the run was given, if this process cannot find them.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.

    Example:
        policy = rltrack.load("first", "final")
    """
    place = Home(home)
    if Path(name).suffix == ".pt" and not place.has(str(name)):
        if not trust:
            check_policy_file(Path(name))
        return LoadedPolicy(Policy.load(Path(name), objects))
    found = find_checkpoint(str(name), place, checkpoint, seed)
    if not (trust or stored_code):
        check_checkpoint(found.run, found.path, with_env=False)
    with (
        code_of(found.run, place, stored=stored_code or is_on_stored_code(found.run)),
        working_folder_of(top_of(found.run).info.folder),
    ):
        return LoadedPolicy(Policy.load(found.path, objects, found.run.info.tags))


def _take(obs: Any, part: Leaf) -> np.ndarray:
    try:
        return np.array(part.pick(obs), part.dtype)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot read {part.name} from a {type(obs).__name__}. It should be in {part.space}; "
            "note that env.reset() gives a pair, the observation and an info."
        ) from error
