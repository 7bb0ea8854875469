"""Telling which agents would give the same graphs, without tracing them.

A graph's inputs are the agent's state and its float options. It freezes all else that the agent
holds, such as a float that the constructor has copied to an attribute.
"""

import io
import pickle
from types import FunctionType, ModuleType
from typing import Any

from torch import Tensor
from xxhash import xxh3_128_hexdigest as digest

from rltrack.engines.learner import Learner


def batching_key(learner: Learner) -> str | None:
    """Equal for learners of this process that can share graphs. None if that cannot be told."""
    agent, content = learner.agent, io.BytesIO()
    inputs = {name for name, value in agent.config if isinstance(value, float)}
    # Iterating over a config leaves out its private attributes, which may derive from its floats.
    options = vars(agent.config) | (agent.config.__pydantic_private__ or {})
    try:
        held = vars(agent) | {"config": [one for one in options.items() if one[0] not in inputs]}
        _Describer(content, learner).dump((type(agent), held, learner.wants_priority))
    except Exception:  # pickling someone's objects can raise anything
        return None
    return digest(content.getbuffer())


class _Describer(pickle.Pickler):
    """Pickles a learner for hashing. The result is never loaded."""

    def __init__(self, file: io.BytesIO, learner: Learner) -> None:
        super().__init__(file)
        self._inputs: dict[int, object] = {
            id(tensor): (name, tuple(tensor.shape), str(tensor.dtype), tensor.requires_grad)
            for name, tensor in learner.tensors().items()
        }
        self._inputs |= {id(learner.agent): "self", id(learner.agent.random): "random"}

    def persistent_id(self, value: Any) -> object:
        if id(value) in self._inputs:
            return self._inputs[id(value)]
        match value:
            case Tensor():
                return value.numpy(force=True)
            case FunctionType():
                cells = [cell.cell_contents for cell in value.__closure__ or ()]
                return id(value.__code__), value.__defaults__, value.__kwdefaults__, cells
            case type() | ModuleType():
                return id(value)
            case str():  # pickle would tell one text that is held twice from two equal ones
                return value.encode()
        return None
