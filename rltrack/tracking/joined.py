"""`rltrack.track` in a script that rltrack has started: it adds to that script's run.

The script appends its scalars to a file, which the job reads as it does any other log.
"""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from rltrack.config.secrets import References
from rltrack.log_formats.base import FileReader, Scalar
from rltrack.tracking.external import ScriptRun
from rltrack.tracking.media import as_numbers
from rltrack.tracking.writer import RunWriter

RUN_FOLDER = "RLTRACK_RUN_FOLDER"
"""The environment variable that tells a script of its run."""
JOINED = "tracked"


class JoinedRun(ScriptRun):
    """The script's first call of `track` gives the returns. A second logs under `track-2/`."""

    def __init__(self, folder: Path, env_id: str, params: Mapping[str, Any]) -> None:
        self.writer = RunWriter(folder, reopens=False)
        self.name = self.writer.reader().info.name
        self._began = time.monotonic()
        (folder / JOINED).mkdir(exist_ok=True)
        for number in count(1):
            with suppress(FileExistsError):
                self._file = (folder / JOINED / f"{number}.jsonl").open("x", 1, "utf-8")
                break
        self._prefix = f"track-{number}/" if number > 1 else ""
        self._file.write(f"{json.dumps(env_id)}\n")
        shown = {key: References().conceal(params[key], tuple(key.split("."))) for key in params}
        self.writer.artifact(f"{JOINED}/{number}.params.json", json.dumps(shown, indent=1))

    def add_episode(self, score: float, length: int) -> None:
        self.log_metrics({"train/episode_return": score, "train/episode_length": length}, None)

    def log_metrics(self, values: Mapping[str, Any], step: int | None) -> None:
        self._check_open()
        named = {self._prefix + key: value for key, value in as_numbers(values).items()}
        row = [self.steps if step is None else int(step), time.monotonic() - self._began, named]
        self._file.write(f"{json.dumps(row)}\n")

    def finish(self, error: BaseException | None = None) -> None:
        """How the run has ended is for the script's exit code to say."""
        self.is_open = False
        self._file.close()


def folder_to_join() -> Path | None:
    return Path(os.environ[RUN_FOLDER]) if os.environ.get(RUN_FOLDER) else None


def joined_logs(folder: Path) -> list[Path]:
    return sorted((folder / JOINED).glob("*.jsonl"))


class JoinedReader(FileReader):
    format_name = "rltrack.track"

    def read(self, *, is_complete: bool = False) -> Iterator[Scalar]:
        with self.path.open("rb") as file:
            file.seek(self._skip_bytes)
            while (line := file.readline()).endswith(b"\n"):
                self._skip_bytes += len(line)
                match json.loads(line):
                    case [step, seconds, values]:
                        yield from (Scalar(tag, step, one, seconds) for tag, one in values.items())
                    case env_id:
                        self.env_id = env_id
