"""What analysis and loading need of a run, whether it is read from its folder or from MLflow."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from rltrack.plugin.logger import RunInfo, Status

if TYPE_CHECKING:
    import pandas as pd


class StoredRun(Protocol):
    @property
    def info(self) -> RunInfo: ...

    @property
    def status(self) -> Status: ...

    @property
    def summary(self) -> dict[str, Any]: ...

    @property
    def seed(self) -> int | None:
        """Its number. A parent has none, and nor has a tracked run."""

    def children(self) -> Sequence["StoredRun"]: ...

    def seeds(self) -> Sequence["StoredRun"]:
        """The seeds that stand for it. For a study they are those of its winner."""

    def file(self, name: str) -> Path | None:
        """An artifact, such as `videos/best.mp4`, if the run has it."""

    def metrics(self) -> dict[str, "pd.Series"]: ...

    def metric(self, key: str) -> "pd.Series":
        """Indexed by step, and empty if it was never logged."""


def was_stopped(seed: StoredRun | None) -> bool:
    """Whether a rule or a callback has ended its training early, as when it solved the env."""
    return bool(seed and seed.summary.get("stop_reason"))
