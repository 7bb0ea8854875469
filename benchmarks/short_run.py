"""The processor time of a 2,048-step run with every default, and of Stable-Baselines3's bare one.

Nearly all of it is fixed cost: imports, MLflow, the test, videos, plots and the model.
"""

import os
import subprocess
import sys
import tempfile
from statistics import median

import click

BARE = "import stable_baselines3 as s; s.{}('MlpPolicy', 'CartPole-v1', device='cpu').learn(2048)"


def cpu_seconds(arguments: list[str], folder: str) -> float:
    """With its child processes."""
    variables = os.environ | {"RLTRACK_HOME": folder, "OMP_NUM_THREADS": "1"}
    variables.pop("MLFLOW_TRACKING_URI", None)
    before = sum(os.times()[2:4])
    subprocess.run([sys.executable, *arguments], env=variables, check=True, capture_output=True)
    return sum(os.times()[2:4]) - before


@click.command(help=__doc__)
@click.option("--agent", default="ppo", type=click.Choice(["ppo", "dqn", "a2c"]))
@click.option("--repeats", default=3)
def main(agent: str, repeats: int) -> None:
    commands = [
        ["-m", "rltrack", "train", agent, "CartPole-v1", "--steps", "2048"],
        ["-c", BARE.format(agent.upper())],
    ]
    with tempfile.TemporaryDirectory() as folder:
        # The first round creates the MLflow store, and fills the caches.
        rounds = [[cpu_seconds(one, folder) for one in commands] for _ in range(repeats + 1)][1:]
    ours, theirs = map(median, zip(*rounds, strict=True))
    click.echo(f"rltrack {ours:.1f} s, Stable-Baselines3 {theirs:.1f} s: {ours / theirs:.2f} times")


if __name__ == "__main__":
    main()
