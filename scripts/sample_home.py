"""Writes this release's sample home folder, which every later release must open and resume.

The archive holds `home/`, a packed run, and `expected.json` with what this release made of them.
Install rltrack without --editable first, or a run on an env of its own stores the checkout's path.
"""

import getpass
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tarfile
import threading
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import rltrack
from rltrack.manage.import_logs import import_logs
from rltrack.storage.home import Home
from rltrack.tracking.writer import RunWriter

ROOT = Path(__file__).resolve().parents[1]
ARCHIVE = ROOT / f"tests/compatibility/home-{rltrack.__version__}.tar.xz"

SMALL = {
    "preset": "none",
    "engine": "eager",
    "device": "cpu",
    "loggers": ["mlflow"],
    "steps": 100,
    "agent.hidden": [4],
    "env.kwargs.max_episode_steps": 15,
    "eval": {"every": 30, "episodes": 1, "test_episodes": 2},
    "video.episodes": 0,
}
REPLAY = {"agent": {"learning_starts": 20, "batch_size": 4, "train_freq": 5}, "buffer.capacity": 40}
ROLLOUT = {"agent": {"n_steps": 16, "n_epochs": 1, "batch_size": 8}}
NORMALIZED = {"env.normalize_obs": True, "env.normalize_reward": True}
PRIORITIZED = {"buffer": {"name": "prioritized", "n_step": 2}}
MEMORY = {"agent.memory": "lstm", "agent.memory_width": 4, "agent.sequence_length": 4}
CALLBACKS = {
    "callbacks": [
        {"name": "rnd", "batch_size": 4, "hidden": 4, "features": 2},
        {"name": "early_stop", "patience": 100},
        "gradients",
    ]
}
GOALS = {"buffer": "her", "env.kwargs": {}, "env.wrappers": ["rltrack.testing.envs:WithGoals"]}

# Between them, the state of every built-in agent, buffer, noise and callback.
INTERRUPTED = {
    "dqn": ("dqn", "CartPole-v1", REPLAY | PRIORITIZED),
    "a2c": ("a2c", "CartPole-v1", ROLLOUT | {"env.n_envs": 2}),
    "ppo": ("ppo", "Pendulum-v1", ROLLOUT | NORMALIZED),
    "pqn": ("pqn", "CartPole-v1", ROLLOUT),
    "ddpg": ("ddpg", "Pendulum-v1", REPLAY),
    "td3": ("td3", "Pendulum-v1", REPLAY),
    "sac": ("sac", "Pendulum-v1", REPLAY),
    "gac": ("gac", "Pendulum-v1", REPLAY | {"agent.actor_samples": 2}),
    "tqc": ("tqc", "Pendulum-v1", REPLAY | {"agent.use_sde": True}),
    "crossq": ("crossq", "Pendulum-v1", REPLAY | {"agent.critic_hidden": [4]}),
    "memory": ("ppo", "CartPole-v1", ROLLOUT | MEMORY),
    "callbacks": ("ddqn", "CartPole-v1", REPLAY | CALLBACKS),
    "her": ("dqn", "rltrack.testing.envs:Wander", REPLAY | GOALS),
    "demos": ("td3", "Pendulum-v1", REPLAY | {"demos": {"source": "finished", "episodes": 2}}),
}
LONGER = SMALL | REPLAY | {"steps": 1200, "checkpoint.every": 100, "eval.every": 400}
SEARCH = {"workers": 1, "space": {"agent.lr": "log(1e-4, 1e-2)"}}
TRACKED = """
import gymnasium, rltrack
with rltrack.track(gymnasium.make("CartPole-v1"), "tracked", videos=False) as env:
    env.reset(seed=0)
    while not any(env.step(0)[2:4]):
        pass
"""
SCRIPT = """
import sys
with open(sys.argv[2] + "/progress.csv", "w") as file:
    print("time/total_timesteps,rollout/ep_rew_mean", f"100,{sys.argv[1]}", sep="\\n", file=file)
"""


def write_finished_run() -> dict[str, Any]:
    config = SMALL | ROLLOUT | NORMALIZED | {"name": "finished", "seeds": "0-1"}
    run = rltrack.train("ppo", "Pendulum-v1", **config)
    obs = np.array([[1, 0, 0], [0, 1, -2], [-0.6, 0.8, 5]], np.float32)
    return {
        "obs": obs.tolist(),
        "actions": rltrack.load("finished")(obs).tolist(),
        "best_returns": run.runs.best_return.tolist(),
        "episode_returns": run.episodes().r.tolist(),
    }


