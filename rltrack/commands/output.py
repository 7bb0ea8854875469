"""What a script prints and saves: its run's log, and its artifacts."""

import codecs
import re
import shutil
from collections import deque
from contextlib import suppress
from pathlib import Path

from rltrack.escapes import printable
from rltrack.log_formats.follow import format_of
from rltrack.media.files import drafting
from rltrack.redaction import redact
from rltrack.tracking.media import check_name
from rltrack.tracking.writer import RunWriter

_COLOURS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_LONGEST_LINE = 10_000
_LINES_IN_A_REASON = 15
_MOST_FILES = 1000


class Printed:
    def __init__(self, writer: RunWriter) -> None:
        self._writer = writer
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unfinished = ""
        self._last_lines: deque[str] = deque(maxlen=_LINES_IN_A_REASON)

    def add(self, output: bytes, *, is_complete: bool) -> None:
        *lines, rest = (self._unfinished + self._decoder.decode(output, is_complete)).split("\n")
        self._unfinished = rest[-_LONGEST_LINE:]
        if shown := list(filter(None, map(_as_shown, lines + [rest] * is_complete))):
            self._writer.note("\n".join(shown))
            self._last_lines += shown[-_LINES_IN_A_REASON:]

    def explain(self, reason: str) -> str:
        """Its last line says all that a summary has room for."""
        if not self._last_lines:
            return reason
        *earlier, last = (redact(line)[-500:] for line in self._last_lines)
        before = "".join(f"  {line}\n" for line in [*earlier, last])
        summary = f"{reason} Its last output: {last.strip()}"
        return f"The script's output ends with:\n{before}{summary}" if earlier else summary


def _as_shown(line: str) -> str:
    """A progress bar redraws itself after each carriage return."""
    return printable(_COLOURS.sub("", line.rstrip().rpartition("\r")[2][-_LONGEST_LINE:]))


class Saved:
    """The files under `{dir}`. Its logs stay there too, but have become metrics."""

    def __init__(self, writer: RunWriter, folder: Path) -> None:
        self._writer, self._folder = writer, folder
        self._seen: dict[Path, int] = {}
        self._logged: dict[Path, int] = {}

    def log(self, *, is_complete: bool) -> None:
        """Until then, only the files that have not changed since the last call."""
        before, self._seen = self._seen, self._times()
        for path in sorted(self._seen, key=self._seen.__getitem__)[-_MOST_FILES:]:
            changed_at = self._seen[path]
            is_whole = is_complete or before.get(path) == changed_at
            if is_whole and self._logged.get(path) != changed_at:
                self._logged[path] = changed_at
                self._writer.artifact(path.relative_to(self._writer.folder).as_posix())
        if is_complete and len(self._seen) > _MOST_FILES:
            self._writer.warn_once(f"only the newest {_MOST_FILES:,} files are logged.")

    def log_last_video(self) -> None:
        """Under the name by which summaries, parents and reports know a run's video."""
        if videos := [path for path in self._seen if path.suffix in (".mp4", ".gif")]:
            last = max(videos, key=self._seen.__getitem__)
            name = f"videos/final{last.suffix}"
            with suppress(FileNotFoundError), drafting(self._writer.folder / name) as draft:
                shutil.copyfile(last, draft)
            self._writer.artifact(name)

    def _times(self) -> dict[Path, int]:
        """A link could lead anywhere, and so is not sent to a logger."""
        times = {}
        for path in self._folder.rglob("*"):
            with suppress(OSError, ValueError):
                check_name(path.relative_to(self._folder).as_posix())
                if path.is_file() and not path.is_symlink() and not format_of(path.name):
                    times[path] = path.stat().st_mtime_ns
        return times
