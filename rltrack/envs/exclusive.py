"""The one instance of an env under `env.exclusive`, which all its adapters share.

Training, evaluation and filming each keep an adapter of their own, and take turns between
episodes. The env is closed with the last of them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rltrack.config.env_names import short_name
from rltrack.config.schema import EnvConfig
from rltrack.errors import InputError


@dataclass
class _Instance:
    env: Any
    config: EnvConfig
    users: int = 0


_open: dict[str, _Instance] = {}


def acquire(config: EnvConfig, make: Callable[[], Any]) -> Any:
    if config.id not in _open:
        _open[config.id] = _Instance(make(), config)
    instance = _open[config.id]
    if (instance.config.kwargs, instance.config.wrappers) != (config.kwargs, config.wrappers):
        raise InputError(
            f"Under env.exclusive there is one {short_name(config.id)}, and it is in use with "
            "other kwargs or wrappers."
        )
    instance.users += 1
    return instance.env


def release(config: EnvConfig) -> None:
    _open[config.id].users -= 1
    if not _open[config.id].users:
        _open.pop(config.id).env.close()
