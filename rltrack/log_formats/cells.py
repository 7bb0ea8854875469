"""The cells and numbers of a table, as its writer or a spreadsheet has saved it."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

DELIMITERS = ",;\t|"
LINE_END = re.compile(r"\r*\n|\r")

_MINUS_SIGN = "\N{MINUS SIGN}"
_SPACERS = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def split_cells(line: str, delimiter: str) -> list[str]:
    """One line's cells. Lines are split one by one, so a stray quote spoils only its own."""
    if '"' not in line:
        return line.split(delimiter)
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [line]
    # A spreadsheet that expected another delimiter keeps the whole line in one cell.
    return cells[0].split(delimiter) if len(cells) == 1 else cells


@dataclass(frozen=True)
class NumberFormat:
    """Numbers with one decimal mark, whose thousands may be set apart by the other."""

    decimal: str
    plain: re.Pattern[str]
    grouped: re.Pattern[str]

    @classmethod
    def with_decimal(cls, decimal: str) -> Self:
        # No writer spells a number `.5` or `05`: those are the tails of cut rows.
        fraction = rf"(?:[{decimal}]\d+)?"
        group_marks = _SPACERS + ("," if decimal == "." else ".")
        plain = rf"[-+]?(?:0|[1-9]\d*){fraction}(?:[eE][-+]?\d+)?"
        grouped = rf"[-+]?[1-9]\d{{0,2}}(?:[{group_marks}]\d{{3}})+{fraction}"
        return cls(decimal, re.compile(plain), re.compile(grouped))

    def parse(self, cell: str) -> float | None:
        if not self.plain.fullmatch(cell):
            cell = cell.strip().replace(_MINUS_SIGN, "-")
            if self.grouped.fullmatch(cell):
                cell = re.sub(rf"[^-\d{self.decimal}]", "", cell)
            elif not self.plain.fullmatch(cell):
                return None
        return float(cell.replace(",", "."))


POINT = NumberFormat.with_decimal(".")
COMMA = NumberFormat.with_decimal(",")


def detect_number_format(cells: Iterable[str], delimiter: str) -> NumberFormat:
    """The format that most cells prove. Raises ValueError if they fit both, as 1,234 does."""
    cells = [cell.strip() for cell in cells]
    points, commas = (
        sum(
            candidate.decimal in cell and candidate.parse(cell) is not None
            for cell in cells
            if not _EITHER_MARK.fullmatch(cell)
        )
        for candidate in (POINT, COMMA)
    )
    if points or commas:
        return COMMA if commas > points else POINT
    for cell in filter(_EITHER_MARK.fullmatch, cells):
        if delimiter != "," or "," in cell:
            raise ValueError(
                f"{cell!r} may have decimals or thousands; save it with commas between the "
                "columns, decimal points and no thousands separators"
            )
    return POINT
