"""The record of a seed, group, trial, sweep or study: what everything that reads a run gets."""

import os
import re
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self, cast

from pydantic import TypeAdapter, ValidationError

from rltrack.core.episode import DEMOS_RETURN
from rltrack.core.logger import RunInfo, Status
from rltrack.core.tags import Tag
from rltrack.errors import InputError
from rltrack.log_formats.returns import Kind
from rltrack.storage.files import DamagedFileError, read_json
from rltrack.storage.home import Home
from rltrack.storage.journal import Journal
from rltrack.storage.summary import Summary

if TYPE_CHECKING:
    import pandas as pd


RECORD = "record.json"
TRIALS = "trials.json"
EPISODES = "episodes.monitor.csv"
MEAN_RETURNS = "mean_returns.csv"
"""In the same format, where another tool logged means in place of episodes."""
CODE = "code"

_ENDED = ("FINISHED", "FAILED", "KILLED")


@dataclass(frozen=True)
class RunRecord:
    """A run as it was when it was read. One whose process has died still says RUNNING."""

    is_local: ClassVar[bool] = True
    """False if it was read from MLflow. Its folder then has only what `file` has fetched."""

    info: RunInfo
    status: Status
    error: str | None
    summary: Summary
    _: KW_ONLY
    attempts: int = 0
    """How often it has been started."""
    place: str | None = None
    """Where its folder was, when that last mattered."""
    is_renamed: bool = False
    """Whether its record still has the name of another folder."""
    is_copy: bool = False
    """Whether that other folder is still there, with the same uid."""

    @classmethod
    def read(cls, folder: Path, parent: RunInfo | None = None) -> Self:
        if parent is None and is_started(folder.parent):
            parent = cls.read(folder.parent).info
        data = read_json(folder / RECORD)
        home = parent.home if parent else folder.parent.parent
        try:
            data["info"] |= {"folder": folder, "home": home, "parent": parent}
            run = _SHAPE.validate_python(data)
        except (KeyError, TypeError, ValidationError) as error:
            raise DamagedFileError(folder / RECORD, "it is not a run's record.") from error
        if (info := _named_after_folder(run.info)) is not run.info:
            is_copy = has_same_uid(_place_of(run.info), run.info)
            run = replace(run, info=info, is_renamed=True, is_copy=is_copy)
        return cast(Self, run)

    @classmethod
    def find(cls, folder: Path, parent: RunInfo | None = None) -> Self | None:
        """As `read`, but None if the run has not started."""
        return cls.read(folder, parent) if is_started(folder) else None

    @classmethod
    def named(cls, home: Home, name: str) -> Self:
        if not is_started(home.find(name)):
            raise InputError(f"{name!r} has not started. `rltrack resume` starts it.")
        return cls.read(home.find(name))

    @property
    def folder(self) -> Path:
        return self.info.folder

    @property
    def has_ended(self) -> bool:
        """Whether it has finished, failed or been stopped."""
        return self.status in _ENDED

    @property
    def is_finished(self) -> bool:
        return self.status == "FINISHED"

    @property
    def seed(self) -> int | None:
        """Its number. A parent has none, and nor has a tracked run."""
        return seed_of(self.info)

    @property
    def uids(self) -> list[str]:
        return uids_of(self.info)

    def children(self) -> list[Self]:
        folders = [] if self.info.kind == "seed" else child_folders(self.folder)
        return [self.read(folder, self.info) for folder in folders]

    def family(self) -> list[Self]:
        """Itself and all under it, parents first."""
        return [self, *(run for child in self.children() for run in child.family())]

    def seeds(self) -> list[Self]:
        """The seeds that stand for it. For a study they are those of `representative`."""
        if self.info.kind == "seed":
            return [self]
        if self.info.kind == "sweep":
            return [seed for cell in self.children() for seed in cell.seeds()]
        if self.info.kind != "study":
            return self.children()
        if not (representative := self.summary.representative):
            raise InputError(f"The study {self.info.name!r} {self.summary.lack_of_winner}")
        return self.read(self.folder / representative, self.info).seeds()

    def file(self, name: str) -> Path | None:
        """An artifact, such as `videos/best.mp4`, if the run has it."""
        return self.folder / name if (self.folder / name).is_file() else None

    def metrics(self) -> dict[str, "pd.Series"]:
        """Each metric, indexed by step."""
        import pandas as pd

        points = Journal(self.folder).points()
        return {key: pd.Series(values, dtype=float) for key, values in points.items()}

    def metric(self, key: str) -> "pd.Series":
        """Indexed by step, and empty if it was never logged."""
        import pandas as pd

        return self.metrics().get(key, pd.Series())

    def episodes(self) -> "pd.DataFrame":
        """A seed's training episodes: return r, length l, seconds t, and the step at their end."""
        return self.returns().iloc[: 0 if self.summary.has_mean_returns else None]

    def returns(self) -> "pd.DataFrame":
        """Its episodes, or in the same columns the means that it logged in their place."""
        from rltrack.log_formats.monitor import read_monitor

        name = returns_file(self.summary.returns_kind)
        return read_monitor(self.file(name) or self.folder / name).episodes


