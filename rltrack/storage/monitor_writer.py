"""Writing monitor files, which Stable-Baselines3 can read too."""

import json
import os
import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import islice
from pathlib import Path

from rltrack.errors import InputError
from rltrack.storage.files import write_atomically
from rltrack.storage.lock import LockLostError, confirm

_OWN_COLUMNS = ("r", "l", "t", "step")
_MOST_EXTRA_COLUMNS = 200


class MonitorWriter:
    """Appends a row an episode: r, l, t, step and a column for each extra that any row has had.

    To resume, pass the number of rows to keep: later ones are dropped.
    """

    def __init__(
        self, path: Path, env_id: str, t_start: float, *, keep_rows: int | None = None
    ) -> None:
        self._path = path
        self._extra_columns: list[str] = []
        confirm(path)
        if keep_rows is None:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("wb")
            self._write_line("#" + json.dumps({"t_start": float(t_start), "env_id": env_id}))
            self._write_line(",".join(_OWN_COLUMNS))
            self._file.flush()
        else:
            with path.open("rb") as file:
                metadata, header = file.readline(), file.readline()
                size = len(metadata + header) + sum(map(len, islice(file, keep_rows)))
            self._extra_columns = header.decode().rstrip().split(",")[len(_OWN_COLUMNS) :]
            os.truncate(path, size)
            self._file = path.open("ab")

    def write(
        self,
        episode_return: float,
        length: int,
        seconds: float,
        step: int,
        extras: Mapping[str, float] | None = None,
    ) -> None:
        """Record an episode that ended `seconds` after `t_start`, at the env step `step`."""
        cells = {_column_for(key): repr(float(value)) for key, value in (extras or {}).items()}
        new = [name for name in cells if name not in self._extra_columns]
        if new := new[: _MOST_EXTRA_COLUMNS - len(self._extra_columns)]:
            self._add_columns(new)
        row = map(repr, [float(episode_return), int(length), round(float(seconds), 6), int(step)])
        self._write_line(",".join([*row, *(cells.get(name, "") for name in self._extra_columns)]))

    def flush(self) -> int:
        """Put every row on disk, and return the file's size in bytes."""
        confirm(self._path)
        self._file.flush()
        os.fsync(self._file.fileno())
        return self._file.tell()

    def close(self) -> None:
        try:
            confirm(self._path)
        except LockLostError:
            self._file.raw.close()  # which drops the rows that are buffered
        self._file.close()

    def _write_line(self, line: str) -> None:
        confirm(self._path)
        self._file.write(f"{line}\n".encode())

    def _add_columns(self, names: list[str]) -> None:
        self.flush()
        metadata, header, *rows = self._path.read_text("utf-8").splitlines()
        lines = [metadata, ",".join([header, *names]), *(row + "," * len(names) for row in rows)]
        self._file.close()  # or Windows would not replace it
        try:
            write_atomically(self._path, "".join(f"{line}\n" for line in lines).encode())
        finally:
            self._file = self._path.open("ab")
        self._extra_columns += names


def check_length(path: Path, size: int) -> None:
    """`size` is what `flush` returned at a checkpoint."""
    found = path.stat().st_size if path.exists() else 0
    if found < size:
        raise InputError(f"{path} has lost episodes: it holds {found} bytes of {size} written.")


@lru_cache(maxsize=1024)
def _column_for(key: str) -> str:
    """A name that needs no quotes, and that no reader takes for a number, a formula or our own."""
    name = re.sub(r"[^\w./-]", "_", key)
    is_plain = name[:1].isalpha() and name.lower() not in (*_OWN_COLUMNS, "nan", "inf")
    return name if is_plain else f"info_{name}"
