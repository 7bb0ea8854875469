"""Passing transitions or a batch through the callbacks that change them."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from rltrack.plugin.callback import Callback
from rltrack.plugin.task import Arrays

Hook: TypeAlias = Literal["transitions", "batch"]


class RowHooks:
    def __init__(self, callbacks: Sequence[Callback], hook: Hook) -> None:
        self._callbacks = callbacks
        self._hook = hook

    @classmethod
    def of(cls, callbacks: Sequence[Callback], hook: Hook) -> Self | None:
        """None if no callback defines the hook, so that nothing need be copied."""
        own = [one for one in callbacks if getattr(type(one), hook) is not getattr(Callback, hook)]
        return cls(own, hook) if own else None

    def __call__(self, rows: Arrays) -> Arrays:
        """Callbacks see float32 observations. Those that they leave alone keep their precision."""
        precise = [
            name for name in ("obs", "next_obs") if name in rows and rows[name].dtype == np.float64
        ]
        rounded = {name: rows[name].astype(np.float32) for name in precise}
        changed = self._through_callbacks(rows | rounded)
        return changed | {
            name: np.where(changed[name] == column, rows[name], changed[name])
            for name, column in rounded.items()
        }

    def _through_callbacks(self, rows: Arrays) -> Arrays:
        # The originals belong to envs and buffers.
        changed = {name: column.copy() for name, column in rows.items()}
        for callback in self._callbacks:
            returned = getattr(callback, self._hook)(changed)
            title = f"{type(callback).__name__}.{self._hook}"
            changed = _like(rows, changed if returned is None else returned, title)
        return changed


def _like(original: Arrays, changed: Any, title: str) -> Arrays:
    """NumPy widens types and broadcasts shapes without a word; the agent takes neither."""
    if not isinstance(changed, Mapping):
        raise TypeError(f"{title} should return its rows, not a {type(changed).__name__}.")
    rows = {name: np.asarray(column) for name, column in changed.items()}
    for name, column in original.items():
        if name not in rows:
            raise ValueError(f"{title} dropped the column {name!r}.")
        if rows[name].shape != column.shape:
            raise ValueError(
                f"{title} changed the shape of {name!r} from {column.shape} to {rows[name].shape}."
            )
        rows[name] = rows[name].astype(column.dtype, copy=False)
    return rows
