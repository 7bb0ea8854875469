"""manifest.json: all that is needed to start or resume a run, a sweep or a study."""

from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

from pydantic import BaseModel, ValidationError

from rltrack.core.registry import PluginNames, registry
from rltrack.storage.files import DamagedFileError, read_json, write_json

MANIFEST = "manifest.json"

Data: TypeAlias = dict[str, Any]
"""Configs stay plain data here, since loading one imports the code that it names."""


class StoredCell(BaseModel, frozen=True):
    """One config of a sweep."""

    label: str
    method: str
    varied: Data
    config: Data
    pinned: Data


class StoredDefinition(BaseModel, frozen=True):
    """What a study's `Definition` is loaded from."""

    base: Data = {}
    tune: Data = {}
    given: dict[str, Data] = {}
    amendments: list[Data] = []
    pinned: Data = {}


class Manifest(BaseModel, frozen=True, extra="allow"):
    """Each kind sets the fields that it needs. The defaults also stand for what old files lack."""

    kind: Literal["run", "sweep", "study", "import", "track"]
    config: Data = {}
    """A run's. A sweep, an import and a tracked script have only their `loggers` here."""
    total_steps: int | None = None
    """A run's. It is more than its config's `steps` once the run has been extended."""
    pinned: Data = {}
    """The values that the references in a run's config had when it began."""
    sweep: Data = {}
    cells: list[StoredCell] = []
    definition: StoredDefinition = StoredDefinition()
    scheduler: str | None = None
    workers: int | None = None
    """These two are a run's. A sweep and a study have them among their own keys."""
    slurm: Data = {}
    digest: str | None = None
    """Of an import's episodes."""
    stored_code: bool = False
    """Whether it was started with --stored-code, and so goes on with its own copies."""
    plugins: PluginNames | None = None
    variables: dict[str, str] = {}
    """A checksum of each environment variable that shapes its results."""
    earlier: dict[str, list[Any]] = {}
    """The values that keys had before it was amended or extended."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.model_validate(read_json(folder / MANIFEST))
        except ValidationError as error:
            first = error.errors()[0]
            reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}."
            raise DamagedFileError(folder / MANIFEST, reason) from None

    def with_plugins(self) -> Self:
        """With the plugins that names stand for now, so that they keep their meaning."""
        return self.model_copy(update={"plugins": registry().plugin_names()})

    def write(self, folder: Path) -> None:
        write_json(folder / MANIFEST, self.as_data())

    def as_data(self) -> Data:
        exclude = None if self.stored_code else {"stored_code"}
        return self.model_dump(exclude_unset=True, exclude=exclude)

    @property
    def own_scheduler(self) -> str | None:
        return self.scheduler or (self.sweep or self.definition.tune).get("scheduler")

    @property
    def loggers(self) -> list[Data] | None:
        config = self.definition.base if self.kind == "study" else self.config
        return loggers if isinstance(loggers := config.get("loggers"), list) else None
