"""Logs with a row for each report: `progress.csv`, `progress.txt`, and a growing monitor file."""

import json
import math
import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rltrack.log_formats.base import FileReader, Scalar
from rltrack.log_formats.cells import DELIMITERS, LINE_END, POINT, detect_number_format, split_cells
from rltrack.text import decode

# Columns are matched without case, spaces or punctuation, and the first that is there counts.
_STEP_COLUMNS = (
    *("time/total_timesteps", "TotalEnvInteracts", "misc/total_timesteps", "total_timesteps"),
    *("num_env_steps_sampled_lifetime", "timesteps_total", "exploration/num steps total"),
    *("expl/num steps total", "TotalEnvSteps", "TimestepsSoFar", "total_steps", "global_step"),
    *("env_steps", "env_step", "timesteps", "timestep", "steps", "step", "frames"),
)
_TIME_COLUMNS = ("time/time_elapsed", "misc/time_elapsed", "time_total_s", "time_elapsed", "Time")
_LINES_SAMPLED = 1_000
_CELLS_COMPARED = 50
_MOST_DECIMALS = 6  # past these, a cut changes little, and floats differ in length anyway
_EXPONENT = re.compile(r"e[-+]\d\d", re.IGNORECASE)
_BLANK = re.compile(rf'[\s"\0{DELIMITERS}]*')
_BEFORE_HEADER = re.compile(rf'\s*"?(#|sep=)|{_BLANK.pattern}$')
_NUMERIC = re.compile(rf'^(?!#)(?:.*[{DELIMITERS}])?[ "]*-?\d[\d.e+-]*[ "]*(?:[{DELIMITERS}]|$)')
_ACCOUNTING = re.compile(r"\([\d.,]+\)|[\d.,]+-")
_WORDS = {"true": 1.0, "false": 0.0}
_RAW_HEAD = re.compile(rb"(?:#.*\n)*.*\n?")

Row = dict[str, float]


class _TableReader(FileReader):
    """Stable-Baselines3 rewrites its file in place when a column appears, which moves every row."""

    def __init__(self, path: Path, skip_bytes: int = 0) -> None:
        super().__init__(path, skip_bytes)
        self._head = b""
        self._offset = 0
        self._lines_read = 0
        self._comments: list[str] = []
        self._names: list[str] = []
        self._delimiter = ","
        self._numbers = POINT
        self._numeric: set[str] = set()
        self._texts: dict[str, tuple[int, str]] = {}  # each column's first, with its line
        self._last_cells: deque[str] = deque(maxlen=_CELLS_COMPARED)

    def _rows(self, is_complete: bool) -> Iterator[Row]:
        """The numbers in each new row, by column."""
        lines, is_last_unfinished = self._new_lines(is_complete)
        for index, line in enumerate(lines, 1):
            self._lines_read += 1
            if _BLANK.fullmatch(line):
                continue
            cells, width = split_cells(line, self._delimiter), len(self._names)
            if len(cells) < width or "".join(cells[width:]).strip():
                self._skip(self._lines_read, f"expected {width} fields, found {len(cells)}")
            elif "\0" in line:
                self._skip(self._lines_read, "NUL bytes stand where data was lost")
            elif is_last_unfinished and index == len(lines) and self._looks_cut(cells[-1]):
                self._skip(self._lines_read, "the last row is half written")
            else:
                self._last_cells += filter(None, cells[-1:])
                yield self._numbers_in(cells)
        for name, (number, cell) in self._texts.items() if is_complete else ():
            if name in self._numeric or _ACCOUNTING.fullmatch(cell):
                self._skip(number, f"{cell!r:.40} and any other cell of {name} that is no number")

    def _numbers_in(self, cells: Sequence[str]) -> Row:
        row = {}
        for name, cell in zip(self._names, cells, strict=False):
            if name and (cell := cell.strip()):
                if (number := self._number(cell)) is None:
                    self._texts.setdefault(name, (self._lines_read, cell))
                else:
                    row[name] = number
        self._numeric.update(row)
        return row

    def _new_lines(self, is_complete: bool) -> tuple[list[str], bool]:
        """The lines after those read, and whether the last one lacks its line break."""
        with self.path.open("rb", buffering=0) as file:
            if file.seek(0, os.SEEK_END) < self._offset:  # it was begun afresh
                self._offset, self._names = 0, []
            file.seek(offset := self._offset)
            content = file.readall()
            # A rewrite begins at the top. So if the top is as it was, that content was too.
            file.seek(0)
            if offset and file.read(len(self._head)) != self._head:
                file.seek(offset := 0)
                content = file.readall()
        if not is_complete:
            content = content[: content.rfind(b"\n") + 1]
        *lines, unfinished = LINE_END.split(decode(content, errors="replace"))
        lines += filter(None, [unfinished])
        if not offset:
            if not self._take_header(lines, is_complete):
                return [], False
            self._head = b"".join(_RAW_HEAD.findall(content[:1_000_000])[:1])
            self._lines_read = max(self._lines_read, content.count(b"\n", 0, self._skip_bytes))
            lines, self._skip_bytes = lines[self._lines_read :], 0
        self._offset = offset + len(content)
        return lines, bool(unfinished)

    def _take_header(self, lines: Sequence[str], is_complete: bool) -> bool:
        """False if the rows cannot be read yet."""
        top = next((n for n, line in enumerate(lines) if not _BEFORE_HEADER.match(line)), None)
        if top is None:
            return False
        if is_complete and not self._names:  # titles and units have fewer different cells
            first_row = next((n for n, line in enumerate(lines[:20]) if _NUMERIC.search(line)), 0)
            heads = [top, *(n for n in range(first_row) if not _BEFORE_HEADER.match(lines[n]))]
            top = max(heads, key=lambda n: len(set(re.split(f"[{DELIMITERS}]", lines[n]))))
        header = lines[top]
        delimiter = max(DELIMITERS, key=lambda one: len(split_cells(header, one)) * (one in header))
        names = [name.strip() for name in split_cells(header, delimiter)]
        comments = list(lines[:top])
        is_rewritten = comments == self._comments and names[: len(self._names)] == self._names
        if self._names and is_rewritten and not is_complete:
            has_every_row = len(lines) >= self._lines_read
            if not has_every_row or len(split_cells(lines[-1], delimiter)) != len(names):
                return False  # the rewrite has not reached the end
        while names and not names[-1]:
            names.pop()
        rows = lines[top + 1 : _LINES_SAMPLED]
        sample = [cell for line in rows for cell in split_cells(line, delimiter)]
        try:
            _check_names(names)
            if delimiter == ";" or any("," in cell for cell in sample):
                plain = [cell for cell in sample if not ("." in cell and _EXPONENT.search(cell))]
                self._numbers = detect_number_format(plain, delimiter)
        except ValueError as error:
            if is_complete:
                self._skip(None, str(error))
            return False
        if not (self._names and is_rewritten):
            self._lines_read = top + 1
        self._comments, self._names, self._delimiter = comments, names, delimiter
        return True

    def _number(self, cell: str) -> float | None:
        try:
            if self._numbers is POINT or "e" in cell.lower() or not any(map(str.isdigit, cell)):
                return float(cell)
        except ValueError:
            pass
        return _WORDS.get(cell.lower(), self._numbers.parse(cell))

    def _looks_cut(self, cell: str) -> bool:
        """Editors drop a final line break too, so only a last value that has lost digits counts."""
        if not cell or not self._last_cells or self._number(before := self._last_cells[-1]) is None:
            return False
        if self._number(cell) is None or (_EXPONENT.search(before) and not _EXPONENT.search(cell)):
            return True
        mark = self._numbers.decimal
        if cell.strip("-.").isdigit():
            return len(cell) < len(before) or mark in before
        own, *others = (len(one.partition(mark)[2]) for one in (cell, *self._last_cells))
        return mark in cell and len(others) > 1 and own < min(*others, _MOST_DECIMALS)


