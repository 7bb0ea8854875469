"""Time rltrack against Stable-Baselines3 and SBX, for docs/performance.md.

It needs the `benchmark` extra, and a machine that is doing nothing else.
"""

import os
import signal
import tempfile
import time
import timeit
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import product
from statistics import fmean
from typing import Any
from unittest.mock import Mock

import click
import numpy as np
from contender import STEPS, Timing, measure, start_up
from workloads import WORKLOADS

NAMES = click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))


@click.group(help=__doc__)
def main() -> None:
    pass


def row(*cells: object) -> None:
    click.echo(f"| {' | '.join(map(str, cells))} |")


def spread(timing: Timing) -> str:
    return f"{min(timing.rates):,.0f} to {max(timing.rates):,.0f}"


@main.command()
@NAMES
def steps(names: tuple[str, ...]) -> None:
    """Steps a second, warm start-up and peak memory."""
    row("Work", "Library", "Steps/s", "Repeats", "Ratio", "Start-up, s", "Peak MB")
    for name in names or WORKLOADS:
        ours = [{"n_seeds": 1}, {"n_seeds": 8}]
        for settings in ours:
            start_up(name, **settings)  # fills the cache
        entries = [("stable_baselines3", {}), ("sbx", {}), *(("rltrack", one) for one in ours)]
        timings = measure(name, entries)
        labels = ["Stable-Baselines3", "SBX", "rltrack, 1 seed", "rltrack, 8 seeds"]
        for label, one in zip(labels, timings, strict=True):
            figures = f"{one.rate / timings[0].rate:.2f}", f"{one.start_up:.1f}", round(one.peak_mb)
            row(name, label, f"{one.rate:,.0f}", spread(one), *figures)


@main.command()
@NAMES
def cold(names: tuple[str, ...]) -> None:
    """Seconds to the first updates on a machine that has never compiled."""
    for name in names or WORKLOADS:
        row(name, f"{start_up(name, cold=True):.0f}")


@main.command()
def prioritized() -> None:
    """The first workload's steps a second, by buffer."""
    buffers = ["uniform", "prioritized"]
    for buffer in buffers:
        start_up("dqn", buffer=buffer)
    timings = measure("dqn", [("rltrack", {"buffer": buffer}) for buffer in buffers])
    for buffer, timing in zip(buffers, timings, strict=True):
        row(buffer, f"{timing.rate:,.0f}", spread(timing))


@main.command()
def products() -> None:
    """The steps a second that the wide workloads' matrix products alone would allow."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    from rltrack.config.resolve import resolve, with_preset
    from rltrack.config.settings import from_values
    from rltrack.engines.eager import EagerEngine
    from rltrack.training.member import Member
    from rltrack.training.plan import Plan

    class Products(TorchDispatchMode):
        seconds = 0.0

        def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            if op in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
                times = timeit.repeat(lambda: torch.mm(*args[-2:]), number=20, repeat=5)
                self.seconds += np.median(times) / 20
            return op(*args, **kwargs or {})

    torch.set_num_threads(1)
    for name in ("dqn-wide", "sac-wide"):
        work = WORKLOADS[name]
        config = resolve(with_preset(from_values(work.config(1000), "")))
        member = Member(Plan(config, "cpu"), 0, Mock(), config.steps)
        engine = EagerEngine([member.learner])
        with Products() as acting:
            member.act(*engine.call("explore", [member.observe()]))
        with Products() as updating:
            engine.call("update", [member.sample()])
        updates_a_step = work.options["gradient_steps"] / work.cycle
        row(name, f"{1 / (acting.seconds + updates_a_step * updating.seconds):,.0f}")


@main.command()
def tracking() -> None:
    """Shares of the processor's time in the first workload, from one live plot to the next."""
    import rltrack
    from rltrack.tracking.episodes import EpisodeLog
    from rltrack.training.callbacks import checkpointing, metrics, plots

    spent: Counter[str] = Counter()
    clocks = []

    def charge(owner: Any, method: str, account: str) -> None:
        original = getattr(owner, method)

        def timed(*arguments: Any) -> None:
            began, others, is_counted = time.thread_time(), spent.total(), len(clocks) == 1
            original(*arguments)
            if is_counted and len(clocks) == 1:
                spent[account] += time.thread_time() - began - (spent.total() - others)
            if account == "plots":
                clocks.append(np.array([time.process_time(), time.thread_time()]))
                if len(clocks) == 2:
                    signal.raise_signal(signal.SIGINT)

        setattr(owner, method, timed)

    charge(EpisodeLog, "add", "journal")
    charge(metrics.Metrics, "on_interval", "journal")
    charge(plots.Plots, "on_end", "plots")
    charge(checkpointing.Checkpointing, "save", "checkpoints")
    with tempfile.TemporaryDirectory() as home, suppress(KeyboardInterrupt):
        settings = {"eval.every": 0, "buffer.capacity": "1M", "device": "cpu"}
        rltrack.train(**WORKLOADS["dqn"].config(STEPS), **settings, home=home)
    process, training = clocks[1] - clocks[0]
    spent["loggers' threads"] = process - training
    for account, seconds in [*spent.items(), ("all", spent.total())]:
        row(account, f"{seconds / process:.1%}")


STUDY_STEPS, STUDY_SEEDS = 30_000, 3
RATES = [float(f"{rate:.2g}") for rate in np.geomspace(1e-4, 1e-2, 16)]


def train_with_rival(rate: float, seed: int) -> float:
    """Seconds of training. Its start-up is not counted against it."""
    settings = {"learning_rate": rate, "seed": seed, "device": "cpu"}
    model = WORKLOADS["dqn"].rival("stable_baselines3", STUDY_STEPS, **settings)
    began = time.monotonic()
    model.learn(STUDY_STEPS)
    return time.monotonic() - began


@main.command()
@click.option("--rival-runs", default=48, type=click.IntRange(2, 48), help="Scaled up to 48.")
def study(rival_runs: int) -> None:
    """A whole study of the first workload on two cores, from cold, with evaluation and videos."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    runs = list(product(RATES, range(STUDY_SEEDS)))
    with ProcessPoolExecutor(2) as pool:
        some = runs[:: len(runs) // rival_runs][:rival_runs]
        theirs = fmean(pool.map(train_with_rival, *zip(*some, strict=True))) * len(runs) / 2

    search = {"trials": len(RATES), "sampler": "grid", "pruner": "none", "workers": 2}
    search |= {"space": {"agent.lr": f"choice{tuple(RATES)}"}, "confirm": {"top": 0}}
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= dict.fromkeys(["RLTRACK_HOME", "RLTRACK_CACHE", "TMPDIR"], folder)
        began = time.monotonic()
        import rltrack

        config = WORKLOADS["dqn"].config(STUDY_STEPS, STUDY_SEEDS)
        trials = rltrack.tune(**config, tune=search, device="cpu").as_json()["trials"]
        ours = time.monotonic() - began
    row("Trials completed", "rltrack, s", "Stable-Baselines3, s", "Ratio")
    completed = sum(trial["state"] == "COMPLETE" for trial in trials)
    row(completed, f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.1f}")


if __name__ == "__main__":
    main()
