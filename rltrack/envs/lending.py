"""Keeping envs for another episode, where that gives the same episode as a new env would."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import Literal, TypeAlias

from rltrack.config.env_names import find_spec, is_unity
from rltrack.config.schema import EnvConfig
from rltrack.envs.factory import make_world
from rltrack.envs.world import World

Lend: TypeAlias = Callable[[EnvConfig], AbstractContextManager[World]]

_FORGETFUL = tuple(f"gymnasium.envs.{one}." for one in ("classic_control", "mujoco", "toy_text"))


class Lender:
    """Of one config's envs. `cleanup` closes those that it keeps."""

    def __init__(self, reuse: bool | Literal["auto"], cleanup: ExitStack) -> None:
        self._reuse, self._cleanup = reuse, cleanup
        self._idle: list[World] = []

    @contextmanager
    def lend(self, config: EnvConfig) -> Iterator[World]:
        if not self._keeps(config):
            with lend_new(config) as world:
                yield world
            return
        if not self._idle:
            self._idle.append(self._cleanup.enter_context(lend_new(config)))
        world = self._idle.pop()
        try:
            yield world
        finally:
            self._idle.append(world)

    def _keeps(self, config: EnvConfig) -> bool:
        if config.exclusive or is_unity(config.id):  # a build takes a seed only as it starts
            return False
        return _is_known_to_forget(config) if self._reuse == "auto" else self._reuse


def lend_new(config: EnvConfig) -> AbstractContextManager[World]:
    return closing(make_world(config))


def _is_known_to_forget(config: EnvConfig) -> bool:
    spec = find_spec(config.id)
    is_wrapped = config.wrappers or (spec and spec.additional_wrappers)
    return bool(spec and not is_wrapped and str(spec.entry_point).startswith(_FORGETFUL))