_SHAPE = TypeAdapter(RunRecord)


def returns_file(kind: Kind | None) -> str:
    return EPISODES if kind in (None, "episodes") else MEAN_RETURNS


def is_started(folder: Path) -> bool:
    """Whether the run has a record yet. Before that, it has at most a manifest."""
    return (folder / RECORD).exists()


def has_ended(folder: Path) -> bool:
    """As `RunRecord.has_ended`, for those who ask often: it reads no parent's record."""
    return is_started(folder) and read_json(folder / RECORD)["status"] in _ENDED


def is_finished(folder: Path) -> bool:
    return is_started(folder) and RunRecord.read(folder).is_finished


def seed_of(run: RunInfo) -> int | None:
    tag = run.tags.get(Tag.SEED)
    return None if tag is None else int(tag)


def uids_of(run: RunInfo) -> list[str]:
    """Its own, and then those of the runs that it is a copy of."""
    return [run.uid, *run.tags.get(Tag.COPIED_FROM, "").split()]


def has_same_uid(folder: Path, run: RunInfo) -> bool:
    """Whether `folder` is not the run's, and yet holds a record with its uid."""
    return read_identity(folder).uid == run.uid and not folder.samefile(run.folder)


class Identity(NamedTuple):
    uid: str | None
    name: str | None


def read_identity(folder: Path) -> Identity:
    """As the folder's record has it, if it has one that can be read."""
    try:
        info = read_json(folder / RECORD)["info"]
        return Identity(str(info["uid"]), str(info["name"]))
    except (OSError, InputError, KeyError, TypeError):
        return Identity(None, None)


def _named_after_folder(info: RunInfo) -> RunInfo:
    """Users rename and copy folders, and the folder's name is the one that they type."""
    old = info.tags.get(Tag.NAME, "")
    own = info.folder.name if info.name == old else old
    new = info.parent.tags.get(Tag.NAME, old) if info.parent else own
    if new == old or not old:
        return info
    return replace(info, name=new + info.name.removeprefix(old), tags={**info.tags, Tag.NAME: new})


def _place_of(info: RunInfo) -> Path:
    """Where its record says that it is."""
    within = info.folder.relative_to(info.home).parts[2:]
    return info.home.joinpath("runs", info.tags[Tag.NAME], *within)


def child_folders(folder: Path) -> list[Path]:
    """In the order of the numbers in their names."""
    with os.scandir(folder) if folder.is_dir() else nullcontext(()) as entries:
        folders = [folder / entry.name for entry in entries if entry.is_dir()]
    children = (child for child in folders if is_started(child))
    return sorted(children, key=lambda child: re.sub(r"\d+", lambda n: n[0].zfill(12), child.name))


def was_stopped(seed: RunRecord | None) -> bool:
    """Whether a rule or a callback has ended its training early, as when it solved the env."""
    return bool(seed and seed.summary.stop_reason)


def demos_returns(seeds: Iterable[RunRecord]) -> list[float]:
    """The mean return of each set of demonstrations that any of them had."""
    taught = (seed for seed in seeds if seed.info.params.get("demos.source"))
    return sorted({value for seed in taught for value in seed.metric(DEMOS_RETURN)})
