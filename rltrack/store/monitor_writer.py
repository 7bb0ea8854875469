"""Writing monitor files, which Stable-Baselines3 can read too."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from rltrack.errors import InputError


class MonitorWriter:
    """Appends a row an episode: r, l, t, step and any extra columns.

    To resume, pass a size that `flush` returned as `keep_bytes`: later rows are dropped.
    """

    def __init__(
        self,
        path: Path,
        env_id: str,
        t_start: float,
        *,
        extra_columns: Sequence[str] = (),
        keep_bytes: int | None = None,
    ) -> None:
        self._extra_columns = tuple(extra_columns)
        if keep_bytes:
            check_length(path, keep_bytes)
            os.truncate(path, keep_bytes)
            self._file = path.open("ab")
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("wb")
            self._write_line("#" + json.dumps({"t_start": float(t_start), "env_id": env_id}))
            self._write_line(",".join(["r", "l", "t", "step", *extra_columns]))
            self._file.flush()

    def write(
        self, episode_return: float, length: int, seconds: float, step: int, *extras: float
    ) -> None:
        """Record an episode that ended `seconds` after `t_start`, at the env step `step`."""
        if len(extras) != len(self._extra_columns):
            raise ValueError(f"Expected a value for each of {self._extra_columns}, got {extras}.")
        row = [float(episode_return), int(length), round(float(seconds), 6), int(step)]
        self._write_line(",".join(map(repr, [*row, *map(float, extras)])))

    def flush(self) -> int:
        """Put every row on disk, and return the file's size in bytes."""
        self._file.flush()
        os.fsync(self._file.fileno())
        return self._file.tell()

    def close(self) -> None:
        self._file.close()

    def _write_line(self, line: str) -> None:
        self._file.write(f"{line}\n".encode())


def check_length(path: Path, size: int) -> None:
    """Truncating a file that is too short would fill it up with NUL bytes."""
    found = path.stat().st_size if path.exists() else 0
    if found < size:
        raise InputError(f"{path} has lost episodes: it holds {found} bytes of {size} written.")
