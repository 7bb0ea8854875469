"""How far running work has come, how fast it goes, and how long it has left. This only reads."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rltrack.storage.journal import Journal
from rltrack.storage.lock import Claim
from rltrack.storage.manifest import Manifest
from rltrack.storage.queue import QueueState
from rltrack.storage.record import RunRecord, child_folders, has_ended

# A seed is slow if it has logged nothing for this long, and for so many of its usual pauses.
_SLOW_SECONDS, _SLOW_PAUSES = 60, 5
_SILENT_SECONDS = 10


@dataclass(frozen=True)
class SeedProgress:
    run: RunRecord
    state: str
    """`starting`, `running`, `slow`, `finishing` or `waiting`; or as its process is, or its end."""
    steps: int
    steps_per_second: float | None = None
    quiet_seconds: float | None = None

    @classmethod
    def read(cls, run: RunRecord, holder: Claim | None) -> "SeedProgress":
        if run.has_ended:
            return cls(run, run.status.lower(), run.summary.steps)
        journal = Journal(run.folder)
        pace, changed_at = journal.pace(), journal.changed_at()
        steps, quiet = pace.step or run.summary.steps, max(time.time() - changed_at, 0)
        if not holder:
            return cls(run, "dead", steps, quiet_seconds=quiet)
        if changed_at < holder.born:  # a kill left it open, and no worker has taken it up yet
            return cls(run, "waiting", steps)
        if trouble := trouble_of(holder):
            state = trouble
        elif run.summary.stop_reason or steps >= (_total_steps(run) or math.inf):
            state = "finishing"
        elif quiet > max(_SLOW_SECONDS, _SLOW_PAUSES * pace.seconds_apart):
            state = "slow"
        else:
            state = "running" if pace.step else "starting"
        return cls(run, state, steps, pace.steps_per_second if state == "running" else None, quiet)

    @property
    def total_steps(self) -> int | None:
        return _total_steps(self.run)

    @property
    def is_active(self) -> bool:
        return not self.run.has_ended and self.state not in ("waiting", "dead")

    @property
    def share(self) -> float:
        if self.state in ("finishing", "finished", "failed"):
            return 1
        return self.steps / self.total_steps if self.total_steps else 0

    @property
    def seconds_left(self) -> float | None:
        speed, total = self.steps_per_second, self.total_steps
        return (total - self.steps) / speed if speed and total else None


@dataclass(frozen=True)
class Progress:
    """Of a run, a sweep, a study or a part of one. `holder` is the process that works on it."""

    run: RunRecord
    holder: Claim | None

    @cached_property
    def seeds(self) -> list[SeedProgress]:
        """A study has thousands, so only those that have not ended are read."""
        seeds = _open_seeds(self.run) if self.run.info.kind == "study" else self.run.seeds()
        found = [SeedProgress.read(seed, self.holder) for seed in seeds]
        if self.queue and not self.queue.running:  # those that had a worker have lost it
            return [SeedProgress(s.run, "waiting", s.steps) if s.is_active else s for s in found]
        return found

    @cached_property
    def queue(self) -> QueueState | None:
        return QueueState.read(self.holder.path.parent) if self.holder else None

    def as_json(self) -> dict[str, Any]:
        done, total = self._done_and_total
        speed = sum(seed.steps_per_second or 0 for seed in self.seeds)
        return {
            "progress": min(done / total, 1) if total else None,
            "steps_per_second": speed or None,
            "seconds_left": self._seconds_left(),
            "queue": self.queue and self.queue.model_dump(),
        }

    @cached_property
    def runs_spent(self) -> float:
        """By a study, with the shares of those that are under way."""
        _, ended = self.run.summary.progress.get("spent", [(0, 0)])[-1]
        return ended + sum(seed.share for seed in self.seeds)

    @cached_property
    def _done_and_total(self) -> tuple[float, float]:
        """In steps; or in runs, for a study and for scripts that do not state their steps."""
        run, plan = self.run, self.run.summary.progress
        if run.info.kind == "study":
            total = plan.get("search_runs", 0) + plan.get("test_runs", 0)
            return self.runs_spent, 0 if run.has_ended else total  # it is being ablated
        configs: Sequence[Any] = [run.info.params]
        if run.info.kind == "sweep":
            manifest = Manifest.read(run.folder)
            longer = {"steps": manifest.total_steps} if manifest.total_steps else {}
            configs = [cell.config | longer for cell in manifest.cells]
        elif len(self.seeds) == 1 and not self.seeds[0].total_steps:
            return 0, 0
        total = sum(_count(one.get("steps")) * _count(one.get("seeds")) for one in configs)
        return sum(seed.share * (seed.total_steps or 1) for seed in self.seeds), total

    def _seconds_left(self) -> float | None:
        (done, total), plan = self._done_and_total, self.run.summary.progress
        states = {seed.state for seed in self.seeds if seed.is_active}
        if (
            not total
            or (states and states <= {"slow", "suspended", "silent"})
            or not (rate := self._rate())
        ):
            return None
        left = max(total - done, 0) / rate
        if (deadline := plan.get("deadline")) and plan["stage"] == "search":
            left = min(left, max(deadline - time.time(), 0) + plan["test_runs"] / rate)
        return max([left, *(seed.seconds_left or 0 for seed in self.seeds)])

    def _rate(self) -> float:
        """In the unit of `_done_and_total`, a second."""
        timed = [(one.steps_per_second or 0, one.total_steps) for one in self.seeds]
        if self.run.info.kind != "study":
            return sum(speed for speed, total in timed if total)
        if not self.holder or (self.queue and not self.queue.running):
            return 0
        rate = sum(speed / total for speed, total in timed if total)
        # The runs that have ended also show what it takes to start, test and film one.
        spent = self.run.summary.progress["spent"][1:]
        if len(spent) > (2 * len(self.seeds) if rate else 1):
            (began, first), (ended, last) = spent[0], spent[-1]
            return (last - first) / (ended - began) if ended > began else rate
        return rate


def trouble_of(holder: Claim) -> str | None:
    """`suspended`; or `silent`, if it is on another machine and its lease is running out."""
    if status := holder.status():
        return status if status == "suspended" else None
    with suppress(FileNotFoundError):
        return "silent" if holder.silence() > _SILENT_SECONDS else None
    return None


def _open_seeds(run: RunRecord) -> Iterator[RunRecord]:
    for folder in child_folders(run.folder):
        if not has_ended(folder):
            child = RunRecord.read(folder, run.info)
            yield from [child] if child.info.kind == "seed" else _open_seeds(child)


def _total_steps(seed: RunRecord) -> int | None:
    """A script need not say."""
    total = seed.info.params.get("steps")
    return total if isinstance(total, int) and total > 0 else None


def _count(value: Any) -> int:
    """Of steps or seeds. In a tracked script these params may be anything."""
    return max(len(value) if isinstance(value, list) else value if isinstance(value, int) else 1, 1)
