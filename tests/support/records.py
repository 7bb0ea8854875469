"""Monitor files and stored runs with known returns, made without training."""

import json
from pathlib import Path

from rltrack.storage.home import Home
from rltrack.storage.manifest import Manifest
from rltrack.storage.monitor_writer import MonitorWriter
from rltrack.tracking.writer import RunWriter


def write_monitor(path, returns, *, env="CartPole-v1", length=10, t_start=1000.0):
    """As Stable-Baselines3 writes one. Episodes end a second apart."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [f"{value},{length},{second}.0" for second, value in enumerate(returns, 1)]
    first = json.dumps({"t_start": t_start, "env_id": env})
    path.write_text("\n".join([f"#{first}", "r,l,t", *rows, ""]))
    return path


def store_run(name, scores, *, env="CartPole-v1", agent="dqn", returns=(1, 2, 3), **params):
    """A group with a seed for each test score. A score of None is a seed that has failed."""
    home = Home()
    home.create(name, "", Manifest(kind="run", config={"loggers": [{"name": "mlflow"}]}))
    common = {
        "experiment": env,
        "description": "",
        "params": {"env.id": env, "agent.name": agent, **params},
    }
    tags = {"rltrack.name": name}
    group = RunWriter.open(home.folder(name), name=name, kind="group", tags=tags, **common)
    for seed, score in enumerate(scores):
        own = tags | {"rltrack.seed": str(seed)}
        folder = group.folder / f"seed-{seed}"
        record = RunWriter.open(folder, name=f"{name} seed {seed}", kind="seed", tags=own, **common)
        writer = MonitorWriter(folder / "episodes.monitor.csv", env, 0)
        for count, value in enumerate(returns, 1):
            writer.write(value + seed, 10, count, 10 * count)
            record.metrics(10 * count, {"loss/td": 1 / count + seed})
        writer.close()
        record.artifact("episodes.monitor.csv")
        if score is not None:
            record.metrics(10 * len(returns), {"test/final_return": score})
            record.summarize(final_return=score, best_return=score + 1)
        record.finish("FAILED" if score is None else "FINISHED")
    group.finish("FINISHED")
    return group.folder
