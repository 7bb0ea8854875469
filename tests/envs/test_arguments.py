"""A config's lists reach envs and wrappers as their signatures ask."""

import math
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import rltrack
from rltrack.training.job import Job
from support import QUICK, config_of, plan_of, train
from support.worlds import Counter

RESIZED = """
agent: ppo
env:
  id: CarRacing-v3
  kwargs: {max_episode_steps: 2}
  wrappers: [{name: ResizeObservation, shape: [84, 84]}]
"""


class Picky(Counter):
    def __init__(
        self,
        size: "tuple[int, NotImported] | None" = None,  # noqa: F821
        walls: tuple[tuple[int, int], ...] = (),
        goal: np.ndarray | None = None,
        either: tuple[int, ...] | list[int] = (),
        start=(0, 0),
        plain=None,
    ):
        super().__init__()
        Picky.given = {"size": size, "walls": walls, "goal": goal}
        Picky.given |= {"either": either, "start": start, "plain": plain}


class Heir(Picky):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)


def test_an_image_is_resized_from_a_file():
    Path("run.yaml").write_text(RESIZED)
    run = rltrack.train("run.yaml", name="run", steps=2, **QUICK)
    assert run.status == "FINISHED"
    assert rltrack.load("run").observation_space.shape == (84, 84, 3)


@pytest.mark.parametrize(
    ("wrapper", "shape"),
    [
        ({"name": "ReshapeObservation", "shape": [3, 1]}, (3,)),
        ({"name": "RescaleObservation", "min_obs": [0, 0, 0], "max_obs": [1, 2, 3]}, (3,)),
        ({"name": "RescaleAction", "min_action": [0], "max_action": [1]}, (3,)),
        ({"name": "DiscretizeObservation", "bins": [2, 3, 4]}, (24,)),
        ({"name": "DtypeObservation", "dtype": "float64"}, (3,)),
    ],
    ids=lambda one: one["name"] if isinstance(one, dict) else "",
)
def test_gymnasiums_wrappers_take_what_yaml_can_say(wrapper, shape):
    assert plan_of("ppo", "Pendulum-v1", **{"env.wrappers": [wrapper]}).task.obs_shape == shape


@pytest.mark.parametrize("maker", [Picky, Heir])
def test_an_env_gets_what_its_signature_asks_for(maker, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Picky-v0", maker)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    kwargs = {name: [1, 2] for name in ("size", "goal", "either", "start", "plain")}
    plan_of("ppo", spec.id, **{"env.kwargs": kwargs | {"walls": [[1, 2]]}})
    np.testing.assert_array_equal(Picky.given.pop("goal"), np.array([1, 2]), strict=True)
    pairs = {"size": (1, 2), "start": (1, 2), "walls": ((1, 2),)}
    assert Picky.given == pairs | {"either": [1, 2], "plain": [1, 2]}


def test_infinite_arguments_stay_infinite_in_training_in_a_worker_and_in_eval(no_plots):
    given = []

    def wrap(env, low):
        given.append(low)
        return env

    def make(limit):
        given.append(limit)
        return Counter()

    env = {"env.kwargs.limit": math.inf, "env.wrappers": [{"name": wrap, "low": -math.inf}]}
    folder = train("dqn", make, name="run", steps=2, **env).folder
    rltrack.evaluate("run")
    assert set(given) == {math.inf, -math.inf}

    config = config_of("dqn", make, **env)
    job = Job(config=config, folder=folder, title="", kind="seed", total_steps=2, tags={})
    assert Job.model_validate(job.model_dump(mode="json")).config.env == config.env
