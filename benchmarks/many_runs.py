"""Print what `runs`, `sync` and `ui` cost in homes of 1,000 and 10,000 runs, or of the sizes given.

Two runs are really trained, one of a single seed and one of three. The others are clones of them,
one in ten of the larger, each with its own uids and its own rows in MLflow, and with only the files
that the commands read. `ui` is timed up to the point where it would start MLflow's server.
"""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path

TRAIN = ["train", "dqn", "CartPole-v1", "--steps=300", "--engine=eager", "--set=video.episodes=0"]

RLTRACK = "from rltrack.cli.main import main; main()"
UP_TO_THE_SERVER = f"""
import sys, rltrack.integrations.mlflow.ui as ui
ui.serve = lambda *_, **__: sys.exit()
{RLTRACK}
"""


def cost(home: Path, *arguments: str) -> tuple[float, float]:
    """CPU seconds and wall seconds, from the interpreter's start."""
    environment = {key: value for key, value in os.environ.items() if key != "MLFLOW_TRACKING_URI"}
    program = UP_TO_THE_SERVER if arguments[0] == "ui" else RLTRACK
    began = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-c", program, *arguments],
        env=environment | {"RLTRACK_HOME": str(home)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    said = process.stderr.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    if status or (arguments[0] != "train" and "Warning" in said):
        raise SystemExit(f"rltrack {arguments[0]} failed.\n{said}")
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - began


def clone(source: Path, target: Path, store: sqlite3.Connection, name: str) -> None:
    (target / "delivered").mkdir(parents=True)
    for path in [*source.glob("delivered/*"), *source.glob("*.jsonl"), *source.glob("manifest.*")]:
        (target / path.relative_to(source)).hardlink_to(path)  # far faster than a copy
    for seed in source.glob("seed-*"):
        clone(seed, target / seed.name, store, name)

    record = json.loads((source / "record.json").read_text())
    info, uid = record["info"], uuid.uuid4().hex
    info["name"] = info["name"].replace(info["tags"]["rltrack.name"], name, 1)
    if (attempts := source.parent.parent / "attempts" / info["uid"]).exists():
        attempts.with_name(uid).hardlink_to(attempts)
    info["uid"], info["tags"]["rltrack.name"] = uid, name
    (target / "record.json").write_text(json.dumps(record, indent=1))

    links = json.loads((source / "mlflow.json").read_text())
    (link,) = links["stores"].values()
    row = store.execute("SELECT * FROM runs WHERE run_uuid = ?", [link["run_id"]]).fetchone()
    link["run_id"] = uuid.uuid4().hex
    store.execute(f"INSERT INTO runs VALUES (?{', ?' * len(row[1:])})", [link["run_id"], *row[1:]])
    store.execute("UPDATE runs SET name = ? WHERE run_uuid = ?", [info["name"], link["run_id"]])
    (target / "mlflow.json").write_text(json.dumps(links, indent=1))


def main() -> None:
    sizes = sorted(map(int, sys.argv[1:] or [1000, 10_000]))
    with tempfile.TemporaryDirectory() as name:
        home, count = Path(name), 2
        cost(home, *TRAIN, "--name=lone")
        cost(home, *TRAIN, "--name=group", "--seeds=0-2")
        print("| Runs | `runs` | `sync` | `ui` |\n| ---: | ---: | ---: | ---: |")
        for size in sizes:
            with closing(sqlite3.connect(home / "mlflow.db")) as store, store:
                for number in range(count, size):
                    source = home / "runs" / ("lone" if number % 10 else "group")
                    clone(source, source.with_name(f"run-{number}"), store, f"run-{number}")
            count = size
            costs = [cost(home, command) for command in ("runs", "sync", "ui")]
            cells = [f"{cpu:.1f} CPU s, {wall:.1f} s" for cpu, wall in costs]
            print(f"| {size:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
