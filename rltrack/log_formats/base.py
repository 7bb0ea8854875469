"""What a reader provides, and what reading a log gives."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rltrack.errors import InputError
from rltrack.log_formats.returns import Returns

if TYPE_CHECKING:
    import numpy as np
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


class Series(NamedTuple):
    """All the scalars of one tag, by step."""

    step: "np.ndarray"
    value: "np.ndarray"
    seconds: "np.ndarray"

    def at(self, index: "np.ndarray | slice") -> "Series":
        return Series(*(column[index] for column in self))


@dataclass(frozen=True, eq=False)
class Log:
    """What was read of one run."""

    episodes: "pd.DataFrame"
    """Return r, length l, seconds t since `t_start`, the step at their end, and any others.

    If `returns` is a series of means, a row is one of those.
    """
    env_id: str | None
    t_start: float | None
    skipped: Sequence[SkippedRow]
    files: frozenset[Path] = frozenset()
    """What it was read from, resolved, so that a run that is named in two ways is read once."""
    formats: tuple[str, ...] = ("monitor files",)
    metrics: dict[str, Series] = field(default_factory=dict)
    """By tag, without a monitor file's columns."""
    returns: Returns | None = None


class UnreadableFile(InputError):
    """A file of which nothing can be used. Its one argument is a SkippedRow."""
