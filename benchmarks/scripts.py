"""What rltrack adds to a script's own time, and how many steps a race of a script has saved."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import click

import rltrack
from rltrack.storage.record import RunRecord

SCRIPT = Path(__file__).parents[1] / "examples/scripts/ppo.py"


def timed(arguments: list[str], folder: str) -> tuple[float, float]:
    """Seconds on the clock, and of processor time in all its processes."""
    variables = os.environ | {"RLTRACK_HOME": f"{folder}/home", "OMP_NUM_THREADS": "1"}
    variables.pop("MLFLOW_TRACKING_URI", None)
    began, used = time.monotonic(), sum(os.times()[2:4])
    subprocess.run(arguments, cwd=folder, env=variables, check=True, capture_output=True)
    return time.monotonic() - began, sum(os.times()[2:4]) - used


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.option("--steps", default=300_000, help="Choose them so that the script takes a minute.")
@click.option("--repeats", default=3)
def overhead(steps: int, repeats: int) -> None:
    """Time the example script alone and under `rltrack train`, with every default."""

    def tracked(script: list[str], folder: str) -> tuple[float, float, float]:
        """The last figure is the script's own time, as its run has recorded it."""
        name = f"run-{time.time_ns()}"
        line = subprocess.list2cmdline(script)
        times = timed(
            [sys.executable, "-m", "rltrack", "train", "--command", line, "--name", name], folder
        )
        return *times, rltrack.get(name, home=f"{folder}/home").runs["seconds"][0]

    script = [sys.executable, str(SCRIPT), "--total-timesteps"]
    with tempfile.TemporaryDirectory() as folder:
        tracked([*script, "1000"], folder)  # creates the MLflow store, and fills the caches
        script.append(str(steps))
        rounds = [(*timed(script, folder), *tracked(script, folder)) for _ in range(repeats)]
    alone, alone_cpu, ours, our_cpu, _ = map(median, zip(*rounds, strict=True))
    around = median(whole - own for _, _, whole, _, own in rounds)
    click.echo(f"Alone {alone:.1f} s, under rltrack {ours:.1f} s: {ours / alone - 1:+.1%}")
    click.echo(
        f"Before the script starts and after it ends: {around:.1f} s, or {around / alone:.1%}"
    )
    click.echo(f"Processor time: alone {alone_cpu:.1f} s, under rltrack {our_cpu:.1f} s")


@main.command()
@click.argument("name")
def saved(name: str) -> None:
    """Count the steps of a finished race's trials, against running each to its end."""
    study = rltrack.get(name)
    trials = study.trials.query("state != 'FAIL'")  # a failure saves nothing
    numbers, states = trials["number"], trials["state"]
    firsts = [RunRecord.read(study.folder / f"trial-{one}").seeds()[0] for one in numbers]
    taken = sum(seed.summary.steps for seed in firsts)
    whole = sum(max(seed.info.params["steps"], seed.summary.steps) for seed in firsts)
    click.echo(
        f"{(states == 'PRUNED').sum()} of {len(firsts)} trials were stopped early. They all took "
        f"{taken:,} steps in place of {whole:,}, which saved {1 - taken / whole:.0%}."
    )


if __name__ == "__main__":
    main()
