"""How rltrack scales: with more steps, more trials and more workers. Linux only.

Run each part twice if the graphs are not cached yet.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import click
import psutil

DQN = ["dqn", "CartPole-v1", "--engine=compiled", "--name=measured"]
SEARCH = ["--set=tune.pruner=none", "--set=tune.confirm.top=0", "--set=tune.sampler=random"]


def measure(*arguments: str, cores: set[int] | None = None) -> dict[str, Any]:
    """Run a command in a new home folder. `peaks` has the most memory of each of its processes."""
    with tempfile.TemporaryDirectory() as home:
        before, peaks = os.times(), {}
        process = subprocess.Popen(
            [sys.executable, "-m", "rltrack", *arguments],
            env=os.environ | {"RLTRACK_HOME": home},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            preexec_fn=lambda: os.sched_setaffinity(0, cores or os.sched_getaffinity(0)),
        )
        while process.poll() is None:
            try:
                for one in [top := psutil.Process(process.pid), *top.children()]:
                    if "rltrack" in " ".join(one.cmdline()[1:4]):
                        peaks[one.pid] = max(peaks.get(one.pid, 0), one.memory_info().rss)
            except psutil.NoSuchProcess:
                pass
            time.sleep(0.5)
        if process.returncode:
            raise click.ClickException(f"rltrack {' '.join(arguments)} failed")
        after, folder = os.times(), Path(home, "runs/measured")
        return {
            "cpu": sum(after[2:4]) - sum(before[2:4]),
            "wall": after.elapsed - before.elapsed,
            "peaks": " + ".join(f"{peak / 1e6:.0f}" for peak in peaks.values()),
            "disk": sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6,
            "summary": json.loads((folder / "record.json").read_text())["summary"],
        }


def report(label: str, result: dict[str, Any]) -> None:
    click.echo(f"| {label} | {result['cpu']:.0f} | {result['peaks']} | {result['disk']:.1f} |")


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
def steps() -> None:
    """CPU seconds, peak MB and MB on disk, for the usual steps and ten times as many."""
    for count in (50_000, 500_000):
        report(f"{count:,} steps", measure("train", *DQN, f"--steps={count}"))


@main.command()
def trials() -> None:
    """The same, for the usual trials and ten times as many. They are tiny, so overhead shows."""
    tiny = ["--steps=1200", "--seeds=0", "--set=video.episodes=0", "--workers=1"]
    for count in (20, 200):
        flags = [*SEARCH[:2], *tiny, f"--trials={count}"]
        report(f"{count} trials", measure("tune", *DQN, *flags))


@main.command()
def workers() -> None:
    """Trials an hour of one worker on one core, and of two on two. Needs a quiet machine."""
    cores, count = sorted(os.sched_getaffinity(0)), 8
    for n in (1, 2):
        flags = [*SEARCH, "--steps=25k", "--seeds=0-2", f"--trials={count}", f"--workers={n}"]
        result = measure("tune", *DQN, *flags, cores=set(cores[:n]))
        rates = (3600 * count / s for s in (result["summary"]["search_seconds"], result["wall"]))
        click.echo(f"| {n} | {' | '.join(f'{rate:.0f}' for rate in rates)} |")


if __name__ == "__main__":
    main()
