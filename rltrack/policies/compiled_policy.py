"""A policy in generated code, for the many evaluations of a run on a CPU."""

from typing import Any

import torch

from rltrack.config.schema import Component
from rltrack.engines.compiled import CompiledEngine
from rltrack.engines.learner import Learner
from rltrack.plugin.task import Arrays
from rltrack.policies.policy import Policy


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