def write_other_kinds() -> dict[str, Any]:
    """Gives the episode returns of each run that has any."""
    rltrack.train("dqn", "CartPole-v1", name="grown", **SMALL | REPLAY)
    rltrack.train(fork="grown", name="forked", steps=120)
    rltrack.resume("grown", seeds="0-1")
    rltrack.tag("grown", "paper=draft")
    rltrack.note("grown", "A seed was added.")
    Path("tracked.py").write_text(TRACKED)  # `track` stores the path of the script that calls it
    subprocess.run([sys.executable, "tracked.py"], check=True)
    Path("script.py").write_text(SCRIPT)
    rltrack.train(command="python3 script.py {seed} {dir}", name="script", seeds="1-2")
    rltrack.pack("finished", "finished.zip")
    rltrack.rm(rltrack.import_("finished.zip", name="removed")["name"])
    names = "grown", "forked", "tracked"
    return {name: rltrack.get(name).episodes().r.tolist() for name in names}


def write_interrupted_run(name: str) -> None:
    agent, env, own = INTERRUPTED[name]
    config = SMALL | own
    if "env.kwargs" in own:
        del config["env.kwargs.max_episode_steps"]
    log = RunWriter.metrics

    def log_then_interrupt(record: RunWriter, step: int, values: Any) -> None:
        log(record, step, values)
        if step >= SMALL["steps"] / 2:
            RunWriter.metrics = log
            signal.raise_signal(signal.SIGINT)

    RunWriter.metrics = log_then_interrupt
    _expect_interrupt(lambda: rltrack.train(agent, env, name=name, **config))


def write_unfinished(verb: Callable[..., object], name: str, part: str, **config: Any) -> None:
    """It is interrupted once that part of it has a checkpoint."""

    def interrupt() -> None:
        while not any(Path("home/runs", name, part).glob("state/*.pt")):
            time.sleep(0.002)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    _expect_interrupt(lambda: verb("dqn", "CartPole-v1", name=name, **LONGER | config))


def _expect_interrupt(work: Callable[[], object]) -> None:
    try:
        work()
    except KeyboardInterrupt:
        return
    sys.exit("A run finished before it could be interrupted.")


def write_home() -> None:
    expected = write_finished_run() | {"interrupted": list(INTERRUPTED)}
    for name in INTERRUPTED:
        write_interrupted_run(name)
    study, race = SEARCH | {"trials": 3, "confirm.top": 0}, SEARCH | {"budget": 3, "confirm.top": 0}
    write_unfinished(rltrack.tune, "study", "trial-1", seeds=0, tune=study)
    write_unfinished(rltrack.tune, "race", "trial-1", tune=race)
    vary = {"agent.lr": [1e-3, 2e-3]}
    write_unfinished(rltrack.sweep, "sweep", "cell-1", seeds=0, vary=vary, workers=1)
    expected["of_many_jobs"] = ["race", "sweep"]
    import_logs([Path("home/runs/finished/seed-0")], "imported", Home())
    expected["other_kinds"] = write_other_kinds()
    Path("expected.json").write_text(json.dumps(expected))


def traces_of_this_machine() -> re.Pattern[bytes]:
    traces = [ROOT, sys.prefix, sys.base_prefix, Path.home(), getpass.getuser()]
    escaped = "|".join(re.escape(str(trace)) for trace in [*traces, socket.gethostname()])
    return re.compile(rf"(?<![A-Za-z_])({escaped})(?![A-Za-z_])".encode())


def pack(traces: re.Pattern[bytes]) -> None:
    files = sorted(path for path in Path().rglob("*") if path.is_file())
    for path in files:
        # Only stretches of text, since weights spell a short host name by chance.
        text = b" ".join(re.findall(rb"[ -~]{6,}", path.read_bytes()))
        if found := traces.search(text):
            sys.exit(f"{path} holds {found[0].decode()!r}, which must not be published.")
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in files:
            archive.add(path, filter=_without_owner)


def _without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main() -> None:
    traces = traces_of_this_machine()
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    os.environ |= {"RLTRACK_HOME": "home", "LOGNAME": "user"}
    os.environ["RLTRACK_LOG_PLOTS"] = "false"  # nothing reads them, and they are large
    # MLflow stores absolute paths, and TMPDIR may hold a user's name.
    with TemporaryDirectory(prefix="rltrack-", dir="/tmp") as folder, chdir(folder):
        write_home()
        pack(traces)
    print(f"Wrote {ARCHIVE.relative_to(ROOT)}: {ARCHIVE.stat().st_size // 1000} KB.")


if __name__ == "__main__":
    main()
