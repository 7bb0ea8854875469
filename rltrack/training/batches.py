"""From the rows that a buffer has chosen to the inputs of an update, in arrays made once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rltrack.core.buffer import Rows
from rltrack.core.task import Arrays
from rltrack.engines.engine import PackedArrays
from rltrack.engines.learner import CLOCK
from rltrack.envs.normalization import NORMALIZED, Normalizer
from rltrack.system.compiler import optional_library


class Batches:
    """Gathers and normalizes one batch after another. Each lasts until the next."""

    def __init__(self, normalizer: Normalizer | None) -> None:
        self._normalizer = normalizer
        self._normalize_any = normalizer and normalizer.reusing(NORMALIZED)
        self._library = optional_library("rltrack.training", "batches.c")
        self._source: tuple[Any, ...] = ()
        self._layout: list[Any] = []

    def fill(self, rows: Rows | Arrays, step: int, n_episodes: int) -> Arrays:
        if type(rows) is not Rows:
            batch = self._normalize_any(dict(rows)) if self._normalize_any else rows
            return {**batch, CLOCK: np.array((step, n_episodes))}
        places, columns, given = rows.places, rows.columns, rows.given
        source = places.shape, places.dtype, *columns, *given, *map(id, columns.values())
        if source != self._source:
            self._bind(rows)
            self._source = source
        # NumPy takes all that is unusual, and raises the errors.
        is_taken = self._take_rows and not self._take_rows(places.tobytes())
        for name in given if is_taken else self._raw:
            self._raw[name][...] = given[name] if name in given else columns[name].take(places, 0)
        if self._normalize:
            self._normalize()
        self._clock[0], self._clock[1] = step, n_episodes
        return self._batch

    def _bind(self, rows: Rows) -> None:
        self._columns = list(rows.columns.values())  # so that their ids and addresses last
        taken = {name: one for name, one in rows.columns.items() if name not in rows.given}
        layout = [(k, one.dtype, rows.places.shape + one.shape[1:]) for k, one in taken.items()]
        layout += [(name, one.dtype, one.shape) for name, one in rows.given.items()]
        if layout != self._layout:  # each rollout comes in new arrays, of one layout
            self._allocate({name: np.zeros(shape, dtype) for name, dtype, shape in layout})
            self._layout = layout
        self._take_rows = self._native_take(taken, rows.places)

    def _allocate(self, examples: Arrays) -> None:
        normalizer = self._normalizer
        changed = normalizer.columns_changed(examples) if normalizer else []
        ready = examples | {name: examples[name].astype(np.float32) for name in changed}
        self._batch = PackedArrays(dict(sorted(ready.items())) | {CLOCK: np.zeros(2, np.int64)})
        self._clock = self._batch[CLOCK].data
        self._raw = {k: one if k in changed else self._batch[k] for k, one in examples.items()}
        self._normalize = (
            normalizer.bind(self._raw, self._batch) if normalizer and changed else None
        )

    def _native_take(self, columns: Arrays, places: np.ndarray) -> Callable[[bytes], int] | None:
        """`take_rows` of batches.c, with its table."""
        is_plain = places.dtype == np.int64 and places.ndim == 1 and len(places)
        if not (self._library and is_plain and all(c.flags.c_contiguous for c in columns.values())):
            return None
        table = [len(columns), len(places), min(map(len, columns.values()), default=0)]
        for name, column in columns.items():
            to = self._raw[name]
            table += [to.ctypes.data, column.ctypes.data, to.nbytes // len(places)]
        return partial(self._library.take_rows, np.array(table, np.int64).tobytes())
