"""What a user has said about a run. It has a file of its own, which no training process writes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self, TypeVar

from pydantic import BaseModel, ValidationError

from rltrack.store.files import DamagedFileError, read_json, write_json
from rltrack.store.stored_run import StoredRun

Run = TypeVar("Run", bound=StoredRun)

LABELS = "labels.json"


class Agreed(BaseModel):
    """What a run and its MLflow run last had in common. It tells which of them has changed."""

    tags: dict[str, str] = {}
    is_deleted: bool = False


class Labels(BaseModel):
    tags: dict[str, str] = {}
    note: str = ""
    deleted_parts: list[str] = []
    """The folders, such as `seed-1`, whose runs are in MLflow's bin."""
    agreed: dict[str, Agreed] = {}
    """By MLflow's run id."""
    optuna_is_behind: bool = False
    """Whether its Optuna study may still have an earlier name."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls(**read_json(folder / LABELS))
        except FileNotFoundError:
            return cls(tags={}, deleted_parts=[], agreed={})
        except ValidationError as error:
            raise DamagedFileError(folder / LABELS, "it does not hold a run's labels.") from error

    def write(self, folder: Path) -> None:
        write_json(folder / LABELS, self.model_dump())

    def written_tags(self) -> list[str]:
        """As they are typed: `baseline`, or `paper=icml`."""
        return [f"{key}={value}" if value else key for key, value in self.tags.items()]


def counted(parts: Iterable[Run]) -> list[Run]:
    """Those parts of one run that have not been deleted in MLflow, nor lie in one that has."""
    listed = list(parts)
    if not listed or not (top := listed[0].info).parent:
        return listed
    while top.parent:
        top = top.parent
    deleted = [top.folder / part for part in Labels.read(top.folder).deleted_parts]
    return [one for one in listed if not any(map(one.info.folder.is_relative_to, deleted))]
