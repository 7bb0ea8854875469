"""Envs, plugins and helpers that the tests share. Configs name them as `support.envs:Name`."""

import os
from pathlib import Path

import torch

import rltrack
from rltrack.config.resolve import resolve, with_preset
from rltrack.config.settings import from_values
from rltrack.training.plan import Plan

QUICK = {
    "preset": "none",
    "loggers": [],
    "video.episodes": 0,
    "eval.every": 0,
    "eval.episodes": 1,
    "eval.test_episodes": 1,
}


def train(agent, env, **config):
    """A run with no loggers, videos or evaluations to speak of, unless `config` asks for them."""
    return rltrack.train(agent, env, **(QUICK | config))


def quick_flags(**config):
    """The same, as flags."""
    return [f"--set={key}={value}" for key, value in (QUICK | config).items()]


def config_of(agent, env, **config):
    settings = [*from_values({"agent": agent, "env": env}, ""), *from_values(config, "")]
    return resolve(with_preset(settings))


def plan_of(agent, env, **config):
    return Plan(config_of(agent, env, **({"preset": "none"} | config)))


def weights_of(seed_folder, checkpoint="final"):
    return torch.load(seed_folder / f"checkpoints/{checkpoint}.pt", weights_only=True)["weights"]


def subprocess_env(**more):
    """The environment in which another process can import `support`."""
    paths = [str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))} | more
