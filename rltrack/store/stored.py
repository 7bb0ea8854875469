"""Reading a study, trial, group or seed from its folder."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from rltrack.errors import InputError
from rltrack.plugin.logger import RunInfo, Status
from rltrack.store.files import read_json
from rltrack.store.home import Home
from rltrack.store.journal import Journal
from rltrack.store.mlflow_store import read_link

if TYPE_CHECKING:
    import pandas as pd

RECORD = "record.json"
TRIALS = "trials.json"
MODEL = "model"
EPISODES = "episodes.monitor.csv"


@dataclass(frozen=True)
class StoredRun:
    """What its record said when it was read. A run that has died still says RUNNING."""

    info: RunInfo
    status: Status
    error: str | None
    summary: dict[str, Any]

    @classmethod
    def read(cls, folder: Path, parent: RunInfo | None = None) -> Self:
        if parent is None and (folder.parent / RECORD).exists():
            parent = cls.read(folder.parent).info
        data = read_json(folder / RECORD)
        home = parent.home if parent else folder.parent.parent
        info = RunInfo(**data["info"], folder=folder, home=home, parent=parent)
        return cls(info, data["status"], data["error"], data["summary"])

    @classmethod
    def named(cls, home: Home, name: str) -> Self:
        if not (home.find(name) / RECORD).exists():
            raise InputError(f"{name!r} has not started. `rltrack resume` starts it.")
        return cls.read(home.find(name))

    @property
    def folder(self) -> Path:
        return self.info.folder

    @property
    def seed(self) -> int | None:
        """Its number. A parent has none, and nor has a tracked run."""
        tag = self.info.tags.get("rltrack.seed")
        return None if tag is None else int(tag)

    @property
    def run_id(self) -> str | None:
        """In the MLflow store in use; None until it has arrived there."""
        return read_link(self.folder, self.info.home).get("run_id")

    def children(self) -> list[Self]:
        return [self.read(folder, self.info) for folder in child_folders(self.folder)]

    def seeds(self) -> list[Self]:
        """The seeds that stand for it. For a study they are those of `representative`."""
        if self.info.kind == "seed":
            return [self]
        if self.info.kind != "study":
            return self.children()
        if not (representative := self.summary.get("representative")):
            raise InputError(f"The study {self.info.name!r} has no winner yet.")
        return self.read(self.folder / representative, self.info).seeds()

    def file(self, name: str) -> Path | None:
        """An artifact, such as `videos/best.mp4`, if the run has it."""
        return self.folder / name if (self.folder / name).is_file() else None

    def metrics(self) -> dict[str, "pd.Series"]:
        """Each metric, indexed by step."""
        import pandas as pd

        points: dict[str, dict[int, float]] = defaultdict(dict)
        for event, _ in Journal(self.folder).read():
            if event["event"] == "metrics":
                for key, value in event["values"].items():
                    points[key][event["step"]] = value
        return {key: pd.Series(values, dtype=float) for key, values in points.items()}

    def metric(self, key: str) -> "pd.Series":
        import pandas as pd

        return self.metrics().get(key, pd.Series())

    def episodes(self) -> "pd.DataFrame":
        """A seed's training episodes: return r, length l, seconds t, and the step at their end."""
        from rltrack.store.monitor import read_monitor

        return read_monitor(self.folder / EPISODES).episodes


def child_folders(folder: Path) -> list[Path]:
    """In the order of the numbers in their names."""
    children = (record.parent for record in folder.glob(f"*/{RECORD}"))
    return sorted(children, key=lambda child: re.sub(r"\d+", lambda n: n[0].zfill(12), child.name))
