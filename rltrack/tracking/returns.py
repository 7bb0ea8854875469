"""The returns among a running script's scalars, stored as `plot` and `compare` read them."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from math import fsum, isfinite

from rltrack.log_formats.base import Scalar
from rltrack.log_formats.returns import WINDOW, Returns, choose_returns, is_usual
from rltrack.storage.monitor_writer import MonitorWriter
from rltrack.storage.record import returns_file
from rltrack.system.windows import once_closed
from rltrack.tracking.writer import RunWriter


class ReturnLog:
    """Unless a tag is `asked` for, the choice may change as more tags appear.

    `log_metrics` gets `train/rolling_return`, or `eval/return_mean` of evaluations.
    """

    def __init__(
        self,
        writer: RunWriter,
        asked: str | None = None,
        log_metrics: Callable[[int, Mapping[str, float]], None] | None = None,
    ) -> None:
        self.counts: Counter[str] = Counter()
        """The number of points of every tag."""
        self.returns: Returns | None = None
        self._writer = writer
        self._asked = asked
        self._asked_tag = asked and Returns.parse(asked).tag
        self._log_metrics = log_metrics or writer.metrics
        self._points: defaultdict[str, list[Scalar]] = defaultdict(list)
        self._file: MonitorWriter | None = None
        self._written = 0
        self._began = time.monotonic()

    @property
    def points(self) -> list[Scalar]:
        """Of the chosen tag, as they were logged."""
        return self._points[self.returns.tag] if self.returns else []

    @property
    def final_return(self) -> float | None:
        """So far. It is NaN if the script has logged that."""
        return self.mean_at(len(self.points) - 1) if self.points else None

    def mean_at(self, index: int) -> float:
        """The mean of the episodes up to that point, or the point itself if it is a mean."""
        window = 1 if self.returns and self.returns.is_mean else WINDOW
        values = [point.value for point in self.points[max(index + 1 - window, 0) : index + 1]]
        return (fsum(values) if all(map(isfinite, values)) else sum(values)) / len(values)

    def add(self, scalars: Iterable[Scalar], env_id: str | None = None) -> None:
        """Take all that one read has given, and store the returns among it."""
        now = time.monotonic() - self._began
        for scalar in scalars:
            self.counts[scalar.tag] += 1
            if scalar.tag == self._asked_tag or is_usual(scalar.tag):
                is_timed = isfinite(scalar.seconds)
                self._points[scalar.tag].append(
                    scalar if is_timed else scalar._replace(seconds=now)
                )
        if (chosen := choose_returns(self.counts, self._asked)) and chosen != self.returns:
            self._begin(chosen, env_id or "")
        if self.returns and self._file and self._written < len(self.points):
            self._write(self.returns, self._file)

    def close(self) -> None:
        if self.returns and self._file:
            self._file.close()
            self._writer.artifact(returns_file(self.returns.kind))
            self._writer.summarize(**self.returns.summary(len(self.points), self.final_return))

    def _begin(self, returns: Returns, env_id: str) -> None:
        folder = self._writer.folder
        if self.returns and self._file:
            self._file.close()
            once_closed((folder / returns_file(self.returns.kind)).unlink)
        start_time = self._writer.reader().info.start_time
        self._file = MonitorWriter(folder / returns_file(returns.kind), env_id, start_time)
        self.returns, self._written = returns, 0

    def _write(self, returns: Returns, file: MonitorWriter) -> None:
        points, lengths = self.points, self._points[returns.length_tag or ""]
        for index in range(self._written, len(points)):
            _, step, value, seconds = points[index]
            length = step - (points[index - 1].step if index else 0)
            if index < len(lengths) and lengths[index].step == step:
                length = int(lengths[index].value) if isfinite(lengths[index].value) else length
            if isfinite(value):
                file.write(value, max(length, 0), seconds, step)
            if index + 1 == len(points) or points[index + 1].step != step:
                self._log_metrics(step, {returns.metric: self.mean_at(index)})
        file.flush()
        self._written = len(points)
        self._writer.summarize(
            steps=max(point.step for point in points[-WINDOW:]),
            **returns.summary(len(points), self.final_return) | {"final_return": None},
        )
