"""What a log format provides, and what reading a log gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rltrack.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class SkippedRow:
    """Something that could not be read. A `line` of None stands for the whole file."""

    path: Path
    line: int | None
    reason: str

    def __str__(self) -> str:
        place = self.path if self.line is None else f"{self.path}:{self.line}"
        return f"{place}: {self.reason}"


class Scalar(NamedTuple):
    tag: str
    step: int
    value: float
    """It may be NaN or infinite."""
    seconds: float
    """Since its file began, or NaN if the file does not say."""


class FileReader(ABC):
    """Follows one file as it grows. It is open only during a read, and may be missing."""

    format_name: str
    """As it ends a run's description: "20 episodes from monitor files"."""

    def __init__(self, path: Path, skip_bytes: int = 0) -> None:
        """`skip_bytes` are what an earlier run left in a file that this one appends to."""
        self.path = path
        self._skip_bytes = skip_bytes
        self.env_id: str | None = None
        self.t_start: float | None = None
        self.skipped: list[SkippedRow] = []

    @abstractmethod
    def read(self, *, is_complete: bool = False) -> Iterator[Scalar]:
        """The scalars that no earlier call gave.

        A half-written record waits for the next call, unless the writer is known to have ended.
        """

    def _skip(self, line: int | None, reason: str) -> None:
        self.skipped.append(SkippedRow(self.path, line, reason))


@dataclass(frozen=True, eq=False)
class Log:
    """What was read of one run."""

    episodes: "pd.DataFrame"
    """Return r, length l, seconds t since `t_start`, the step at their end, and any others."""
    env_id: str | None
    t_start: float | None
    skipped: Sequence[SkippedRow]
    files: frozenset[Path] = frozenset()
    """What it was read from. `read_logs` fills this in, and the next."""
    format_name: str = ""


class UnreadableFile(InputError):
    """A file of which nothing can be used. Its one argument is a SkippedRow."""


@dataclass(frozen=True)
class LogFormat:
    """One kind of log. A run is named by a file or by a folder."""

    name: str
    """As it ends a run's description: "20 episodes from monitor files"."""
    find_runs: Callable[[Path], list[Path]]
    """The runs at or under a path."""
    files_of: Callable[[Path], frozenset[Path]]
    """A run's files, resolved, so that a run that is named in two ways is read once."""
    read: Callable[[Path], Log]
    """Raises InputError if nothing of the run can be used."""
    is_evaluation: Callable[[Path], bool]
    """Whether it holds only the evaluations of another run, and so is read only if it is named."""
