"""The reference engine: any agent, one seed after another."""

from collections.abc import Sequence

import torch

from rltrack.engines.lane import Lane, Method, Tensors
from rltrack.plugin.task import Arrays


class EagerEngine:
    def __init__(self, lanes: Sequence[Lane]) -> None:
        self.lanes = lanes
        self.setup_seconds = 0.0
        """Time spent compiling, which the caller may take and reset."""

    @property
    def name(self) -> str:
        return "eager"

    def call(self, method: Method, inputs: Sequence[Arrays | None]) -> Sequence[Arrays]:
        """Run `method` for each seed that has inputs. The results last until the next call."""
        return [
            {} if arrays is None else _call(lane, method, arrays)
            for lane, arrays in zip(self.lanes, inputs, strict=True)
        ]


def to_tensors(arrays: Arrays, device: torch.device) -> Tensors:
    return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}


def _call(lane: Lane, method: Method, arrays: Arrays) -> Arrays:
    run = lane.run if lane.agent.traceable else lane.run_with_own_rng
    outputs = run(method, to_tensors(arrays, lane.device))
    return {name: tensor.numpy(force=True) for name, tensor in outputs.items()}
