"""Import a million points in each format and plot them, and print what each command cost.

It measures CPU seconds (user and system) and peak memory, which other work on the machine
disturbs far less than it does the time on the clock.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer import record_writer

from rltrack.log_formats.tensorboard import masked_crc

POINTS = 1_000_000
WORKERS = 4


def write_workers(folder: Path, *, damaged: bool) -> None:
    generator, each = np.random.default_rng(0), POINTS // WORKERS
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


def columns(returns: str, count: int) -> dict[str, np.ndarray]:
    generator, rows = np.random.default_rng(0), POINTS // count
    tags = [returns, *(f"losses/{number}" for number in range(1, count))]
    return {tag: np.linspace(0, 400, rows) + generator.normal(0, 50, rows) for tag in tags}


def write_events(folder: Path, *, tags: int) -> None:
    table = columns("charts/episodic_return", tags)
    with (folder / "events.out.tfevents.0.benchmark").open("wb") as file:
        record_writer.masked_crc32c = masked_crc  # its own would take most of the benchmark
        writer = record_writer.RecordWriter(file)
        for row, values in enumerate(zip(*table.values(), strict=True), 1):
            for tag, value in zip(table, values, strict=True):
                event = Event(wall_time=row / 10, step=100 * row)
                event.summary.value.add(tag=tag, simple_value=value)
                writer.write(event.SerializeToString())


def write_progress(folder: Path) -> None:
    table = pd.DataFrame(columns("rollout/ep_rew_mean", 20))
    table["time/total_timesteps"] = 2048 * (table.index + 1)
    table.to_csv(folder / "progress.csv", index=False)


LOGS = {
    "monitor": ("Four monitor files", partial(write_workers, damaged=False)),
    "damaged": ("The same, each with a damaged row", partial(write_workers, damaged=True)),
    "events": ("An event file with one tag", partial(write_events, tags=1)),
    "tags": ("An event file with 500 tags", partial(write_events, tags=500)),
    "progress": ("A `progress.csv` with 20 columns", write_progress),
}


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=LOGS, default=LOGS)
    cases = [LOGS[name] for name in parser.parse_args().only]
    print("| Files | `import` | `plot` | Both | Peak memory |\n| --- | --- | --- | --- | --- |")
    for label, write in cases:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "logs").mkdir()
            write(folder / "logs")
            importing, first = cost(folder, "import", "logs", "--name", "million")
            plotting, second = cost(folder, "plot", "million", "-o", "curve.png")
        seconds = " | ".join(f"{one:.1f} s" for one in (importing, plotting, importing + plotting))
        print(f"| {label} | {seconds} | {max(first, second):.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
