import sys
from collections.abc import Mapping, Sequence

from rich.progress import TaskID

from rltrack import Logger, Point, printable
from rltrack_builtin.loggers.display import display

_CUT = "eval/cut_episodes"
_SHOWN = {
    "train/rolling_return": "train",
    "eval/return_mean": "eval",
    _CUT: "episodes cut",
    "eval/is_success": "success",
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
        self.is_pruned = False
        self.latest: dict[str, float] = {}
        self.bar: TaskID | None = None

    def tags(self, tags: Mapping[str, str]) -> None:
        total = tags.get("rltrack.total_steps") or tags.get("rltrack.total_trials")
        if total:  # a race has no set number of trials, and says none
            self.total = int(total) if total.isdigit() else 0
        self.is_pruned |= "rltrack.pruned" in tags
        is_in_group = self.run.kind == "seed" and self.run.parent
        if total and self.bar is None and sys.stderr.isatty() and not is_in_group:
            display().start()
            self.bar = display().add_task(
                printable(self.run.name), total=self.total or None, figures=self._figures()
            )

    def metrics(self, points: Sequence[Point]) -> None:
        self.step = max(self.step, points[-1].step)
        self.latest |= {point.key: point.value for point in points if point.key in _SHOWN}
        if self.bar is not None:
            display().update(self.bar, completed=self.step, figures=self._figures())
            self._show_trial("running")
        elif self.total and not self.run.parent and self.run.kind != "study":
            tenths = 10 * self.step // self.total
            if tenths > self.printed_tenths:
                self.printed_tenths = tenths
                self.message(f"{self.run.name}: {self._figures()}")

    def message(self, text: str) -> None:
        text = printable(text)
        if sys.stderr.isatty():
            display().console.print(text, markup=False, highlight=False, emoji=False)
        else:
            print(text, file=sys.stderr, flush=True)

    def finish(self, status: str, error: str | None) -> None:
        if self.bar is not None:
            self._show_trial("pruned" if self.is_pruned else status.lower())
            display().remove_task(self.bar)
            if not display().tasks:
                display().stop()
                display().trials.clear()

    def _show_trial(self, state: str) -> None:
        score = self.latest.get("eval/return_mean")
        if self.run.kind == "trial" and self.run.parent and score is not None:
            ranges = [key for key in self.run.parent.params if key.startswith("tune.space.")]
            keys = [key.removeprefix("tune.space.") for key in ranges]
            row = {"trial": self.run.tags["rltrack.trial"], "state": state, "eval": score}
            if self.latest.get(_CUT):
                row["state"] = f"{state}, episodes cut"
            display().trials[self.run.uid] = row | {key: self.run.params.get(key) for key in keys}

    def _figures(self) -> str:
        unit = "trials" if self.run.kind == "study" else "steps"
        shown = [
            f"{label} {value:,.{0 if abs(value) >= 100 or key == _CUT else 2}f}"
            for key, label in _SHOWN.items()
            if (value := self.latest.get(key)) is not None and (value or key != _CUT)
        ]
        of_total = f"/{self.total:,}" if self.total else ""
        return "  ".join([f"{self.step:,}{of_total} {unit}", *shown])
