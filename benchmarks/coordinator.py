"""How many workers one coordinator keeps busy, and whether its time for a trial grows.

The search is the product's, with its default race, sampler and database. The workers are
simulated: they write a trial's records and report on time, but train nothing. The clock runs while
the coordinator works, and skips ahead while it would wait. With --dask the clock is real, and the
workers are threads of a Dask cluster on this machine, so the transfers and MLflow count too.
"""

import heapq
import math
import os
import queue
import random
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import click

import rltrack
from rltrack.core.tags import Tag
from rltrack.execution.cluster import Cluster
from rltrack.execution.job import IntermediateResult, JobResult
from rltrack.execution.pool import Assignment, Pool, dispatch
from rltrack.execution.worker import Message
from rltrack.tracking.writer import RunWriter
from rltrack.training.job import TrainingJob

EVALUATIONS = 5
STUDY = {"agent": "dqn", "env": "CartPole-v1", "steps": 25_000, "preset": "none"}
WINDOW = 100
"""Trials on either side of the one whose time is stated."""

Trial = Generator[IntermediateResult | JobResult, bool, None]


def simulate(job: Any) -> Trial:
    """Gives the news of each evaluation in turn. Scores peak at one learning rate, with noise."""
    noise = random.Random(job.title)
    peak = 500 * math.exp(-(math.log10(job.config.agent.lr / 1e-3) ** 2))
    evaluations = [(0, 0.0)]
    for number in range(1, EVALUATIONS + 1):
        score = peak * number / EVALUATIONS + noise.gauss(0, 30)
        evaluations.append((number * job.total_steps // EVALUATIONS, score))
        if not (yield IntermediateResult(number=number, evaluations=[evaluations])):
            break
    if noise.random() < 0.02:
        yield JobResult(outcome="diverged", error="Diverged.")
    is_pruned = number < EVALUATIONS
    facts = {"steps": evaluations[-1][0], "evaluations": evaluations, "ended_at": job.total_steps}
    facts |= {"final_return": score, "best_return": score, "pruned": is_pruned}
    for folder, kind in ((job.folder, "trial"), (job.folder / "seed-0", "seed")):
        info = {"name": job.title, "experiment": "", "description": "", "params": {}}
        writer = RunWriter.open(folder, kind=kind, tags=job.tags | {Tag.SEED: "0"}, **info)
        for step, value in evaluations:
            writer.metrics(step, {"eval/return_mean": value})
        writer.summarize(**facts)
        writer.finish("KILLED" if is_pruned else "FINISHED")
    yield JobResult(outcome="pruned" if is_pruned else "finished")


def seconds_to_evaluate(job: Any, seconds: float) -> float:
    """Configs differ in speed, or all workers would report at the same instant."""
    return seconds / EVALUATIONS * random.Random(job.title).uniform(0.8, 1.2)


class Clock:
    def __init__(self, timer: Callable[[], float]) -> None:
        self._timer, self._skipped, self._uncounted = timer, 0.0, 0.0

    def processor_time(self) -> float:
        return time.process_time() - self._uncounted

    def now(self) -> float:
        return self._timer() + self._skipped

    def skip_to(self, moment: float) -> None:
        self._skipped += max(moment - self.now(), 0)

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """For the workers' part, which is not the coordinator's to pay."""
        began, used = self._timer(), time.process_time()
        with patch.object(os, "fsync", int):
            yield
        self._skipped -= self._timer() - began
        self._uncounted += time.process_time() - used


class SimulatedPool(Pool):
    def __init__(self, workers: int, seconds: float, clock: Clock) -> None:
        super().__init__()
        self._workers, self._seconds, self._clock = workers, seconds, clock
        self._trials: dict[Path, tuple[Any, Trial]] = {}
        self._due: list[tuple[float, int, Message]] = []
        self._order = count()

    @property
    def size(self) -> int:
        return self._workers

    def submit(self, job: Any, *, reports: bool) -> None:
        self._trials[job.folder] = job, simulate(job)
        self._advance(job.folder, None)

    def answer(self, folder: Path, *, go_on: bool) -> None:
        self._advance(folder, go_on)

    def receive(self, say: Callable[[str], None]) -> Message:
        moment, _, message = heapq.heappop(self._due)
        self._clock.skip_to(moment)
        return message

    def close(self) -> None:
        pass

    def _advance(self, folder: Path, go_on: Any) -> None:
        job, trial = self._trials[folder]
        with self._clock.stopped():
            news = trial.send(go_on)
        delay = 0 if isinstance(news, JobResult) else seconds_to_evaluate(job, self._seconds)
        heapq.heappush(
            self._due, (self._clock.now() + delay, next(self._order), Message(folder, news))
        )


class SleepingWorker:
    """Stands in for a Dask task's `WorkerProcess`."""

    seconds: float
    is_alive = True

    def __init__(self, inbox: queue.SimpleQueue[Message], _: object) -> None:
        self.inbox, self._answers = inbox, queue.SimpleQueue[bool]()

    def submit_data(self, jobs: Sequence[Any]) -> None:
        job = TrainingJob.model_validate(jobs[0]["job"])
        threading.Thread(target=self._run, args=[job], daemon=True).start()

    def answer(self, *, go_on: bool) -> None:
        self._answers.put(go_on)

    def stop(self) -> None:
        self.answer(go_on=False)

    kill = stop

    def _run(self, job: Any) -> None:
        news = next(trial := simulate(job))
        while isinstance(news, IntermediateResult):
            time.sleep(seconds_to_evaluate(job, self.seconds))
            self.inbox.put(Message(job.folder, news))
            news = trial.send(self._answers.get())
        self.inbox.put(Message(job.folder, news))


@contextmanager
def sleeping_cluster(workers: int, seconds: float, scratch: str) -> Iterator[str]:
    from distributed import Client, LocalCluster

    def prepare() -> None:
        from rltrack.execution import dask_task

        SleepingWorker.seconds, os.fsync = seconds, int  # type: ignore[assignment]
        dask_task.WorkerProcess = SleepingWorker  # type: ignore[assignment, misc]

    loopback = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    size = {"n_workers": 1, "threads_per_worker": workers, "processes": True}
    with LocalCluster(**loopback, **size, local_directory=scratch) as cluster:
        with Client(cluster) as client:
            client.run(prepare)
        yield cluster.scheduler_address


class EnoughError(Exception):
    pass


def measure(workers: int, trials: int, seconds: float, timer: str, dask: bool) -> dict[str, float]:
    """Counts trials as they end, since the first to start have nothing to learn from."""
    clock = Clock(time.process_time if timer == "processor" else time.perf_counter)
    now = time.monotonic if dask else clock.now
    ends: list[tuple[float, float]] = []
    spans: list[tuple[float, float]] = []

    def timed(assignment: Assignment) -> Assignment:
        def train() -> None:
            spans.append((now(), now() + seconds_to_evaluate(assignment.job, seconds)))

        def on_report(report: IntermediateResult) -> bool:
            goes_on = bool(assignment.on_report and assignment.on_report(report))
            if goes_on and report.number < EVALUATIONS:
                train()
            return goes_on

        def on_end(result: JobResult) -> None:
            assignment.on_end(result)
            ends.append((now(), clock.processor_time()))
            if len(ends) > trials + WINDOW:
                raise EnoughError

        train()
        return Assignment(assignment.job, on_end, on_report)

    def timed_dispatch(assignments: Iterator[Assignment | None], *rest: Any, **more: Any) -> None:
        dispatch((one and timed(one) for one in assignments), *rest, **more)

    with tempfile.TemporaryDirectory() as home, ExitStack() as stack, suppress(EnoughError):
        tune: dict[str, Any] = {"budget": 10 * trials, "workers": workers, "scheduler": "slurm"}
        stack.enter_context(patch("rltrack.tuning.search.dispatch", timed_dispatch))
        stack.enter_context(patch("rltrack.experiments.lifecycle.close_abandoned"))
        if dask:
            tune["scheduler"] = stack.enter_context(sleeping_cluster(workers, seconds, home))
        else:
            pool = SimulatedPool(workers, seconds, clock)
            stack.enter_context(patch.object(Cluster, "open_pool", return_value=pool))
            stack.enter_context(patch.object(Cluster, "check"))
            stack.enter_context(
                patch("rltrack.tuning.sampling.time", SimpleNamespace(monotonic=now))
            )
        rltrack.tune(home=home, device="cpu", tune=tune, loggers=["mlflow"] * dask, **STUDY)

    def seconds_for(number: int) -> float:
        return (ends[number + WINDOW][1] - ends[number - WINDOW][1]) / (2 * WINDOW)

    first, last = ends[WINDOW][0], ends[-1][0]
    trained = sum(max(min(end, last) - max(start, first), 0) for start, end in spans)
    return {
        "busy": trained / (workers * (last - first)),
        "rate": (len(ends) - WINDOW) / (last - first),
        "early": seconds_for(2 * WINDOW),
        "late": seconds_for(trials),
    }


@click.command(help=__doc__)
@click.option("--workers", default=256, type=click.IntRange(1), show_default=True)
@click.option("--trials", default=2000, type=click.IntRange(2 * WINDOW), show_default=True)
@click.option("--seconds", default=60.0, show_default=True, help="Of a trial that is not pruned.")
@click.option("--dask", is_flag=True, help="Real time, through a real Dask scheduler.")
@click.option(
    "--timer",
    type=click.Choice(["wall", "processor"]),
    default="wall",
    help="Of the workers' busy share. processor suits a loaded machine, but leaves out the disk.",
)
def main(**options: Any) -> None:
    found = measure(**options)
    click.echo(f"Workers busy: {found['busy']:.0%}, at {found['rate']:.1f} trials a second")
    click.echo(f"Trial {2 * WINDOW}: {found['early'] * 1000:.0f} ms of processor time")
    click.echo(f"Trial {options['trials']:,}: {found['late'] * 1000:.0f} ms")


if __name__ == "__main__":
    main()
