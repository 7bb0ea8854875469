"""Values and tables, for a terminal."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table


def table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        made.add_column(header, overflow="fold")
    for row in rows:
        made.add_row(*map(cell, row))
    return made


def cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.3g}"
    if isinstance(value, int | list | dict):
        return f"{value:,}" if type(value) is int else json.dumps(value)
    return "".join(letter if letter.isprintable() else " " for letter in str(value))
