"""A copy of the env that is stepped in a subprocess."""

import random
import sys
from typing import Any

import numpy as np

from rltrack import terminal
from rltrack.config.env_names import short_name
from rltrack.config.schema import EnvConfig
from rltrack.envs.env_copy import EnvCopy
from rltrack.envs.factory import make_world
from rltrack.envs.world import Outcome
from rltrack.plugin import references
from rltrack.plugin.episode import Episode
from rltrack.processes.child import Child


class RemoteCopy:
    """Stands in for an EnvCopy, and has the same state. Call `wait` before anything else."""

    obs: np.ndarray
    deciding: np.ndarray | None

    def __init__(self, config: EnvConfig, rng: np.random.Generator) -> None:
        self.replayed_exactly = True
        title = f"A copy of {short_name(config.id)}"
        arguments = config, rng, references.COPIES
        self._child = Child(title, sys.executable, sys.path, f"{__name__}:Served", *arguments)

    def wait(self) -> None:
        self._child.receive()
        self.obs, self.deciding = self._child.call("look")

    def start_step(self, actions: np.ndarray) -> None:
        self._child.send("step_and_look", actions)

    def finish_step(self) -> tuple[list[Outcome], Episode | None]:
        result, (self.obs, self.deciding) = self._child.receive()
        return result

    def state_dict(self) -> dict[str, Any]:
        return self._child.call("state_dict")

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.replayed_exactly = self._child.call("load", state)
        self.obs, self.deciding = self._child.call("look")

    def close(self) -> None:
        self._child.close()


class Served(EnvCopy):
    """The subprocess's side."""

    def __init__(self, config: EnvConfig, rng: np.random.Generator, copies: dict[str, str]) -> None:
        terminal.allow_closing()
        references.COPIES.update(copies)
        super().__init__(make_world(config), rng)

    def look(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self.obs, self.deciding

    def step_and_look(self, actions: np.ndarray) -> tuple[Any, Any]:
        return self.step(actions), self.look()

    def load(self, state: dict[str, Any]) -> bool:
        self.load_state_dict(state)
        return self.replayed_exactly

    def _begin(self, seed: int) -> None:
        # The process is this env's alone, so one that draws from the global generators repeats too.
        random.seed(seed)
        np.random.seed(seed)
        super()._begin(seed)
