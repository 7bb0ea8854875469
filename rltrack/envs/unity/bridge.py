"""Runs in the interpreter that has mlagents_envs, whose protobuf conflicts with MLflow's.

It imports nothing from rltrack, and only plain values cross: the two NumPy versions may differ.
"""

from __future__ import annotations

import importlib
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from mlagents_envs import rpc_communicator as rpc
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel


class Bridge:
    def __init__(self, target: str, seed: int, options: dict[str, Any]) -> None:
        rpc.RpcCommunicator.create_server = _serve_on_loopback  # for a user's factory too
        engine = EngineConfigurationChannel()
        engine.set_configuration_parameters(time_scale=options["time_scale"])
        arguments = {
            "base_port": _free_port(),
            "seed": seed,
            "no_graphics": options["no_graphics"],
            "timeout_wait": options["timeout"],
            "additional_args": options["args"],
            "side_channels": [engine],
        }
        file, _, factory = target.rpartition(":")
        if file.endswith(".py"):
            sys.path.insert(0, str(Path(file).parent))
            self._env = getattr(importlib.import_module(Path(file).stem), factory)(**arguments)
        else:
            self._env = UnityEnvironment(target, **arguments)

    def survey(self, n_steps: int) -> dict[str, dict[str, Any]]:
        """Each behavior's spaces, and the most agents that it has at once in the first steps."""
        present: dict[str, set[int]] = {}
        most: dict[str, int] = {}
        masked: set[str] = set()
        self._env.reset()
        for _ in range(n_steps):
            for name in self._env.behavior_specs:
                decisions, terminals = self._env.get_steps(name)
                present[name] = present.get(name, set()) - set(terminals) | set(decisions)
                most[name] = max(most.get(name, 0), len(present[name]))
                if decisions.action_mask:
                    masked.add(name)
            self._env.step()
        return {
            name: {
                "n_agents": most[name],
                "shapes": [tuple(map(int, sensor.shape)) for sensor in spec.observation_specs],
                "n_continuous": int(spec.action_spec.continuous_size),
                "branches": tuple(map(int, spec.action_spec.discrete_branches)),
                "has_masks": name in masked,
            }
            for name, spec in self._env.behavior_specs.items()
            if most.get(name)
        }

    def reset(self, behavior: str) -> tuple[list[Any], list[Any]]:
        self._env.reset()
        return self._reports(behavior)

    def step(self, behavior: str, actions: list[Any]) -> tuple[list[Any], list[Any]]:
        """`actions` are in the order of the latest decisions."""
        if actions:
            is_discrete = self._env.behavior_specs[behavior].action_spec.is_discrete()
            kind = "discrete" if is_discrete else "continuous"
            self._env.set_actions(behavior, ActionTuple(**{kind: np.array(actions)}))
        self._env.step()
        return self._reports(behavior)

    def close(self) -> None:
        self._env.close()

    def _reports(self, behavior: str) -> tuple[list[Any], list[Any]]:
        """Of the agents that have ended, and of those that ask for a decision."""
        if behavior not in self._env.behavior_specs:
            return [], []  # none of its agents has spoken yet
        decisions, terminals = self._env.get_steps(behavior)
        return (
            [(*_report(terminals[one]), bool(terminals[one].interrupted)) for one in terminals],
            [(*_report(decisions[one]), _legal(decisions[one])) for one in decisions],
        )


def _serve_on_loopback(communicator: Any) -> None:
    """ML-Agents would listen on all interfaces, with no authentication, and share its port."""
    communicator.check_port(communicator.port)
    server = grpc.server(ThreadPoolExecutor(max_workers=10), options=[("grpc.so_reuseport", 0)])
    communicator.unity_to_external = rpc.UnityToExternalServicerImplementation()
    rpc.add_UnityToExternalProtoServicer_to_server(communicator.unity_to_external, server)
    server.add_insecure_port(f"127.0.0.1:{communicator.port}")
    server.start()
    communicator.server, communicator.is_open = server, True


def _report(step: Any) -> tuple[int, list[bytes], float]:
    sensors = [np.asarray(sensor, np.float32).tobytes() for sensor in step.obs]
    return int(step.agent_id), sensors, float(step.reward + step.group_reward)


def _legal(decision: Any) -> list[list[bool]] | None:
    """ML-Agents marks the actions that are not."""
    masks = decision.action_mask
    return masks and [np.logical_not(branch).tolist() for branch in masks]


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
