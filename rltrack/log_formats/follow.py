"""Finding log files, and following all those of one run while they grow."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Literal

from rltrack.log_formats.base import FileReader, Scalar, SkippedRow
from rltrack.log_formats.returns import Returns
from rltrack.log_formats.tables import MonitorReader, ProgressReader, Row, episode_scalars

Format = Literal["monitor", "events", "progress", "evaluations"]
"""Of a tag that is in several, an import prefers the first."""

_NAMES: dict[Format, re.Pattern[str]] = {
    "events": re.compile(r".*tfevents(?!.*\.profile-empty$).*"),
    "progress": re.compile(r"progress\.(csv|txt)"),
    "evaluations": re.compile(r"evaluations\.npz"),
    "monitor": re.compile(r".*monitor\.csv"),
}
_NO_LOGS_INSIDE = ("__pycache__", "node_modules", "site-packages")
EVALUATION_NAME = re.compile(r"eval(uation)?s?([._-](logs?|envs?|\d+))?([._-]monitor(\.csv)?)?")


def format_of(name: str) -> Format | None:
    """By a file's name alone. macOS leaves a hidden `._name` beside each file that it copies."""
    found = (key for key, pattern in _NAMES.items() if pattern.fullmatch(name.lower()))
    return None if name.startswith("._") else next(found, None)


def find_log_files(folder: Path, unless_beside: str = "") -> list[Path]:
    """At any depth, but not in hidden folders or Python environments.

    A subfolder that holds a file called `unless_beside` is left out, with all under it.
    """
    found = []
    for place, folders, names in os.walk(folder):
        if unless_beside in names and Path(place) != folder:
            folders.clear()
            continue
        folders[:] = [one for one in folders if not (one[0] == "." or one in _NO_LOGS_INSIDE)]
        found += [Path(place, name) for name in names if format_of(name)]
    return sorted(found)


def reader_for(path: Path, log_format: Format | None = None, skip_bytes: int = 0) -> FileReader:
    match log_format or format_of(path.name):
        case "events":
            from rltrack.log_formats.tensorboard import EventReader

            return EventReader(path, skip_bytes)
        case "evaluations":
            from rltrack.log_formats.evaluations import EvaluationsReader

            return EvaluationsReader(path)
        case "monitor":
            return MonitorReader(path, skip_bytes)
    return ProgressReader(path, skip_bytes)


@dataclass(slots=True)
class _Latest:
    """Of one tag."""

    reader: FileReader
    step: int
    count: int = 0
    offset: int = 0
    seconds: float = 0

    def is_followed_by(self, other: FileReader) -> bool:
        """Whether that file was begun after this point was logged."""
        began, next_began = self.reader.t_start, other.t_start
        return began is not None and next_began is not None and next_began > began + self.seconds


class RunReader:
    """The scalars of all the files of one run, each once.

    A script may log a tag in two formats, as Stable-Baselines3 does, and the second is then left
    out. Monitor files are the workers of one run, so their steps add up. If steps begin again, in
    one file or in the next, as at each call of `learn`, they count on from where they were.
    """

    def __init__(self) -> None:
        self.readers: dict[Path, FileReader] = {}
        self._latest: dict[str, _Latest] = {}
        self._monitor_steps = 0

    def add(self, path: Path, skip_bytes: int = 0) -> None:
        """Nothing changes if it already follows that file."""
        if path not in self.readers:
            self.readers[path] = reader_for(path, skip_bytes=skip_bytes)

    @property
    def env_id(self) -> str | None:
        return next(filter(None, (reader.env_id for reader in self.readers.values())), None)

    @property
    def skipped(self) -> list[SkippedRow]:
        return [row for reader in self.readers.values() for row in reader.skipped]

    def read(self, *, is_complete: bool = False) -> Iterator[Scalar]:
        """What is new. Pass `is_complete` once, after the script has ended."""
        yield from self._read_monitors(is_complete)
        for reader in self.readers.values():
            if not isinstance(reader, MonitorReader):
                rename = cache(partial(self._full_tag, reader.path.parent))
                yield from self.read_file(reader, is_complete, rename)

    def read_file(
        self, reader: FileReader, is_complete: bool, rename: Callable[[str], str] = str
    ) -> Iterator[Scalar]:
        try:
            for scalar in reader.read(is_complete=is_complete):
                tag, step = rename(scalar.tag), scalar.step
                if (latest := self._latest.get(tag)) is None:
                    latest = self._latest[tag] = _Latest(reader, step)
                elif latest.reader is reader or (
                    type(latest.reader) is type(reader) and latest.is_followed_by(reader)
                ):
                    if latest.count > 1 and 0 < latest.step >= 2 * step:
                        latest.offset, latest.count = latest.offset + latest.step, 0
                elif type(latest.reader) is type(reader):
                    latest.offset = latest.count = 0
                elif step <= latest.step + latest.offset:
                    continue
                latest.reader, latest.step, latest.count = reader, step, latest.count + 1
                latest.seconds = scalar.seconds
                is_changed = latest.offset or tag != scalar.tag
                yield scalar._replace(tag=tag, step=step + latest.offset) if is_changed else scalar
        except OSError as error:
            _note_unreadable(reader, error, is_complete)

    def _full_tag(self, folder: Path, tag: str) -> str:
        """Writers for evaluations, and those of `add_scalars`, repeat the tags of others."""
        folders = {path.parent for path in self.readers}
        is_evaluation = _holds_evaluations(folder, folders) and Returns.parse(tag).is_training
        is_line = folder.parent in folders and folder.name.startswith(f"{tag.replace('/', '_')}_")
        return f"{folder.name}/{tag}" if is_evaluation or is_line else tag

    def _read_monitors(self, is_complete: bool) -> Iterator[Scalar]:
        monitors = [one for one in self.readers.values() if isinstance(one, MonitorReader)]
        folders = {one.path.parent for one in monitors}
        episodes: list[tuple[float, bool, Row]] = []
        for one in monitors:
            is_named = bool(EVALUATION_NAME.fullmatch(one.path.name.lower()))
            is_evaluation = is_named or _holds_evaluations(one.path.parent, folders)
            try:
                for row in one.episodes(is_complete):
                    episodes.append(((one.t_start or 0) + row["t"], is_evaluation, row))
            except OSError as error:
                _note_unreadable(one, error, is_complete)
        for _, is_evaluation, row in sorted(episodes, key=lambda episode: episode[0]):
            self._monitor_steps += 0 if is_evaluation else int(row["l"])
            yield from episode_scalars(
                "eval" if is_evaluation else "train", row, self._monitor_steps
            )


def _holds_evaluations(folder: Path, all_folders: set[Path]) -> bool:
    """A whole run may be called `test`."""
    name = folder.name.lower()
    beside = (folder.parent in (other, other.parent) for other in all_folders - {folder})
    return bool(EVALUATION_NAME.fullmatch(name)) or (name == "test" and any(beside))


def _note_unreadable(reader: FileReader, error: OSError, is_complete: bool) -> None:
    """While a script runs, it may have a file locked, or be about to replace it."""
    if is_complete:
        reader.skipped.append(SkippedRow(reader.path, None, error.strerror or str(error)))
