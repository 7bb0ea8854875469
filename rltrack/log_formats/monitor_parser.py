"""Parsing one monitor file, keeping every row that can be read."""

import io
import itertools
import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rltrack.log_formats.base import Log, SkippedRow, UnreadableFile
from rltrack.log_formats.cells import DELIMITERS, LINE_END, POINT, detect_number_format, split_cells
from rltrack.text import decode

REQUIRED_COLUMNS = ("r", "l", "t")

_LINES_BEFORE_HEADER = 20
_LINES_SAMPLED = 1_000
_ROWS_PER_CHUNK = 20_000
_UNDECODED = "\N{REPLACEMENT CHARACTER}"
_BLANK = re.compile(rf'[\s"{DELIMITERS}]*')
_FUSED_NAME = re.compile(r"(.+?)(-?\d+(?:[.,]\d+)?(?:e[-+]\d+)?)")
_OTHER_HEADER = re.compile(r"[^\d,]+,[^\d,]+,")
_WORDS = {"": None, "nan": None, "none": None, "true": True, "false": False}
_METADATA = re.compile(rf'[\s"{DELIMITERS}]*#?\s*\{{.*\bt_start\b')
_LOOSE_FIELD = re.compile(r'(t_start|env_id)[":\s]+([^":\s,;}][^",;|}\t]*)')
_WELL_FORMED_HEAD = re.compile(rb"# ?\{[^\r\n\0]*\r?\n(?P<header>r,l,t(?:,[a-z_]+)*)\r?\n")
_NUMBER = rb"-?(?:0|[1-9]\d*+)(?:\.\d++)?+(?:e[-+]\d++)?+"

Row = dict[str, Any]


class _BadRow(ValueError):
    """Says why a line is no episode."""


def parse_file(path: Path) -> Log:
    """A file's good rows, in the order of its lines."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UnreadableFile(SkippedRow(path, None, error.strerror or str(error))) from error
    return _parse_well_formed(path, content) or _Parser(path, content).parse()


def _parse_well_formed(path: Path, content: bytes) -> Log | None:
    """A file that is just as its writer left it, read in bulk. None for any other."""
    if path.suffix.lower() != ".csv" or not (head := _WELL_FORMED_HEAD.match(content)):
        return None
    more = rb"(?:,%s){%d}" % (_NUMBER, head["header"].count(b",") - 2)
    rows = re.compile(rb"(?:%s,(?:0|[1-9]\d{0,14}+),%s%s\r?\n)++" % (_NUMBER, _NUMBER, more))
    if not rows.fullmatch(content, head.end()):
        return None
    empty = _Parser(path, head[0]).parse()
    numbers = np.loadtxt(io.BytesIO(content[head.end() :]), delimiter=",", ndmin=2)
    if len(empty.episodes) or not np.isfinite(numbers).all():
        return None
    table = pd.DataFrame(numbers, columns=head["header"].decode().split(","))
    return replace(empty, episodes=table.astype({"l": int}))


class _Parser:
    def __init__(self, path: Path, raw: bytes) -> None:
        texts = LINE_END.split(decode(raw, errors="replace"))  # so that damage spares other rows
        self.path = path
        self.unfinished_line = len(texts)  # empty, unless the file ends without a line break
        self.env_id: str | None = None
        self.starts: dict[int, float] = {}  # t_start by line; joined files have several
        self.skipped: list[SkippedRow] = []
        self.lines = [
            (number, content)
            for number, text in enumerate(texts, 1)
            if not _BLANK.fullmatch(content := self._content(number, text))
        ]
        if garbled := next((n for n, text in enumerate(texts, 1) if _UNDECODED in text), None):
            self._skip(garbled, "the first bytes that are not UTF-8. Save the file as UTF-8")

    def parse(self) -> Log:
        is_json = self.path.suffix.lower() == ".json"
        parse_row = _json_row if is_json or not self.lines else self._take_csv_header()
        episodes = self._episodes(parse_row)
        if is_json and self.lines and episodes.empty and not self.starts:
            raise self._unreadable("not a monitor file: no line holds r, l and t")

        t_start = next(iter(self.starts.values()), None)
        for (_, before), (line, start) in itertools.pairwise(self.starts.items()):
            episodes.loc[episodes.index >= line, "t"] += start - before
        self.skipped.sort(key=lambda row: row.line or 0)
        return Log(episodes.reset_index(drop=True), self.env_id, t_start, self.skipped)

    def _content(self, number: int, text: str) -> str:
        """What is left of a line without its NUL bytes and its metadata."""
        if "\0" in text:
            self._skip(number, "NUL bytes stand where data was lost")
            # A gap that begins inside a row may end inside another, so neither side is safe.
            text = text.lstrip("\0")
            if "\0" in text:
                return ""
        if "t_start" not in text or not _METADATA.match(text):
            return text
        metadata, rest = _split_metadata(text)
        if (t_start := POINT.parse(str(metadata.get("t_start")))) is None:
            self._skip(number, "t_start is not a number")
        else:
            self.starts[number] = t_start
        # Stable-Baselines3 writes an unknown id as "None".
        if self.env_id is None and metadata.get("env_id") not in (None, "None", "null"):
            self.env_id = str(metadata["env_id"])
        return rest

    def _take_csv_header(self) -> Callable[[str], Row]:
        """Remove the header from the lines, and return a parser for the rows it announces."""
        names, delimiter = self._find_header()
        measured = [names.index(name) for name in REQUIRED_COLUMNS]
        sample = (split_cells(text, delimiter) for _, text in self.lines[:_LINES_SAMPLED])
        try:
            numbers = detect_number_format(
                (cells[i] for cells in sample if len(cells) >= len(names) for i in measured),
                delimiter,
            )
        except ValueError as error:
            raise self._unreadable(str(error)) from None

        def parse_row(text: str) -> Row:
            cells = split_cells(text, delimiter)
            if len(cells) < len(names) or "".join(cells[len(names) :]).strip():
                raise _BadRow(f"expected {len(names)} fields, found {len(cells)}")
            return {
                name: _word(cell) if (number := numbers.parse(cell)) is None else number
                for name, cell in zip(names, cells, strict=False)
                if name
            }

        return parse_row

    def _find_header(self) -> tuple[list[str], str]:
        candidates = itertools.product(enumerate(self.lines[:_LINES_BEFORE_HEADER]), DELIMITERS)
        for (index, (number, header)), delimiter in candidates:
            names, fused_row = _split_header(header, delimiter)
            if not set(REQUIRED_COLUMNS) <= set(names):
                continue
            if repeated := [name for name in names if name and names.count(name) > 1]:
                raise self._unreadable(f"the header names the column {repeated[0]!r} twice")
            for earlier, text in self.lines[:index]:
                if not text.lower().startswith("sep="):  # Excel's hint
                    self._skip(earlier, "comes before the header")
            self.lines = [line for line in self.lines[index + 1 :] if line[1] != header]
            if fused_row:
                self.lines.insert(0, (number, fused_row))
            return names, delimiter
        # The header may be lost, while the metadata still vouches for the format.
        if self.starts and not _OTHER_HEADER.match(self.lines[0][1]):
            return list(REQUIRED_COLUMNS), ","
        raise self._unreadable("not a monitor file: it has no header with the columns r, l and t")

    def _episodes(self, parse_row: Callable[[str], Row]) -> pd.DataFrame:
        """The good rows, indexed by line. They are packed in chunks, since dicts are large."""
        rows, tables = self._good_rows(parse_row), []
        while chunk := dict(itertools.islice(rows, _ROWS_PER_CHUNK)):
            tables.append(pd.DataFrame(list(chunk.values()), index=list(chunk)))
        table = pd.concat(tables) if tables else pd.DataFrame(columns=REQUIRED_COLUMNS)
        return table.astype({"r": float, "l": int, "t": float})

    def _good_rows(self, parse_row: Callable[[str], Row]) -> Iterator[tuple[int, Row]]:
        previous: Row = {}
        for number, text in self.lines:
            try:
                row = parse_row(text)
                _check_row(row)
                if number == self.unfinished_line:
                    _check_not_cut(row, previous)
            except _BadRow as problem:
                self._skip(number, str(problem))
            else:
                yield number, row
                previous = row

    def _skip(self, line: int, reason: str) -> None:
        self.skipped.append(SkippedRow(self.path, line, reason))

    def _unreadable(self, reason: str) -> UnreadableFile:
        return UnreadableFile(SkippedRow(self.path, None, reason))


def _split_metadata(text: str) -> tuple[Row, str]:
    """The first line's fields, and whatever follows them if the line break was lost."""
    text = text[text.index("{") :]
    try:
        fields, end = json.JSONDecoder().raw_decode(text)
    except ValueError:  # a spreadsheet has quoted the line, or split it into cells
        return dict(_LOOSE_FIELD.findall(text)), ""
    return fields, text[end:]


