"""One method of an agent as a C program, which the members run one after another."""

from collections.abc import Callable, Sequence
from operator import is_
from typing import TypeAlias

import numpy as np
import torch

from rltrack.core.buffer import Rows
from rltrack.core.task import Arrays
from rltrack.engines.cpu.program import Program
from rltrack.engines.engine import Inputs, Notify
from rltrack.engines.learner import Learner
from rltrack.engines.tracing import Trace
from rltrack.system.compiler import optional_library


class Feeder:
    def __init__(self, inputs: Arrays) -> None:
        self._inputs = inputs
        self._columns: list[np.ndarray] = []  # those that the table points into
        self._layout: object = None
        self._table: bytes | None = None

    def feed(self, arrays: Inputs) -> None:
        if type(arrays) is Rows and self._take(arrays):
            for name, array in arrays.given.items():
                self._inputs[name][...] = array
        else:
            for name, place in self._inputs.items():
                place[...] = arrays[name]

    def _take(self, rows: Rows) -> bool:
        """False leaves all that is unusual to NumPy, the errors too."""
        places = rows.places
        layout = places.shape, places.dtype, *rows.columns, *rows.given
        if layout != self._layout or not all(map(is_, rows.columns.values(), self._columns)):
            self._layout, self._columns = layout, list(rows.columns.values())
            self._table = self._describe(rows)
        return self._table is not None and not self._take_rows(self._table, places.tobytes())

    def _describe(self, rows: Rows) -> bytes | None:
        """As the Table of feeding.c."""
        library = optional_library("rltrack.engines.cpu", "feeding.c")
        is_plain = rows.places.dtype == np.int64 and rows.places.ndim == 1 and len(rows.places)
        if not (library and is_plain and rows.keys() == self._inputs.keys()):
            return None
        self._take_rows = library.take_rows
        taken = {name: column for name, column in rows.columns.items() if name not in rows.given}
        table = [len(taken), len(rows.places), min(map(len, taken.values()), default=0)]
        for name, column in taken.items():
            place, shape = self._inputs[name], (len(rows.places), *column.shape[1:])
            if (place.dtype, place.shape) != (column.dtype, shape) or not column.flags.c_contiguous:
                return None
            table += [place.ctypes.data, column.ctypes.data, place.nbytes // len(place)]
        return np.array(table, np.int64).tobytes()


Turn: TypeAlias = Callable[[Inputs], Arrays]


class NativeKernel:
    """Runs a method for several members. They share only the code, so results are bit-exact."""

    def __init__(self, learners: Sequence[Learner], trace: Trace, notify: Notify) -> None:
        program = Program(trace.tape, lambda: notify(f"Compiling {trace.title}."))
        self.turns = [_bind(program, trace, learner) for learner in learners]
        """For each member, a function from its inputs to its outputs."""

    def __call__(self, inputs: Sequence[Inputs | None]) -> Sequence[Arrays]:
        return [
            {} if arrays is None else turn(arrays)
            for turn, arrays in zip(self.turns, inputs, strict=True)
        ]


def _bind(program: Program, trace: Trace, learner: Learner) -> Turn:
    """To one member's state, and to arrays of its own for the rest."""
    tensors = learner.tensors()
    state = [tensors[name] for name in trace.state]
    inputs = {name: torch.zeros_like(example) for name, example in trace.inputs.items()}
    draws = [(distribution, torch.zeros_like(example)) for distribution, example in trace.draws]
    options = torch.tensor([getattr(learner.agent.config, name) for name in trace.options])
    outputs = {name: one.new_zeros(one.shape) for name, one in trace.outputs.items()}
    given = [*inputs.values(), *(tensor for _, tensor in draws), options]
    run = program.bind([*state, *given, *outputs.values()])

    feed = Feeder({name: tensor.numpy() for name, tensor in inputs.items()}).feed
    fill = learner.agent.random.fill
    drawn = [(distribution, tensor.numpy()) for distribution, tensor in draws]
    results = {name: tensor.numpy() for name, tensor in outputs.items()}

    def turn(arrays: Inputs) -> Arrays:
        feed(arrays)
        for distribution, place in drawn:
            fill(distribution, place)
        run()
        return results

    return turn
