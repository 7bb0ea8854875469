"""Tables, for a terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table

from rltrack.text import cell

_IDS = ("seed", "trial", "cell")


def _cell_under(header: str, value: Any) -> str:
    """An id has no thousands separator, since it gets typed back."""
    return str(value) if header in _IDS and isinstance(value, int) else cell(value)


def table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        made.add_column(cell(header), overflow="fold")
    for row in rows:
        made.add_row(*map(_cell_under, headers, row))
    return made
