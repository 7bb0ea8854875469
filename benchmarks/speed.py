"""Time rltrack against Stable-Baselines3, SBX and RLtools, for docs/how-it-works/performance.md.

It needs the `benchmark` extra, and a machine that is doing nothing else.
"""

import os
import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import product
from statistics import fmean
from typing import Any

import click
import numpy as np
from contender import STEPS, measure, start_up
from step_profile import PARTS, profile_step
from workloads import WORKLOADS

NAMES = click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))

CONTENDERS: dict[str, tuple[str, dict[str, Any]]] = {
    "Stable-Baselines3": ("stable_baselines3", {}),
    "SBX": ("sbx", {}),
    "RLtools": ("rltools", {}),
    "rltrack": ("rltrack", {}),
    "with an own env's defaults": ("rltrack", {"as_own_env": True}),
    "with prioritized replay": ("rltrack", {"buffer": "prioritized"}),
    "8 seeds, summed": ("rltrack", {"n_seeds": 8}),
    "on two cores": ("rltrack", {"n_cores": 2}),
}
_DEFAULTS = "with an own env's defaults"
# Beside Stable-Baselines3 and rltrack. RLtools' Python interface takes only continuous actions.
TABLE = {
    "dqn": [_DEFAULTS, "with prioritized replay", "8 seeds, summed"],
    "td3": [_DEFAULTS, "RLtools"],
    "ppo": [_DEFAULTS, "SBX"],
    "sac-hopper": ["on two cores", "SBX", "RLtools"],
    "ppo-vector": ["SBX"],
}


@click.group(help=__doc__)
def main() -> None:
    pass


def row(*cells: object) -> None:
    click.echo(f"| {' | '.join(map(str, cells))} |")


@main.command()
@NAMES
@click.option("--turns", default=3, show_default=True, help="For each contender.")
@click.option("--seconds", default=3.0, show_default=True, help="Of each turn.")
def steps(names: tuple[str, ...], turns: int, seconds: float) -> None:
    """Steps a second and peak memory. The first run also waits for RLtools to compile."""
    row("Work", "Contender", "Steps/s", "Range", "× SB3", "Time against rltrack", "Peak MB")
    for name in names or TABLE:
        labels = ["Stable-Baselines3", "rltrack", *TABLE.get(name, ["SBX"])]
        timings = measure(name, [CONTENDERS[label] for label in labels], seconds, turns)
        for label, one in zip(labels, timings, strict=True):
            spread = f"{min(one.rates):,.0f} to {max(one.rates):,.0f}"
            ratios = f"{one.rate / timings[0].rate:.2f}", f"{timings[1].rate / one.rate:.2f}"
            row(name, label, f"{one.rate:,.0f}", spread, *ratios, round(one.peak_mb))


@main.command()
@NAMES
def start(names: tuple[str, ...]) -> None:
    """Seconds to the first updates. Cold is on a machine that has never compiled."""
    row("Work", "Stable-Baselines3", "rltrack", "Cold")
    for name in names or TABLE:
        start_up(name)  # fills its cache
        each = start_up(name, "stable_baselines3"), start_up(name), start_up(name, cold=True)
        row(name, *(f"{seconds:.1f}" for seconds in each))


@main.command()
@NAMES
def shares(names: tuple[str, ...]) -> None:
    """A step's Python calls, and where its time goes. No logger runs."""
    row("Work", "Calls", "Of those, the env's", "A step, µs", *PARTS)
    for name in names or TABLE:
        found = profile_step(WORKLOADS[name])
        calls = f"{found.calls:.0f}", f"{found.env_calls:.0f}"
        row(name, *calls, f"{found.microseconds:,.1f}", *(f"{one:.0%}" for one in found.shares))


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
