"""Tables, for a terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table

from rltrack.media.text import cell


def table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        made.add_column(cell(header), overflow="fold")
    for row in rows:
        made.add_row(*map(cell, row))
    return made
