"""The reference engine: any agent, one member after another."""

from collections.abc import Iterable, Sequence

import torch

from rltrack.engines.engine import Inputs, T, Work, run_in_step
from rltrack.engines.learner import Learner, Method, Tensors
from rltrack.plugin.task import Arrays


class EagerEngine:
    name = "eager"
    has_failed = False

    def __init__(self, learners: Sequence[Learner]) -> None:
        self.learners = learners
        self.setup_seconds = 0.0

    def call(self, method: Method, inputs: Sequence[Inputs | None]) -> Sequence[Arrays]:
        return [
            {} if arrays is None else _call(learner, method, arrays)
            for learner, arrays in zip(self.learners, inputs, strict=True)
        ]

    def run(self, work: Iterable[Work[T]]) -> list[T]:
        return run_in_step(self, work)

    def notice_changes(self) -> None:
        pass


def to_tensors(arrays: Inputs, device: torch.device) -> Tensors:
    return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}


def _call(learner: Learner, method: Method, arrays: Inputs) -> Arrays:
    run = learner.run_with_own_rng if learner.may_draw_from_torch else learner.run
    # As in a graph, what a method does to its inputs reaches neither the envs nor the next method.
    copies = {name: array.copy() for name, array in arrays.items()}
    outputs = run(method, to_tensors(copies, learner.device))
    return {name: tensor.numpy(force=True) for name, tensor in outputs.items()}
