"""Starting a Unity build, and reading its sensors and actuators as Gymnasium spaces."""

import shutil
from collections.abc import Sequence
from functools import cache, reduce
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from pydantic import ValidationError

from rltrack.config.env_names import short_name
from rltrack.config.python_objects import as_objects
from rltrack.config.schema import EnvConfig
from rltrack.core.options import Options, option
from rltrack.core.references import UNITY
from rltrack.envs.spaces import is_image
from rltrack.errors import InputError, RunFailedError, suggest
from rltrack.system.child import Child


class Behavior:
    """Cameras give bytes. Discrete branches become one choice among their combinations."""

    def __init__(
        self,
        name: str,
        n_agents: int,
        shapes: Sequence[tuple[int, ...]],
        n_continuous: int,
        branches: tuple[int, ...],
        has_masks: bool = False,
    ) -> None:
        if n_continuous and branches:
            raise InputError(
                f"The behavior {name} has both continuous and discrete actions. Only one kind at "
                "a time is supported."
            )
        self.name = name
        self.n_agents = n_agents
        self.has_masks = has_masks
        self._branches = branches
        self._sensors = [_sensor_space(shape) for shape in shapes]
        self.observation_space: spaces.Space[Any] = (
            self._sensors[0] if len(shapes) == 1 else spaces.Tuple(self._sensors)
        )
        self.action_space: spaces.Space[Any] = (
            spaces.Discrete(prod(branches)) if branches else spaces.Box(-1, 1, (n_continuous,))
        )

    def observation(self, readings: Sequence[bytes]) -> Any:
        parts = [_read(*pair) for pair in zip(self._sensors, readings, strict=True)]
        return parts[0] if len(parts) == 1 else tuple(parts)

    def picture(self, readings: Sequence[bytes]) -> np.ndarray | None:
        """What the first camera sees, if there is one."""
        pairs = zip(self._sensors, readings, strict=True)
        return next((_read(*pair) for pair in pairs if is_image(pair[0])), None)

    def mask(self, by_branch: Sequence[Sequence[bool]] | None) -> np.ndarray | None:
        """Which combinations are legal."""
        return reduce(np.multiply.outer, by_branch, np.ones(())).ravel() if by_branch else None

    def command(self, action: np.ndarray) -> list[Any]:
        if self._branches:
            return [int(choice) for choice in np.unravel_index(int(action), self._branches)]
        return action.tolist()


def _sensor_space(shape: tuple[int, ...]) -> spaces.Box:
    camera = spaces.Box(0, 255, shape, np.uint8)
    return camera if len(shape) == 3 and is_image(camera) else spaces.Box(-np.inf, np.inf, shape)


def _read(sensor: spaces.Box, reading: bytes) -> np.ndarray:
    values = np.frombuffer(reading, np.float32).reshape(sensor.shape)
    return (
        (values.clip(0, 1) * 255).round().astype(np.uint8) if sensor.dtype == np.uint8 else values
    )


_STEPS_SURVEYED = 100
_HOW_TO_INSTALL = (
    "Make one with `python -m venv unity && unity/bin/pip install mlagents-envs 'protobuf<3.21' "
    "setuptools`, and add --set env.python=unity/bin/python."
)


class UnityOptions(Options):
    """What `env.kwargs` may hold."""

    time_scale: float = option(20, "How much faster than real time the build runs", gt=0, le=100)
    no_graphics: bool = option(False, "Open no window and draw nothing, not even for cameras")
    behavior: str | None = option(None, "The one to train, if the build has several")
    n_agents: int | None = option(None, "Agents to learn from; null counts them", gt=0)
    timeout: int = option(60, "Seconds to wait for the build to answer", gt=0)
    args: tuple[str, ...] = option((), "More arguments for the build's command line")


class Build:
    """A running Unity build. Raises InputError if the config cannot be used with it."""

    def __init__(self, config: EnvConfig) -> None:
        self.title = f"The Unity build {short_name(config.id)}"
        self._target = config.id.removeprefix(UNITY)
        self._options = _options(as_objects(config.kwargs))
        if config.wrappers:
            raise InputError("env.wrappers cannot be put around a Unity build.")
        if config.exclusive:
            raise InputError("A Unity build is launched for each use. Leave out env.exclusive.")
        self._version = _find(self._target).stat().st_mtime
        if not (config.python and shutil.which(config.python)):
            problem = f"{config.python} is not a program" if config.python else "it is not set"
            raise InputError(
                f"env.python must be an interpreter that has mlagents-envs, but {problem}. "
                f"{_HOW_TO_INSTALL}"
            )
        self._python = config.python

    def launch(self, seed: int) -> Child:
        return _launch(self.title, self._python, self._target, self._options, seed)

    def behavior(self) -> Behavior:
        """The one to train."""
        try:
            found = _survey(self.title, self._python, self._target, self._options, self._version)
        except RunFailedError as error:
            if str(error).endswith(("No module named 'mlagents_envs'", "No module named 'numpy'")):
                raise InputError(
                    f"env.python must be an interpreter that has mlagents-envs, but {self._python} "
                    f"has not. {_HOW_TO_INSTALL}"
                ) from error
            raise InputError(str(error)) from error
        if not found:
            raise InputError(f"{self.title} has no agent that asks for decisions.")
        wanted = self._options.behavior
        names = [name for name in found if wanted in (None, name, name.partition("?")[0])]
        if len(names) != 1:
            raise InputError(
                f"Set env.kwargs.behavior to the one behavior to train: {', '.join(found)}."
            )
        own = {"n_agents": self._options.n_agents} if self._options.n_agents else {}
        return Behavior(names[0], **(found[names[0]] | own))


def _find(target: str) -> Path:
    path = target.rpartition(":")[0] if ".py:" in target else target
    for suffix in ("", ".x86_64", ".x86", ".app", ".exe"):
        if Path(path + suffix).exists():
            return Path(path + suffix)
    raise InputError(f"There is no Unity build at {path}.")


def _options(kwargs: dict[str, Any]) -> UnityOptions:
    for key in kwargs.keys() - UnityOptions.model_fields.keys():
        raise InputError(
            f"Unity has no env.kwargs.{key}. {suggest(key, UnityOptions.model_fields)}"
        )
    try:
        return UnityOptions(**kwargs)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"env.kwargs.{problem['loc'][0]}: {problem['msg']}.") from None


def _launch(title: str, python: str, target: str, options: UnityOptions, seed: int) -> Child:
    here, plain_options = [str(Path(__file__).parent)], options.model_dump(mode="json")
    bridge = Child(title, python, here, "bridge:Bridge", target, seed, plain_options)
    bridge.seconds_to_close += options.timeout  # the bridge must live to kill a build that hangs
    bridge.receive()
    return bridge


@cache  # a launch takes seconds, and every evaluation makes new adapters
def _survey(title: str, python: str, target: str, options: UnityOptions, version: float) -> Any:
    bridge = _launch(title, python, target, options, seed=0)
    try:
        return bridge.call("survey", _STEPS_SURVEYED)
    finally:
        bridge.close()
