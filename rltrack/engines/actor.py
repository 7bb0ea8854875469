"""An agent's `act`, compiled, for playing episodes."""

import numpy as np
import torch

from rltrack.engines.compiled import CompiledEngine
from rltrack.engines.learner import Learner
from rltrack.plugin.agent import Agent


class CompiledActor:
    """Acts on the CPU with the weights that a traceable agent has at each call.

    Each new shape of `obs` is compiled. If `act` does not compile, it runs eagerly.
    """

    def __init__(self, agent: Agent) -> None:
        self._learner = Learner(agent, torch.device("cpu"))
        self._engines: dict[tuple[int, ...], CompiledEngine] = {}

    def __call__(self, obs: np.ndarray) -> np.ndarray:
        if obs.shape not in self._engines:
            self._engines[obs.shape] = CompiledEngine([self._learner], notify=lambda _: None)
        [choice] = self._engines[obs.shape].call("act", [{"obs": obs}])
        return choice["action"].copy()
