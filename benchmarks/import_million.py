"""Import a million episodes and plot them, and print what each command cost.

It measures CPU seconds (user and system) and peak memory, which other work on the machine
disturbs far less than it does the time on the clock.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

EPISODES = 1_000_000
WORKERS = 4


def write_workers(folder: Path, *, damaged: bool) -> None:
    folder.mkdir()
    generator, each = np.random.default_rng(0), EPISODES // WORKERS
    for worker in range(WORKERS):
        rows = {
            "r": (np.linspace(0, 400, each) + generator.normal(0, 50, each)).round(6),
            "l": generator.integers(10, 500, each),
            "t": generator.uniform(0.1, 1, each).cumsum().round(6),
        }
        with (folder / f"{worker}.monitor.csv").open("w") as file:
            file.write(f"#{json.dumps({'t_start': 0.0, 'env_id': 'CartPole-v1'})}\n")
            pd.DataFrame(rows).to_csv(file, index=False)
            if damaged:  # one bad row sends the whole file through the careful parser
                file.write("12.5,")


def cost(folder: Path, *arguments: str) -> tuple[float, float]:
    environment = {key: value for key, value in os.environ.items() if key != "MLFLOW_TRACKING_URI"}
    environment["RLTRACK_HOME"] = str(folder / "home")
    command = [sys.executable, "-m", "rltrack", *arguments]
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"rltrack {arguments[0]} failed.")
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * bytes_per_unit / 1e6


def main() -> None:
    print("| Files | `import` | `plot` | Both | Peak memory |\n| --- | --- | --- | --- | --- |")
    for label, damaged in (("Flawless", False), ("Each with a damaged row", True)):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_workers(folder / "logs", damaged=damaged)
            importing, first = cost(folder, "import", "logs", "--name", "million")
            plotting, second = cost(folder, "plot", "million", "-o", "curve.png")
        seconds = " | ".join(f"{one:.1f} s" for one in (importing, plotting, importing + plotting))
        print(f"| {label} | {seconds} | {max(first, second):.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