class ProgressReader(_TableReader):
    """Every column of numbers is a tag. Without a column of steps, the rows are counted."""

    def __init__(self, path: Path, skip_bytes: int = 0) -> None:
        super().__init__(path, skip_bytes)
        self.format_name = f"progress{path.suffix.lower()}"
        self._step, self._seconds = 0, math.nan

    def read(self, *, is_complete: bool = False) -> Iterator[Scalar]:
        names: list[str] = []
        steps = clock = ""
        for row in self._rows(is_complete):
            if names is not self._names:
                names = self._names
                steps, clock = _column(names, _STEP_COLUMNS), _column(names, _TIME_COLUMNS)
            step = row.pop(steps, self._step if steps else self._step + 1)
            if not 0 <= step < 2**53:
                self._skip(self._lines_read, f"{steps} is not a count of steps: {step}")
                continue
            self._step, self._seconds = int(step), row.get(clock, self._seconds)
            for tag, value in row.items():
                yield Scalar(tag, self._step, value, self._seconds)


class MonitorReader(_TableReader):
    """For a file that a script is writing. `monitor.py` reads old ones, and repairs more."""

    format_name = "monitor files"
    _steps = 0

    def read(self, *, is_complete: bool = False) -> Iterator[Scalar]:
        for row in self.episodes(is_complete):
            self._steps += int(row["l"])
            yield from episode_scalars("train", row, self._steps)

    def episodes(self, is_complete: bool) -> Iterator[Row]:
        for row in self._rows(is_complete):
            if self.t_start is None:
                self.t_start = 0.0
                with suppress(ValueError, LookupError, TypeError):
                    metadata = json.loads(self._comments[0].lstrip("#"))
                    self.t_start = float(metadata["t_start"])
                    if metadata["env_id"] not in (None, "None"):
                        self.env_id = str(metadata["env_id"])
            if "r" in row and math.isfinite(row.get("l", math.nan) + row.get("t", math.nan)):
                yield row
            else:
                self._skip(self._lines_read, "r, l and t should be numbers")


def episode_scalars(prefix: str, row: Row, step: int) -> Iterator[Scalar]:
    """Under the names that rltrack's own runs use. A row's own `step` comes before the given."""
    names = {"r": "episode_return", "l": "episode_length"}
    step = int(row["step"]) if math.isfinite(row.get("step", math.nan)) else step
    for name, value in row.items():
        if name not in ("t", "step"):
            yield Scalar(f"{prefix}/{names.get(name, name)}", step, value, row["t"])


def _check_names(names: Sequence[str]) -> None:
    if not all(name.isprintable() and POINT.parse(name) is None for name in names):
        raise ValueError("its first line does not name the columns")
    if any("\N{REPLACEMENT CHARACTER}" in name for name in names):
        raise ValueError("its header is not UTF-8. Save the file as UTF-8")
    if len(set(named := list(filter(None, names)))) < len(named):
        raise ValueError(f"the header names the column {max(named, key=named.count)!r} twice")


def _column(names: Sequence[str], usual: Sequence[str]) -> str:
    """Empty if there is none."""
    plain = {re.sub(r"[\W_]", "", name).lower(): name for name in names}
    found = (plain.get(re.sub(r"[\W_]", "", name).lower()) for name in usual)
    return next(filter(None, found), "")
