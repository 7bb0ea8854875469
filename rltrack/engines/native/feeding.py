"""Filling a program's inputs, straight from a buffer's columns where a batch names its rows."""

from operator import is_

import numpy as np

from rltrack.compiling.compiler import optional_library
from rltrack.engines.engine import Inputs
from rltrack.plugin.rows import Rows
from rltrack.plugin.task import Arrays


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
        library = optional_library("rltrack.engines.native", "feeding.c")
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
