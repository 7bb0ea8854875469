"""A policy: an agent's weights at one step, with all that is needed to act on them."""

import io
from collections.abc import Mapping
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from rltrack.config.python_objects import Objects, modules_named, recall
from rltrack.config.schema import Component, RunConfig
from rltrack.config.variables import Secrets, fill, read_secrets
from rltrack.core.agent import Agent
from rltrack.core.registry import registry, using_plugin_names
from rltrack.core.task import Arrays, Task
from rltrack.engines.compiled import CompiledEngine
from rltrack.engines.devices import move
from rltrack.engines.engine import to_tensors
from rltrack.engines.learner import Learner, choose
from rltrack.envs.actions import Actions, masks_for_task
from rltrack.envs.normalization import Normalizer, as_counted, standardize
from rltrack.envs.spaces import space_from_data
from rltrack.errors import InputError
from rltrack.storage.files import FORMAT, check_format, write_atomically


class Policy:
    """Acts on encoded observations, with frozen normalization. It shares nothing with training.

    `snapshot` holds only tensors and plain values. It is what best.pt and final.pt contain, so
    it has references in place of secrets, and `component` is its agent with the real values.
    """

    def __init__(
        self,
        snapshot: dict[str, Any],
        device: torch.device | None = None,
        component: Component | None = None,
    ) -> None:
        self._device = device or torch.device("cpu")
        with using_plugin_names(snapshot.get("plugins")), torch.random.fork_rng(devices=[]):
            agent_class, options = (component or _agent_of(snapshot, {})).load("agent")
            torch.default_generator.manual_seed(0)
            self.agent: Agent = agent_class(options, _task_of(snapshot))
        move(self.agent, self._device).eval()
        self._first_draws = self.agent.random.generator.bit_generator.state
        self.switch_to(snapshot)

    def switch_to(self, snapshot: dict[str, Any]) -> None:
        """Become another snapshot of the same agent."""
        self.snapshot = snapshot
        self.agent.load_state_dict(snapshot["weights"])
        self.agent.random.generator.bit_generator.state = self._first_draws
        moments = snapshot["moments"].get("obs")
        self._moments = moments and (moments["mean"].numpy(), moments["std"].numpy())

    @classmethod
    def load(
        cls, path: Path, objects: Objects | None = None, tags: Mapping[str, str] | None = None
    ) -> Self:
        """`tags` are those of its run, which say where a missing object came from."""
        snapshot = read_snapshot(path)
        needs = {"agent": snapshot["agent"]}
        if any(modules_named(needs)):
            needs["import_paths"] = snapshot["env"].get("import_paths", [])
        recall(needs, objects, tags or {})
        return cls(snapshot, component=_agent_of(snapshot, read_secrets(path)))

    @cached_property
    def actions(self) -> Actions:
        return Actions(self.agent.task.action_space)

    def __call__(
        self, obs: np.ndarray, mask: np.ndarray | None = None, memory: np.ndarray | None = None
    ) -> np.ndarray:
        """`mask` is as the env gives it, and ignored if training had none. `memory` is updated."""
        if self._moments:
            count = self.snapshot["moments"]["obs"]["count"]
            obs = standardize(as_counted(obs, count), *self._moments, self.agent.task.image_parts)
        elif obs.dtype == np.float64:  # from an env whose config still says `normalize_obs: auto`
            obs = obs.astype(np.float32)
        inputs = {"obs": obs}
        if mask is not None and self.agent.task.has_masks:
            inputs["action_mask"] = masks_for_task(mask, self.actions, self.agent.task)
        outputs = self._act(inputs if memory is None else inputs | {"memory": memory})
        if memory is not None:
            memory[:] = outputs["next_memory"]
        action = outputs["action"]
        return action if self.agent.task.discrete else action.clip(-1, 1)

    def _act(self, inputs: Arrays) -> Arrays:
        with torch.no_grad():
            outputs = choose(self.agent, to_tensors(inputs, self._device))
        return {name: tensor.numpy(force=True) for name, tensor in outputs.items()}


def take_snapshot(
    config: RunConfig, agent: Agent, normalizer: Normalizer, step: int
) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "step": step,
        **config_in_snapshot(config),
        "plugins": dict(registry().plugin_names()),
        "task": {name: value for name, value in vars(agent.task).items() if "_space" not in name},
        "weights": {name: _copy(value) for name, value in agent.state_dict().items()},
        "moments": {
            name: {
                "count": moments.count,
                "mean": torch.tensor(moments.mean),
                "variance": torch.tensor(moments.variance),
                "std": torch.tensor(moments.std),
            }
            for name, moments in normalizer.moments().items()
        },
    }


def config_in_snapshot(config: RunConfig) -> dict[str, Any]:
    data = config.as_params()
    return {"agent": data["agent"], "env": data["env"]}


def read_snapshot(path: Path) -> dict[str, Any]:
    try:
        snapshot = torch.load(path, weights_only=True)
        version, _ = snapshot["format"], snapshot["weights"]
    except Exception as error:  # unpickling junk can raise anything
        raise InputError(f"The checkpoint {path} is missing, damaged or not ours.") from error
    check_format(version, path)
    return snapshot


def save_snapshot(snapshot: dict[str, Any], path: Path) -> None:
    content = io.BytesIO()
    torch.save(snapshot, content)
    write_atomically(path, content.getbuffer())


def _task_of(snapshot: dict[str, Any]) -> Task:
    stored = snapshot["spaces"]
    observations, actions = (space_from_data(stored[name]) for name in ("observation", "action"))
    return Task(**snapshot["task"], observation_space=observations, action_space=actions)


def _agent_of(snapshot: dict[str, Any], secrets: Secrets) -> Component:
    return Component(**fill(snapshot["agent"], ("agent",), secrets))


def _copy(value: Any) -> Any:
    # What a module gives through `get_extra_state` need not be a tensor.
    return value.detach().to("cpu", copy=True) if torch.is_tensor(value) else deepcopy(value)


class CompiledPolicy(Policy):
    """One program serves every snapshot that it is given, and every batch up to the first's size.

    If `act` does not compile it runs eagerly, with no warning, since it is a small part of a run.
    """

    def __init__(self, snapshot: dict[str, Any], component: Component) -> None:
        super().__init__(snapshot, component=component)
        learner = Learner(self.agent, torch.device("cpu"))
        self.engine = CompiledEngine([learner], notify=lambda _: None, is_exposed=False)
        self._padded: Arrays = {}

    def _act(self, inputs: Arrays) -> Arrays:
        self._padded = self._padded or {name: one.copy() for name, one in inputs.items()}
        count = len(inputs["obs"])
        # An env may give its first mask late.
        if inputs.keys() != self._padded.keys() or count > len(self._padded["obs"]):
            return super()._act(inputs)
        for name, rows in inputs.items():
            self._padded[name][:count] = rows
        [outputs] = self.engine.call("act", [self._padded])
        return {name: rows[:count].copy() for name, rows in outputs.items()}
