import sys
from collections.abc import Mapping, Sequence
from functools import cache

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from rltrack import Logger, Point

_SHOWN = {
    "train/rolling_return": "train",
    "eval/return_mean": "eval",
    "study/best_value": "best",
    "time/steps_per_second": "steps/s",
}


class ConsoleLogger(Logger):
    """Shows progress on stderr: bars on a terminal, plain lines anywhere else."""

    interval = 0.25

    def start(self) -> None:
        self.total = 0
        self.step = 0
        self.printed_tenths = 0
        self.latest: dict[str, float] = {}
        self.bar: TaskID | None = None

    def tags(self, tags: Mapping[str, str]) -> None:
        total = tags.get("rltrack.total_steps") or tags.get("rltrack.total_trials")
        self.total = int(total or self.total)
        is_in_group = self.run.kind == "seed" and self.run.parent
        if total and self.bar is None and sys.stderr.isatty() and not is_in_group:
            _bars().start()
            self.bar = _bars().add_task(self.run.name, total=self.total, figures=self._figures())

    def metrics(self, points: Sequence[Point]) -> None:
        self.step = max(self.step, points[-1].step)
        self.latest |= {point.key: point.value for point in points if point.key in _SHOWN}
        if self.bar is not None:
            _bars().update(self.bar, completed=self.step, figures=self._figures())
        elif self.total and not self.run.parent and self.run.kind != "study":
            tenths = 10 * self.step // self.total
            if tenths > self.printed_tenths:
                self.printed_tenths = tenths
                self.message(f"{self.run.name}: {self._figures()}")

    def message(self, text: str) -> None:
        if sys.stderr.isatty():
            _bars().console.print(text, markup=False, highlight=False, emoji=False)
        else:
            print(text, file=sys.stderr, flush=True)

    def finish(self, status: str, error: str | None) -> None:
        if self.bar is not None:
            _bars().remove_task(self.bar)
            if not _bars().tasks:
                _bars().stop()

    def _figures(self) -> str:
        unit = "trials" if self.run.kind == "study" else "steps"
        shown = [
            f"{label} {self.latest[key]:,.{0 if abs(self.latest[key]) >= 100 else 2}f}"
            for key, label in _SHOWN.items()
            if key in self.latest
        ]
        return "  ".join([f"{self.step:,}/{self.total:,} {unit}", *shown])


@cache
def _bars() -> Progress:
    """A terminal has room for one live display, so all runs share it."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=None),
        TimeRemainingColumn(compact=True),
        TextColumn("{task.fields[figures]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
