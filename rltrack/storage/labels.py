"""What a user has said about a run. It has a file of its own, which no training process writes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self, TypeVar

from pydantic import BaseModel, ValidationError

from rltrack.core.logger import RunInfo
from rltrack.storage.files import DamagedFileError, read_json, write_json
from rltrack.storage.record import RunRecord

Run = TypeVar("Run", bound=RunRecord)

LABELS = "labels.json"
OPTUNA_IS_BEHIND = ".optuna-is-behind"
"""An empty file that stands for that label where the disk had no room to write it."""
TOP = "."
"""Among the paths of a run's parts, that of the run itself."""


class Agreed(BaseModel):
    """What a run and its MLflow run last had in common. It tells which of them has changed."""

    tags: dict[str, str] = {}
    is_deleted: bool = False


class PartLabels(BaseModel):
    tags: dict[str, str] = {}
    note: str = ""

    def written_tags(self) -> list[str]:
        """As they are typed: `baseline`, or `paper=icml`."""
        return [f"{key}={value}" if value else key for key, value in self.tags.items()]


class Labels(PartLabels):
    """Of a top-level run, and of all under it."""

    parts: dict[str, PartLabels] = {}
    """By their folders, such as `trial-3`."""
    deleted_parts: list[str] = []
    """The folders, such as `seed-1`, whose runs are in MLflow's bin."""
    agreed: dict[str, Agreed] = {}
    """By MLflow's run id."""
    optuna_is_behind: bool = False
    """Whether its Optuna study may still have an earlier name."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            labels = cls(**read_json(folder / LABELS))
        except FileNotFoundError:
            labels = cls(tags={}, deleted_parts=[], agreed={})
        except ValidationError as error:
            raise DamagedFileError(folder / LABELS, "it does not hold a run's labels.") from error
        labels.optuna_is_behind |= (folder / OPTUNA_IS_BEHIND).exists()
        return labels

    def write(self, folder: Path) -> None:
        parts = {path: one for path, one in self.parts.items() if one.tags or one.note}
        write_json(folder / LABELS, self.model_copy(update={"parts": parts}).model_dump())
        (folder / OPTUNA_IS_BEHIND).unlink(missing_ok=True)

    def of(self, part: str) -> PartLabels:
        return self if part == TOP else self.parts.setdefault(part, PartLabels())


def labels_of(run: RunInfo) -> PartLabels:
    top = _top_of(run).folder
    return Labels.read(top).of(run.folder.relative_to(top).as_posix())


def counted(parts: Iterable[Run]) -> list[Run]:
    """Those parts of one run that have not been deleted in MLflow, nor lie in one that has.

    A study's seeds always count: its interval holds only if none is dropped for its score.
    """
    listed = list(parts)
    if not listed or not listed[0].info.parent:
        return listed
    top = _top_of(listed[0].info)
    if top.kind == "study" and listed[0].info.kind == "seed":
        return listed
    deleted = [top.folder / part for part in Labels.read(top.folder).deleted_parts]
    return [one for one in listed if not any(map(one.info.folder.is_relative_to, deleted))]


def _top_of(run: RunInfo) -> RunInfo:
    return _top_of(run.parent) if run.parent else run
