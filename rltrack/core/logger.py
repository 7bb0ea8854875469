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
    """What a logger knows about its run, as `self.run`.

    Attributes:
        uid: An id that never changes.
        name: The run's name.
        kind: "seed", "group" (of seeds), "trial", "study" or "sweep".
        experiment: The name of its experiment.
        description: A summary, in Markdown.
        start_time: In seconds since the epoch.
        params: Its config, by dotted keys.
        tags: The tags that it started with.
        folder: Its folder.
        home: The home folder.
        parent: The `RunInfo` of the run that it is part of, or None.

    Example:
        class Announcer(rltrack.Logger):
            def start(self):
                if self.run.parent is None:
                    print(self.run.kind, self.run.name, "is in", self.run.folder)
    """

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
    """One value of one metric, as `Logger.metrics` gets it.

    Attributes:
        key: The metric's name.
        value: The number.
        step: The step that it was logged at.
        time: In seconds since the epoch.

    Example:
        key, value, step, time = rltrack.Point("loss/td", 0.25, 1000, 1.7e9)
    """

    key: str
    value: float
    step: int
    time: float


class Picture(NamedTuple):
    """An image, as `MediaLogger.picture` gets it.

    Attributes:
        key: The name that it was logged under.
        path: The PNG file.
        step: The step that it was logged at.
        time: In seconds since the epoch.

    Example:
        def picture(self, picture):
            self.images[picture.key, picture.step] = picture.path.read_bytes()
    """

    key: str
    path: Path
    step: int
    time: float


class Histogram(NamedTuple):
    """Values counted in equal bins, as `MediaLogger.histogram` gets them.

    Attributes:
        key: The name that they were logged under.
        counts: The number of values in each bin.
        low: The lowest value.
        high: The highest value.
        mean: Their mean.
        std: Their standard deviation.
        step: The step that they were logged at.
        time: In seconds since the epoch.

    Example:
        def histogram(self, histogram):
            edges = np.linspace(histogram.low, histogram.high, len(histogram.counts) + 1)
            print(edges, histogram.counts)
    """

    key: str
    counts: Sequence[int]
    low: float
    high: float
    mean: float
    std: float
    step: int
    time: float


class Logger:
    """Sends one run's metrics and files somewhere. It is called off the training thread.

    A parent run is started before its children. A call that raises is retried later on a new
    instance, and after a crash the latest calls may be repeated.

    Attributes:
        Config: Its options, derived from `Options`.
        interval: Seconds between deliveries of new data.
        config: The values of its options.
        run: The `RunInfo` of the run that it logs.

    Example:
        class Printer(rltrack.Logger):
            def start(self):
                print("Started", self.run.name)

            def metrics(self, points):
                print({point.key: point.value for point in points})

            def retract(self, steps):
                print("Ignore the points from", steps)

            def tags(self, tags):
                print(tags)

            def message(self, text):
                print(rltrack.printable(text))

            def artifact(self, path, name):
                print(name, "is at", path)

            def finish(self, status, error):
                print(status, error or "")
    """

    Config: ClassVar[type[Options]] = Options
    interval: ClassVar[float] = 5.0
    takes_models: ClassVar[bool] = False
    """Whether a finished run should export its best policy, as the artifact `model/MLmodel`."""

    config: Any

    def __init__(self, config: Options, run: RunInfo) -> None:
        self.config = config
        self.run = run

    @classmethod
    def destination(cls, config: Any, home: Path) -> str:
        """Return where the data goes, if that can change. A new destination gets the whole run.

        Args:
            config: The values of the logger's options.
            home: The home folder.

        Example:
            @classmethod
            def destination(cls, config, home):
                return config.url
        """
        return ""

    def start(self) -> None:
        """Called first. It must also accept a run that it has seen before."""

    def metrics(self, points: Sequence[Point]) -> None:
        """Log metrics.

        Args:
            points: `Point`s in the order they were measured. Each key's steps rise, unless a call
                is repeated.
        """

    def retract(self, steps: Mapping[str, int]) -> None:
        """Delete points that a resumed run will log again.

        Args:
            steps: For each key, the first step to delete.
        """

    def tags(self, tags: Mapping[str, str]) -> None:
        """Set tags.

        Args:
            tags: Those that are new or have changed.
        """

    def message(self, text: str) -> None:
        """Show a message to the user.

        Args:
            text: The message.
        """

    def artifact(self, path: Path, name: str) -> None:
        """Log a file that is new or has changed.

        Args:
            path: Where it is on disk.
            name: Its name in the run, such as `videos/best.mp4`.
        """

    def sample_system_metrics(self) -> None:
        """Measure the machine's load. Called every `interval` in a live run, never by `sync`."""

    def finish(self, status: Status, error: str | None) -> None:
        """Called when the run has ended. If it is resumed, a new instance is started.

        Args:
            status: "FINISHED", "FAILED" or "KILLED".
            error: What went wrong, or None.
        """


class MediaLogger(Logger):
    """A `Logger` that shows the images and histograms that callbacks log.

    Other loggers get the images as artifacts, and no histograms.

    Attributes:
        config: The values of its options.
        run: The `RunInfo` of the run that it logs.

    Example:
        class Gallery(rltrack.MediaLogger):
            def picture(self, picture):
                print(picture.key, picture.step, picture.path)

            def histogram(self, histogram):
                print(histogram.key, histogram.step, histogram.counts)

            def retract_media(self, step):
                print("Ignore those from step", step)
    """

    def picture(self, picture: Picture) -> None:
        """Log an image.

        Args:
            picture: A `Picture`.
        """

    def histogram(self, histogram: Histogram) -> None:
        """Log a histogram.

        Args:
            histogram: A `Histogram`.
        """

    def retract_media(self, step: int) -> None:
        """Delete the images and histograms that a resumed run will log again.

        Args:
            step: The first step to delete.
        """
