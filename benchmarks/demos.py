"""Do 20 episodes of a mediocre controller let an agent learn a task that it fails alone?

    python benchmarks/demos.py [--tasks Ferry] [--agents dqn ppo] [--seeds 0-4]

The agents have the defaults for a new env. A score is the final policy's mean return over 100 test
episodes, and the controller plays the same episodes as each seed.
"""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import rltrack

TASKS = Path(__file__).parents[1] / "examples/sparse.py"
CONTROLLERS = {"Courier": "along_the_walls", "Ferry": "at_half_speed"}
CASES = [
    ("Courier", "dqn", 7000),
    ("Courier", "ppo", 100_000),
    ("Ferry", "sac", 20_000),
    ("Ferry", "ppo", 20_000),
]
QUIET = {
    "engine": "compiled",
    "loggers": [],
    "health": False,
    "video.episodes": 0,
    "eval": {"every": 0, "episodes": 1, "test_episodes": 100},
}


def scores(agent: str, env: str, **config) -> list[float]:
    with TemporaryDirectory() as home:
        run = rltrack.train(agent, f"{TASKS}:{env}", home=home, **(QUIET | config))
        return run.runs["final_return"].tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tasks", nargs="+", default=list(CONTROLLERS))
    parser.add_argument("--agents", nargs="+", default=["dqn", "sac", "ppo"])
    parser.add_argument("--seeds", default="0-4")
    arguments = parser.parse_args()
    os.environ |= {"RLTRACK_LOG_PLOTS": "false", "RLTRACK_LOG_MODEL": "false"}

    print("| Task | Agent | Steps | Controller | Alone | With demonstrations | As good or better |")
    print("| --- " * 7 + "|")
    for env, agent, steps in CASES:
        if env not in arguments.tasks or agent not in arguments.agents:
            continue
        controller, seeds = f"{TASKS}:{CONTROLLERS[env]}", arguments.seeds
        shown = scores(controller, env, steps=1, seeds=seeds, engine="eager")
        alone = scores(agent, env, steps=steps, seeds=seeds)
        taught = scores(agent, env, steps=steps, seeds=seeds, demos=controller)
        cells = [" ".join(f"{score:.3f}" for score in own) for own in (shown, alone, taught)]
        wins = sum(ours >= theirs for ours, theirs in zip(taught, shown, strict=True))
        row = [env, agent, f"{steps:,}", *cells, f"{wins} of {len(taught)}"]
        print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
