"""A short compiled study on two workers, and each command on its result, in a temporary folder.

With arguments, such as `tune`, only those commands run.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

SMALL = (
    "--steps 200 --seeds 0-1 --engine compiled --set agent.learning_starts=150 "
    "--set eval.every=100 --set eval.episodes=2 --set eval.test_episodes=2 --set video.max_frames=5"
)
COMMANDS = [
    f"tune dqn CartPole-v1 --name study {SMALL} --trials 3 --workers 2 "
    "--space 'agent.lr=log(1e-4, 1e-2)' --space 'agent.gamma=uniform(0.9, 0.99)' "
    "--set 'tune.confirm={top: 1, n_seeds: 2, n_test_seeds: 2}'",
    f"train --from-study study --name run {SMALL}",
    "resume run --steps 220",
    "eval run --video eval.gif --plot eval.png",
    "plot run study -o curves.png",
    "import home/runs/run/seed-0/episodes.monitor.csv --name imported",
    "compare run study -o report.html",
    "export run -o policy.pt2",
    "runs",
    "sync",
    "plugins list",
]
# These cost a run only a warning.
SETBACKS = ("could not be made", "runs eagerly", "No C compiler", "Traceback", "is run again")


def main(chosen: list[str]) -> None:
    with TemporaryDirectory(prefix="rltrack é ") as scratch:
        variables = os.environ | {"RLTRACK_HOME": "home"}
        for words in map(shlex.split, COMMANDS):
            if not chosen or words[0] in chosen:
                command = [sys.executable, "-m", "rltrack", *words]
                subprocess.run(command, cwd=scratch, env=variables, check=True)
        for log in Path(scratch).rglob("run.log"):
            text = log.read_text("utf-8")
            if any(setback in text for setback in SETBACKS):
                sys.exit(f"{log}:\n{text}")


if __name__ == "__main__":
    main(sys.argv[1:])
