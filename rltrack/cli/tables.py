"""Tables, for a terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.cells import cell_len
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


def plain_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """For long lists: rich takes seconds to draw a thousand rows."""
    widths = [max(map(cell_len, column)) for column in zip(headers, *rows, strict=True)]

    def line(row: Sequence[str]) -> str:
        cells = zip(row, widths, strict=True)
        return "   ".join(text + " " * (width - cell_len(text)) for text, width in cells).rstrip()

    rule = "─" * (sum(widths) + 3 * (len(widths) - 1))
    return "\n".join([line(headers), rule, *map(line, rows)])
