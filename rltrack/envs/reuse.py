"""Keeping envs for another episode, where that gives the same episode as a new env would."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal

from rltrack.config.env_names import find_spec, is_unity
from rltrack.config.schema import EnvConfig
from rltrack.envs.adapters.base import EnvAdapter
from rltrack.envs.carryover import is_known_to_forget, opened

_REUSABLE = tuple(f"gymnasium.envs.{one}." for one in ("classic_control", "mujoco", "toy_text"))


class EnvCache:
    """Of one config's envs. `cleanup` closes those that it keeps. By default it keeps none."""

    def __init__(
        self,
        config: EnvConfig,
        reuse: bool | Literal["auto"] = False,
        cleanup: ExitStack | None = None,
    ) -> None:
        self.config, self._cleanup = config, cleanup or ExitStack()
        self.forgets: bool | None = reuse is True or is_known_to_forget(config) or None
        """Whether a reset leaves nothing of earlier episodes. None if that must be checked."""
        self._keeps = _is_reusable(config) if reuse == "auto" else reuse
        if config.exclusive or is_unity(config.id):  # a build takes a seed only as it starts
            self._keeps = False
        self._idle: list[EnvAdapter] = []

    @contextmanager
    def acquire(self) -> Iterator[EnvAdapter]:
        if not self._keeps:
            with opened(self.config) as adapter:
                yield adapter
            return
        if not self._idle:
            self._idle.append(self._cleanup.enter_context(opened(self.config)))
        adapter = self._idle.pop()
        try:
            yield adapter
        finally:
            self._idle.append(adapter)


def _is_reusable(config: EnvConfig) -> bool:
    spec = find_spec(config.id)
    is_wrapped = config.wrappers or (spec and spec.additional_wrappers)
    return bool(spec and not is_wrapped and str(spec.entry_point).startswith(_REUSABLE))
