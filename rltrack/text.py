"""Values as text for tables, pages and spreadsheets, and users' files as text."""

import html
import json
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


_FORMULA_STARTS = ("=", "+", "-", "@")

TRAINING_NOTE = "These returns are from training episodes, and not from a test."
CUT_MARK = "‡"
CUT_NOTE = (
    f"{CUT_MARK} marks a score from episodes that were cut before the env ended them. "
    "A higher eval.max_steps plays them longer."
)


def cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.3g}"
    if isinstance(value, int | list | dict):
        return f"{value:,}" if type(value) is int else json.dumps(value)
    return "".join(letter if letter.isprintable() else " " for letter in str(value))


def marked(score: Any, is_cut: bool | None) -> str:
    """With the mark of a score from cut episodes, which `CUT_NOTE` explains."""
    return cell(score) + (CUT_MARK if is_cut and score is not None else "")


def param(value: Any) -> str:
    """With more digits than a score has, or values that differ could look the same."""
    return "null" if value is None else f"{value:.6g}" if isinstance(value, float) else cell(value)


def span(interval: Sequence[float] | None) -> str:
    return " to ".join(map(cell, interval)) if interval else "-"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    units = {"day": 86_400, "hour": 3_600, "minute": 60}
    unit = next((name for name, size in units.items() if seconds >= 2 * size), "second")
    return count(max(round(seconds / units.get(unit, 1)), 1), unit)


def markdown(text: str) -> str:
    """For MLflow's descriptions, whose parser does not take a backslash before `<`."""
    return re.sub(r"[\\`*\[\]|~]|\b_|_\b", r"\\\g<0>", html.escape(cell(text), quote=False))


def csv_text(table: "pd.DataFrame") -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe. Numbers stay numbers."""
    texts = table.select_dtypes(exclude=["number", "bool"])
    safe = table.assign(**{name: column.map(_defuse) for name, column in texts.items()})
    return safe.rename(columns=_defuse).to_csv(index=False, lineterminator="\n")


def _defuse(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = cell(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def decode(content: bytes, errors: str = "strict") -> str:
    """A file is UTF-8, unless its byte-order mark says UTF-16. Nothing is guessed."""
    is_utf_16 = content.startswith((BOM_UTF16_LE, BOM_UTF16_BE))
    return content.decode("utf-16" if is_utf_16 else "utf-8-sig", errors)
