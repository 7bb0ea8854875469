"""An env that is stepped in a process of its own."""

import pickle
import random
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from rltrack.config.env_names import short_name
from rltrack.config.schema import EnvConfig
from rltrack.config.user_code import UserCode, pack
from rltrack.core.episode import Episode
from rltrack.core.task import Arrays
from rltrack.envs.env_state import Changes, EnvState
from rltrack.envs.factory import make_adapter
from rltrack.errors import InputError
from rltrack.system import interrupts
from rltrack.system.child import Child


class SubprocessAdapter:
    """A proxy for the adapter in a subprocess, with the methods that `Envs` uses.

    So that copies work side by side, the constructor, `reset` and `start_step` only send a
    request. The columns are filled by `wait`.
    """

    def __init__(self, config: EnvConfig) -> None:
        self.columns: Arrays = {}
        self.is_over = True
        self.info: Mapping[str, Any] = {}
        self.metrics: Mapping[str, float] = {}
        self.ended: list[Episode] | None = None
        title, arguments = f"A copy of {short_name(config.id)}", (config, pack(config))
        self._child = Child(title, sys.executable, sys.path, f"{__name__}:ChildSide", *arguments)
        self._child.send("look")
        self._answers_owed = 2
        self._is_stepping = False

    def wait(self) -> None:
        for _ in range(self._answers_owed):
            self._answers_owed -= 1
            if answer := self._child.receive():
                self._streams, columns, self.is_over, (self.info, self.metrics), self.ended = answer
                for name, column in columns.items():
                    self.columns.setdefault(name, column)[...] = column

    def reset(self, seed: int) -> None:
        self._request("reset", seed)
        self.is_over = False

    def save_and_reset(self, seed: int) -> Changes | None:
        self.wait()
        changes: Changes | None = self._child.call("save_and_reset", seed)
        self._request("look", ())
        self.is_over = False
        return changes

    def save(self) -> Changes:
        self.wait()
        changes: Changes = self._child.call("save")
        return changes

    def restore(self, changes: Changes) -> None:
        self._request("restore", changes)

    def start_step(self, actions: np.ndarray) -> None:
        self._request("step", actions)
        self._is_stepping = True

    def step(self, actions: np.ndarray) -> Sequence[int]:
        if not self._is_stepping:
            self.start_step(actions)
        self._is_stepping = False
        self.wait()
        return self._streams

    def call(self, calls: bytes) -> Any:
        self.wait()
        result, refusal = self._child.call("call", calls)
        if refusal:
            raise InputError(refusal)
        return result

    def close(self) -> None:
        self._child.close()

    def _request(self, method: str, argument: Any) -> None:
        self.wait()  # or both sides could be stuck writing to a full pipe
        self._child.send(method, argument)
        self._answers_owed += 1


class ChildSide:
    """Runs in the subprocess, and answers the proxy's requests."""

    def __init__(self, config: EnvConfig, user_code: UserCode) -> None:
        interrupts.allow_closing()
        user_code.unpack()
        self._adapter = make_adapter(config)
        state = self._state = EnvState(self._adapter)
        self.save, self.restore = state.save, state.restore

    def look(self, streams: Sequence[int] = ()) -> tuple[Any, ...]:
        adapter = self._adapter
        ending = (_sendable(adapter.info), adapter.metrics) if adapter.is_over else ({}, {})
        ended = adapter.ended and [replace(one, info=_sendable(one.info)) for one in adapter.ended]
        return streams, adapter.columns, adapter.is_over, ending, ended

    def reset(self, seed: int) -> tuple[Any, ...]:
        _seed_globals(seed)
        self._state.reset(seed)
        return self.look()

    def save_and_reset(self, seed: int) -> Changes | None:
        _seed_globals(seed)
        return self._state.save_and_reset(seed)

    def step(self, actions: np.ndarray) -> tuple[Any, ...]:
        return self.look(self._adapter.step(actions))

    def call(self, calls: bytes) -> tuple[Any, str | None]:
        try:
            return self._adapter.call(calls), None
        except InputError as error:
            return None, str(error)

    def close(self) -> None:
        self._adapter.close()


def _seed_globals(seed: int) -> None:
    """The process is this env's alone, so one that draws from the global generators repeats too."""
    random.seed(seed)
    np.random.seed(seed)


def _sendable(info: Mapping[str, Any]) -> dict[str, Any]:
    """Without what cannot leave its process, such as a simulator's handle."""
    kept = {}
    for key, value in info.items():
        with suppress(Exception):  # pickling someone's objects can raise anything
            kept[key] = pickle.loads(pickle.dumps(value))
    return kept
