"""The base class of loggers, and what they are told about a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

from rltrack.core.options import Options

Kind: TypeAlias = Literal["study", "sweep", "trial", "group", "seed"]
Status: TypeAlias = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]


@dataclass(frozen=True)
class RunInfo:
    """A study, a trial, a group of seeds or one seed."""

    uid: str
    name: str
    kind: Kind
    experiment: str
    description: str
    start_time: float
    params: Mapping[str, Any]
    tags: Mapping[str, str]
    folder: Path
    home: Path
    parent: "RunInfo | None"


class Point(NamedTuple):
    """One value of one metric. `time` is in seconds since the epoch."""

    key: str
    value: float
    step: int
    time: float


class Picture(NamedTuple):
    """A PNG file, logged under a key at a step."""

    key: str
    path: Path
    step: int
    time: float


class Histogram(NamedTuple):
    """Values logged under a key at a step, counted in equal bins from the lowest to the highest."""

    key: str
    counts: Sequence[int]
    low: float
    high: float
    mean: float
    std: float
    step: int
    time: float


class Logger:
    """Receives one run's journal, off the training thread, parents before their children.

    A call that raises is made again later, on a new instance, and after a crash the latest calls
    may be repeated. So `start` must accept a run that it has seen before.
    """

    Config: ClassVar[type[Options]] = Options
    interval: ClassVar[float] = 5.0
    """Seconds between deliveries."""
    takes_models: ClassVar[bool] = False
    """Whether a finished run should export its best policy, as the artifact `model/MLmodel`."""

    config: Any

    def __init__(self, config: Options, run: RunInfo) -> None:
        self.config = config
        self.run = run

    @classmethod
    def destination(cls, config: Any, home: Path) -> str:
        """Where the data goes, if that can change. A new destination gets the whole journal."""
        return ""

    def start(self) -> None:
        """Called before anything else."""

    def metrics(self, points: Sequence[Point]) -> None:
        """Metrics, in the order they were measured. Each key's steps rise, except in a repeat."""

    def retract(self, steps: Mapping[str, int]) -> None:
        """Forget each key's points from its step on: a resumed run has gone another way."""

    def tags(self, tags: Mapping[str, str]) -> None:
        """Facts about the run that are new or have changed."""

    def message(self, text: str) -> None:
        """Something that the user should read."""

    def artifact(self, path: Path, name: str) -> None:
        """A new or changed file, with its name in the run, such as `videos/best.mp4`."""

    def sample_system_metrics(self) -> None:
        """Measure the machine's load. Called every `interval` in a live run, never by `sync`."""

    def finish(self, status: Status, error: str | None) -> None:
        """The run has ended. If it is resumed, a new instance is started."""


class MediaLogger(Logger):
    """Also shows what callbacks draw. Others get pictures as artifacts, and no histograms."""

    def picture(self, picture: Picture) -> None:
        """Each key's steps rise, except in a repeat."""

    def histogram(self, histogram: Histogram) -> None:
        """Each key's steps rise, except in a repeat."""

    def retract_media(self, step: int) -> None:
        """Forget pictures and histograms from this step on: a resumed run will log them anew."""
