"""Time a whole study from empty caches, on two cores. Linux only; it needs a quiet machine.

It runs the command line of any checkout, so that two versions can be compared:

    git worktree add ../rltrack-0.1.0 c06d087
    python benchmarks/whole_study.py . ../rltrack-0.1.0
"""

import compileall
import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import click
import psutil

SEEDS = 3
RATES = (0.0005, 0.001, 0.002, 0.004)
PR_SET_CHILD_SUBREAPER = 36
CACHES = ("RLTRACK_CACHE", "XDG_CACHE_HOME", "TMPDIR", "TORCHINDUCTOR_CACHE_DIR")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float


def study(trials: int, steps: int, width: int) -> dict[str, object]:
    """A grid, with no pruning or confirmation, so that every version trains the same runs."""
    space = {
        "agent.lr": f"choice({', '.join(map(str, RATES[-trials // 2 :]))})",
        "agent.hidden": f"choice([64, 64], [{width}, {width}])",
    }
    search = {"trials": trials, "sampler": "grid", "pruner": "none", "confirm": {"top": 0}}
    return {
        "name": "measured",
        "agent": "dqn",
        "env": "CartPole-v1",
        "seeds": list(range(SEEDS)),
        "steps": steps,
        "device": "cpu",
        "buffer": {"n_step": 1},  # the preset's differs between versions
        "tune": search | {"space": space, "workers": 2},
    }


def memory_mb(top: psutil.Process) -> float:
    """Of it and all under it. PSS counts a page that several of them share once."""
    total = 0
    with suppress(psutil.Error):
        for process in [top, *top.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total / 1e6


def run(checkout: Path, folder: Path) -> Cost:
    packages = [checkout / "rltrack", checkout / "plugins"]
    for package in packages:  # as installing does
        compileall.compile_dir(package, quiet=1)
    variables = os.environ | dict.fromkeys(CACHES, str(folder))
    variables |= {"RLTRACK_HOME": str(folder / "home"), "PYTHONPATH": f"{checkout}:{packages[1]}"}
    variables.pop("MLFLOW_TRACKING_URI", None)

    before, peak = os.times(), 0.0
    command = [sys.executable, "-m", "rltrack", "tune", "study.yaml"]
    process = psutil.Popen(command, cwd=folder, env=variables, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, memory_mb(process))
        time.sleep(0.5)
    if process.returncode:
        raise click.ClickException(f"The study of {checkout} failed.")
    seconds = os.times().elapsed - before.elapsed
    psutil.wait_procs(
        psutil.Process().children()
    )  # orphans, whose time counts once they are reaped
    return Cost(seconds, sum(os.times()[2:4]) - sum(before[2:4]), peak)


def outputs(folder: Path) -> list[str]:
    """What the runs have made and learned, since time must not be saved on either."""
    runs = list(folder.glob("home/runs/measured/trial-*/seed-*"))
    counts = [sum(len(list(run.glob(made))) for run in runs) for made in ("videos/*", "plots/*")]
    summaries = [json.loads((run / "record.json").read_text())["summary"] for run in runs]
    mean = fmean(summary["final_return"] for summary in summaries)
    return [*map(str, [len(runs), *counts]), f"{mean:.0f}"]


@click.command(help=__doc__)
@click.argument(
    "checkouts", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option("--trials", default=8, type=click.Choice([2, 4, 6, 8]))
@click.option("--steps", default=20_000)
@click.option("--width", default=128, help="Of the second network. The first has 64.")
def main(checkouts: tuple[Path, ...], trials: int, steps: int, width: int) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    click.echo("| Checkout | Seconds | CPU seconds | Peak MB | Runs | Videos | Plots | Return |")
    for checkout in checkouts or [Path(__file__).parents[1]]:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "study.yaml").write_text(json.dumps(study(trials, steps, width)))
            cost = [f"{figure:.0f}" for figure in run(checkout.resolve(), folder)]
            click.echo(f"| {' | '.join([str(checkout), *cost, *outputs(folder)])} |")


if __name__ == "__main__":
    main()
