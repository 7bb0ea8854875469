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
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import IO, Any

from workloads import WORKLOADS, Workload

STEPS = 2_000_000  # more than a measurement gets through
_MARK = "mark"  # libraries print too
_SECONDS_BETWEEN_MARKS = 0.1
_FEWEST_STEPS_A_MARK = 16
_SECONDS_EACH = 5  # as long as the pause between two deliveries to MLflow


@dataclass
class Timing:
    start_up: float
    """Seconds from the command to the end of the first updates."""
    rates: list[float] = field(default_factory=list)
    peak_mb: float = 0

    @property
    def rate(self) -> float:
        """Steps a second, summed over seeds."""
        return median(self.rates)


def measure(
    name: str,
    entries: Sequence[tuple[str, dict[str, Any]]],
    seconds: float = _SECONDS_EACH,
    turns: int = 5,
) -> list[Timing]:
    """Time each library with its settings, in turns, so that the machine's drift hits all alike."""
    with ExitStack() as stack:
        contenders = []
        for library, settings in entries:
            contenders.append(stack.enter_context(_launch(library, name, settings)))
            if library == "rltrack" and settings.get("loggers") != []:
                contenders[-1].train_until_mlflow_is_open()
            contenders[-1].take_turn(0.5)
        for _ in range(turns):
            for one in contenders:
                one.timing.rates.append(one.take_turn(seconds))
        return [one.timing for one in contenders]


def start_up(name: str, library: str = "rltrack", *, cold: bool = False, **settings: Any) -> float:
    """Cold is as on a new machine, with nothing compiled."""
    with _launch(library, name, settings, cold) as contender:
        return contender.timing.start_up


class _Contender:
    def __init__(
        self, pid: int, marks: Iterator[tuple[float, int]], began: float, home: Path
    ) -> None:
        self._pid, self._marks, self._home = pid, marks, home
        first, self._steps = next(marks)
        self.timing = Timing(first - began)

    def train_until_mlflow_is_open(self) -> None:
        """It is imported, and its store created, beside the training. That happens only once."""
        while not any(self._home.glob("runs/*/mlflow.json")):
            self.take_turn(0.5)
        self.take_turn(1)  # it catches up

    def take_turn(self, seconds: float) -> float:
        """Let it run up to its first mark after `seconds`, and pause it. Returns steps a second."""
        start, before = time.time(), self._steps
        os.killpg(self._pid, signal.SIGCONT)
        end, self._steps = next(mark for mark in self._marks if mark[0] >= start + seconds)
        os.killpg(self._pid, signal.SIGSTOP)
        status = Path(f"/proc/{self._pid}/status").read_text()
        self.timing.peak_mb = int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) / 1000
        return (self._steps - before) / (end - start)


@contextmanager
def _launch(
    library: str, name: str, settings: dict[str, Any], cold: bool = False
) -> Iterator[_Contender]:
    settings = dict(settings)
    cores = sorted(os.sched_getaffinity(0))[: settings.pop("n_cores", 1)]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        places = ["RLTRACK_HOME", *(["RLTRACK_CACHE", "TMPDIR"] if cold else [])]
        began = time.time()
        process = subprocess.Popen(
            [sys.executable, __file__, library, name, json.dumps(settings)],
            env=os.environ | dict.fromkeys(places, folder),
            stdout=subprocess.PIPE,
            stderr=log,
            process_group=0,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        assert process.stdout
        try:
            yield _Contender(process.pid, _read_marks(process.stdout, log), began, Path(folder))
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _read_marks(lines: IO[bytes], log: IO[str]) -> Iterator[tuple[float, int]]:
    for line in lines:
        if line.startswith(_MARK.encode()):
            _, moment, steps = line.split()
            yield float(moment), int(steps)
    log.seek(0)
    raise RuntimeError(f"The contender stopped early:\n{log.read()}")


class _Marker:
    def __init__(self) -> None:
        self._next = 0.0

    def mark(self, steps: int) -> None:
        if (now := time.time()) > self._next:
            self._next = now + _SECONDS_BETWEEN_MARKS
            print(_MARK, now, steps, flush=True)


def _train_ours(
    work: Workload, n_seeds: int = 1, as_own_env: bool = False, **settings: Any
) -> None:
    import rltrack
    from rltrack.training import trainer

    advance, marker, period = trainer.advance, _Marker(), max(work.cycle, _FEWEST_STEPS_A_MARK)

    def advance_and_mark(members: Any, engine: Any, up_to: float, until: Any) -> Any:
        goal = (members[0].step // period + 1) * period
        episodes = advance(members, engine, min(up_to, goal), until)
        if members[0].n_updates > 1 and members[0].step >= goal:
            marker.mark(members[0].step * n_seeds)
        return episodes

    trainer.advance = advance_and_mark
    config = work.config(STEPS, n_seeds, as_own_env=as_own_env)
    rltrack.train(**config | {"eval.every": 0, "device": "cpu"} | settings)


def _train_rival(library: str, work: Workload, device: str = "cpu") -> None:
    model, marker = work.rival(library, STEPS, device=device, seed=0), _Marker()

    def after_step(*_: Any) -> bool:
        if model._n_updates > 1 and (model.num_timesteps - work.n_envs) % work.cycle == 0:
            marker.mark(model.num_timesteps)
        return True

    model.learn(STEPS, callback=after_step)


def _train_rltools(work: Workload) -> None:
    state, marker = work.in_rltools(STEPS), _Marker()
    for step in range(1, STEPS):
        state.step()
        if step > work.options["batch_size"] + 1:
            marker.mark(step)


if __name__ == "__main__":
    library, work, settings = sys.argv[1], WORKLOADS[sys.argv[2]], json.loads(sys.argv[3])
    if library == "rltrack":
        _train_ours(work, **settings)
    elif library == "rltools":
        _train_rltools(work)
    else:
        _train_rival(library, work, **settings)