def _split_header(text: str, delimiter: str) -> tuple[list[str], str]:
    """A header's names, and the row that follows them if the line break between was lost."""
    cells = [cell.strip() for cell in split_cells(text, delimiter)]
    names = list(itertools.takewhile(lambda cell: POINT.parse(cell) is None, cells))
    row = cells[len(names) :]
    if names and row and (fused := _FUSED_NAME.fullmatch(names[-1])):
        names[-1], row = fused[1], [fused[2], *row]
    while names and not names[-1]:
        names.pop()
    names = [name.lower() if name.lower() in REQUIRED_COLUMNS else name for name in names]
    return names, delimiter.join(row)


def _word(cell: str) -> str | bool | None:
    return _WORDS.get(cell.strip().lower(), cell.strip())


def _json_row(text: str) -> Row:
    with suppress(ValueError):
        if isinstance(row := json.loads(text), dict):
            quoted = (name for name in REQUIRED_COLUMNS if isinstance(row.get(name), str))
            return row | {name: POINT.parse(row[name]) for name in quoted}
    raise _BadRow("not a JSON object")


def _check_row(row: Row) -> None:
    for name in REQUIRED_COLUMNS:
        value = row.get(name)
        if value is None:
            raise _BadRow(f"{name} has no value")
        if type(value) not in (int, float) or not math.isfinite(value):
            raise _BadRow(f"{name} is not a finite number: {value!r:.40}")
    if not 0 <= row["l"] < 2**53 or row["l"] % 1:
        raise _BadRow(f"l is not a count of steps: {row['l']}")


def _check_not_cut(row: Row, previous: Row) -> None:
    """Editors drop a final line break too, so only a last value that looks cut condemns a row."""
    name, value = next(reversed(row.items()))
    before = previous.get(name)
    if type(before) is float and (
        type(value) is not float or (name in ("t", "step") and value < before)
    ):
        raise _BadRow("the last row is half written")
