"""The live part of the terminal: a study's leading trials, over a bar for all that is running."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from rltrack import printable

_MOST_TRIALS = 8


class Display(Progress):
    def __init__(self) -> None:
        self.trials: dict[str, dict[str, Any]] = {}
        """A row for each trial, with its latest evaluation under `eval`."""
        super().__init__(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=None),
            TimeRemainingColumn(compact=True),
            TextColumn("{task.fields[figures]}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )

    def get_renderables(self) -> Iterator[RenderableType]:
        if rows := sorted(self.trials.values(), key=lambda row: -row["eval"]):
            table = Table(box=box.SIMPLE_HEAD)
            for key in rows[0]:
                table.add_column(_cell(key))
            for row in rows[:_MOST_TRIALS]:
                table.add_row(*map(_cell, row.values()))
            yield table
        yield from super().get_renderables()


@cache
def display() -> Display:
    """A terminal has room for one live display, so all runs share it."""
    return Display()


def _cell(value: Any) -> Text:
    text = f"{value:.4g}" if isinstance(value, float) else "-" if value is None else str(value)
    return Text(printable(text))
