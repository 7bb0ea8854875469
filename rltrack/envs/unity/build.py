"""Starting a Unity build, and finding out what is in it."""

import shutil
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rltrack.config.env_names import short_name
from rltrack.config.python_objects import as_objects
from rltrack.config.schema import EnvConfig
from rltrack.envs.unity.behavior import Behavior
from rltrack.errors import InputError, RunFailedError, suggest
from rltrack.plugin.options import Options, option
from rltrack.plugin.references import UNITY
from rltrack.processes.child import Child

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
    """Raises InputError if the config cannot drive one."""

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


@cache  # a launch takes seconds, and every evaluation makes new worlds
def _survey(title: str, python: str, target: str, options: UnityOptions, version: float) -> Any:
    bridge = _launch(title, python, target, options, seed=0)
    try:
        return bridge.call("survey", _STEPS_SURVEYED)
    finally:
        bridge.close()
