"""Timing one library on one workload, in a process of its own on one core. Linux only.

Run as a script, this is that process: it trains, and prints the time and its steps as it goes.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import IO, Any

from workloads import WORKLOADS, Workload

_STEPS = 4_000_000  # more than a measurement gets through
_SECONDS_BETWEEN_MARKS = 0.25
_REPEATS, _SECONDS_EACH = 3, 5  # as long as the pause between two deliveries to MLflow
# rltrack spends a while importing MLflow and creating its store, beside the training.
_SECONDS_TO_SETTLE = {"rltrack": 15, "stable_baselines3": 1, "sbx": 1}


@dataclass(frozen=True)
class Timing:
    start_up: float
    """Seconds from the command to the end of the first updates."""
    rates: list[float]
    peak_mb: float

    @property
    def rate(self) -> float:
        """Steps a second, summed over seeds."""
        return median(self.rates)


def measure(library: str, name: str, **settings: Any) -> Timing:
    with _launch(library, name, settings) as (began, pid, marks):
        first, _ = next(marks)
        start, steps = next(mark for mark in marks if mark[0] > first + _SECONDS_TO_SETTLE[library])
        rates = []
        while len(rates) < _REPEATS:
            end, total = next(marks)
            if end >= start + _SECONDS_EACH:
                rates.append((total - steps) / (end - start))
                start, steps = end, total
        peak = re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
        return Timing(first - began, rates, int(peak[0]) / 1000)


def start_up(name: str, *, cold: bool = False, **settings: Any) -> float:
    """Cold is as on a new machine: without our graphs or torch's precompiled headers."""
    with _launch("rltrack", name, settings, cold) as (began, _, marks):
        return next(marks)[0] - began


@contextmanager
def _launch(
    library: str, name: str, settings: dict[str, Any], cold: bool = False
) -> Iterator[tuple[float, int, Iterator[tuple[float, int]]]]:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        places = ["RLTRACK_HOME", *(["RLTRACK_CACHE", "TMPDIR"] if cold else [])]
        began = time.time()
        process = subprocess.Popen(
            [sys.executable, __file__, library, name, json.dumps(settings)],
            env=os.environ | dict.fromkeys(places, folder),
            stdout=subprocess.PIPE,
            stderr=log,
            process_group=0,
            preexec_fn=lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))}),
        )
        assert process.stdout
        try:
            yield began, process.pid, _read_marks(process.stdout, log)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _read_marks(lines: IO[bytes], log: IO[str]) -> Iterator[tuple[float, int]]:
    for line in lines:
        moment, steps = line.split()
        yield float(moment), int(steps)
    log.seek(0)
    raise RuntimeError(f"The contender stopped early:\n{log.read()}")


class _Marker:
    def __init__(self) -> None:
        self._next = 0.0

    def mark(self, steps: int) -> None:
        if (now := time.time()) > self._next:
            self._next = now + _SECONDS_BETWEEN_MARKS
            print(now, steps, flush=True)


def _train_ours(work: Workload, n_seeds: int = 1, **settings: Any) -> None:
    import rltrack
    from rltrack.training import cohort

    advance, marker = cohort.advance, _Marker()

    def advance_and_mark(seeds: Any, engine: Any) -> None:
        advance(seeds, engine)
        learner = seeds[0].learner
        if learner.updates > 1 and learner.steps % work.cycle == 0:
            marker.mark(learner.steps * n_seeds)

    cohort.advance = advance_and_mark
    config = work.config(_STEPS, n_seeds) | {"eval.every": 0, "device": "cpu"}
    rltrack.train(**config | settings)


def _train_rival(library: str, work: Workload, device: str = "cpu") -> None:
    model, marker = work.rival(library, _STEPS, device=device, seed=0), _Marker()

    def after_step(*_: Any) -> bool:
        if model._n_updates > 1 and (model.num_timesteps - work.n_envs) % work.cycle == 0:
            marker.mark(model.num_timesteps)
        return True

    model.learn(_STEPS, callback=after_step)


if __name__ == "__main__":
    library, work, settings = sys.argv[1], WORKLOADS[sys.argv[2]], json.loads(sys.argv[3])
    if library == "rltrack":
        _train_ours(work, **settings)
    else:
        _train_rival(library, work, **settings)
