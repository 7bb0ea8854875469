"""Studies of an env whose return is five times the `level` that is searched."""

import rltrack
from support import QUICK

LEVEL = "env.kwargs.level"
DIAL_STUDY = QUICK | {
    "steps": 60,
    "seeds": "0-1",
    "engine": "eager",
    "agent.hidden": 4,
    "agent.learning_starts": 55,
    "agent.batch_size": 4,
    "checkpoint.every": 20,
    "eval.every": 20,
    LEVEL: 1,
    "tune.workers": 1,
    "tune.pruner": "none",
    "tune.confirm.top": 0,
    "tune.trials": 4,
}


def tune(space=None, env="support.envs:Dial", **config):
    space = {"tune.space": space or {LEVEL: "uniform(0, 2)"}}
    return rltrack.tune("dqn", env, **(DIAL_STUDY | space | config))


RACE = {
    key: value
    for key, value in DIAL_STUDY.items()
    if key not in ("seeds", "tune.pruner", "tune.confirm.top", "tune.trials")
} | {"eval.every": 12, "tune.confirm.n_test_seeds": 2}


def race(space=None, env="support.envs:Dial", **config):
    space = {"tune.space": space or {LEVEL: "uniform(0, 2)"}}
    return rltrack.tune("dqn", env, **(RACE | space | config))


def race_flags(**config):
    flags = [f"--set={key}={value}" for key, value in (RACE | config).items() if key != LEVEL]
    return [*flags, f"--space={LEVEL}=uniform(0, 2)"]


def study_flags(**config):
    flags = [f"--set={key}={value}" for key, value in (DIAL_STUDY | config).items() if key != LEVEL]
    return [*flags, f"--space={LEVEL}=uniform(0, 2)"]
