"""Time rltrack against Stable-Baselines3, SBX and RLtools, for docs/how-it-works/performance.md.

It needs the `benchmark` extra, and a machine that is doing nothing else.
"""

import os
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable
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
TURNS = click.option(
    "--turns", default=5, show_default=True, help="Of 5 seconds, for each library."
)
LABELS = {"stable_baselines3": "Stable-Baselines3", "sbx": "SBX", "rltools": "RLtools"}


@click.group(help=__doc__)
def main() -> None:
    pass


def row(*cells: object) -> None:
    click.echo(f"| {' | '.join(map(str, cells))} |")


def spread(timing: Timing) -> str:
    return f"{min(timing.rates):,.0f} to {max(timing.rates):,.0f}"


@main.command()
@NAMES
@TURNS
def steps(names: tuple[str, ...], turns: int) -> None:
    """Steps a second, warm start-up and peak memory."""
    row("Work", "Library", "Steps/s", "Repeats", "Ratio", "Start-up, s", "Peak MB")
    for name in names or WORKLOADS:
        rivals = WORKLOADS[name].rivals
        for library in {"rltrack", "rltools"} & {"rltrack", *rivals}:
            start_up(name, library)  # fills its cache
        ours = [("rltrack", {"n_seeds": count}) for count in (1, 8)]
        timings = measure(name, [*((rival, {}) for rival in rivals), *ours], turns=turns)
        labels = [*map(LABELS.get, rivals), "rltrack, 1 seed", "rltrack, 8 seeds"]
        for label, one in zip(labels, timings, strict=True):
            figures = f"{one.rate / timings[0].rate:.2f}", f"{one.start_up:.1f}", round(one.peak_mb)
            row(name, label, f"{one.rate:,.0f}", spread(one), *figures)


@main.command()
@NAMES
def cold(names: tuple[str, ...]) -> None:
    """Seconds to the first updates on a machine that has never compiled."""
    for name in names or WORKLOADS:
        row(name, f"{start_up(name, cold=True):.1f}")


@main.command()
@TURNS
def prioritized(turns: int) -> None:
    """The first workload's steps a second, by buffer."""
    buffers = ["uniform", "prioritized"]
    for buffer in buffers:
        start_up("dqn", buffer=buffer)
    timings = measure("dqn", [("rltrack", {"buffer": buffer}) for buffer in buffers], turns=turns)
    for buffer, timing in zip(buffers, timings, strict=True):
        row(buffer, f"{timing.rate:,.0f}", spread(timing))


@main.command()
@NAMES
def shares(names: tuple[str, ...]) -> None:
    """Microseconds of a step in the bare loop: the env, the compiled code, and our Python."""
    import gymnasium
    import torch

    from rltrack.config.resolve import resolve, with_preset
    from rltrack.config.settings import from_values
    from rltrack.engines.compiled import CompiledEngine
    from rltrack.engines.cpu.program import Program
    from rltrack.training.loop import advance
    from rltrack.training.member import Member
    from rltrack.training.plan import Plan

    spent: Counter[str] = Counter()

    def timed(function: Callable[..., Any], account: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            began = time.perf_counter()
            result = function(*args, **kwargs)
            spent[account] += time.perf_counter() - began
            return result

        return call

    bind, outermost = Program.bind, gymnasium.wrappers.TimeLimit
    Program.bind = lambda *args: timed(bind(*args), "code")
    outermost.step, outermost.reset = timed(outermost.step, "env"), timed(outermost.reset, "env")
    torch.set_num_threads(1)
    row("Work", "A step, µs", "Env", "Compiled code", "The rest")
    for name in names or WORKLOADS:
        config = resolve(with_preset(from_values(WORKLOADS[name].config(STEPS), "")))
        member = Member(Plan(config, "cpu"), 0, Mock(), config.steps)
        engine = CompiledEngine([member.learner], lambda _: None)
        while member.n_updates < 10:
            advance([member], engine)
        spent.clear()
        first, began = member.step, time.perf_counter()
        while member.step % WORKLOADS[name].cycle or time.perf_counter() < began + 2:
            advance([member], engine)
        whole = time.perf_counter() - began
        parts = spent["env"], spent["code"], whole - spent.total()
        each = f"{1e6 * whole / (member.step - first):,.1f}"
        row(name, each, *(f"{part / whole:.0%}" for part in parts))


@main.command()
def tracking() -> None:
    """Shares of the processor's time in the first workload, from one live plot to the next."""
    import rltrack
    from rltrack.tracking.episodes import EpisodeLog
    from rltrack.training.callbacks import checkpointing, metrics, results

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
    charge(results.Plots, "on_end", "plots")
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
