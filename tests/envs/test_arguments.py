"""Envs and wrappers get what was given, or what their signatures ask for."""

import enum
import json
import math
from collections import OrderedDict, defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import gymnasium
import numpy as np
import pandas as pd
import pytest
from numpy.typing import NDArray

import rltrack
from rltrack.config.resolve import resolve
from rltrack.config.settings import from_assignment, from_file
from rltrack.envs.arguments import fit_arguments
from rltrack.storage.record import RunRecord
from rltrack.training.job import TrainingJob
from support import QUICK, config_of, plan_of, train
from support.probe_envs import Counter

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
    pytest.importorskip("Box2D")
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
    job = TrainingJob(config=config, folder=folder, title="", kind="seed", total_steps=2, tags={})
    assert TrainingJob.model_validate(job.model_dump(mode="json")).config.env == config.env


class Shift(enum.StrEnum):
    DAY = "d"
    NIGHT = "n"


class Doors(enum.Flag):
    FRONT = 1
    BACK = 2


GIVEN = {
    "fees": {17: 5.0, 18: {0.5: (1, 2)}},
    "keys": {True: 1, None: 2, (0, 1): 3, "2": 4, 2: 5, date(2024, 1, 31): 6, Shift.DAY: 7},
    "text_keys": {"BRK.B": 1, " padded ": 2, "17": 3, "": 4},
    "nested": [(Path("a.csv"), {3, 1}), {"in": frozenset([(1, 2)])}, (), {}],
    "times": [time(9, 30), timedelta(1, 2, 3), pd.Timestamp("2024-01-31", tz="Asia/Tokyo")],
    "moments": [datetime(2024, 1, 31, 9, tzinfo=zone) for zone in (None, UTC, ZoneInfo("CET"))],
    "members": [Shift.NIGHT, HTTPStatus.OK, Doors.FRONT | Doors.BACK],
    "containers": [OrderedDict(b=1), defaultdict(int, {1: 2}), deque([1], 3), range(1, 9, 2)],
    "others": [b"\xff", Decimal("0.10"), 1j, "2024-01-31", "python@tuple"],
}


def exact(**arguments):
    assert repr(arguments) == repr(GIVEN)
    return Counter()


def exactly_wrapped(env, **arguments):
    exact(**arguments)
    return env


EXACT = {"env.kwargs": GIVEN, "env.wrappers": [{"name": exactly_wrapped, **GIVEN}]}


def test_values_from_python_keep_their_types_in_every_command(no_plots):
    config = EXACT | {"eval.env_kwargs": {"fees": {17: 5.0}}}
    folder = train("dqn", exact, name="run", steps=2, **config).folder
    assert rltrack.resume("run", steps=4).status == "FINISHED"
    rltrack.evaluate("run")
    exact(**fit_arguments(exact, resolve(from_file(folder / "config.yaml")).env.kwargs))
    params = RunRecord.read(folder).info.params
    assert params["env.kwargs.fees.17"] == 5
    assert params["env.kwargs.nested"][0] == ["a.csv", [1, 3]]


@pytest.mark.slow
def test_they_keep_them_in_other_processes(no_plots):
    config = EXACT | QUICK | {"env.subprocesses": True, "seeds": 0, "steps": 2}
    space = {"env.kwargs.fees.17": "choice(5.0)", "agent.lr": "log(1e-4, 1e-2)"}
    tune = {"trials": 2, "workers": 2, "space": space, "confirm": {"top": 0}}
    assert rltrack.tune("dqn", exact, name="study", tune=tune, **config).status == "FINISHED"
    rltrack.evaluate("study", env_kwargs=["env.kwargs.fees.17=5.0"])


def test_a_secret_inside_them_is_not_stored():
    kwargs = {"logins": ({1: "x", "password": "hunter2hunter2"},), "sort_key": "closing_price_2024"}
    kwargs |= {"WANDB_KEY": "0hunter2a7c41e9b05d3", "headers": ["Bearer hunter2.hunter2"]}
    config = config_of("dqn", exact, **{"env.kwargs": kwargs})
    assert config.as_data()["env"]["kwargs"]["sort_key"] == "closing_price_2024"
    assert "hunter2" not in json.dumps(config.as_data())
    assert fit_arguments(dict, config.env.kwargs) == kwargs


class Spot(NamedTuple):
    row: int
    since: date


@dataclass
class Site:
    plan: "Path"


def fitted(text, hint, *assignments):
    def make(value):
        pass

    make.__annotations__["value"] = hint
    Path("run.yaml").write_text(f"agent: dqn\nenv: CartPole-v1\nenv.kwargs.value: {text}")
    flags = [setting for one in assignments for setting in from_assignment(one, "--set")]
    return fit_arguments(make, resolve([*from_file(Path("run.yaml")), *flags]).env.kwargs)["value"]


@pytest.mark.parametrize(
    ("text", "hint", "expected"),
    [
        ("{17: 5.0, 0.5: 1, true: 2, [0, 1]: 3}", dict, {17: 5.0, 0.5: 1, True: 2, (0, 1): 3}),
        ('{"17": 5.0}', dict[int, float], {17: 5.0}),
        ("{17: a.csv}", "Mapping[str, Path]", {"17": Path("a.csv")}),
        ("a.csv", Path | None, Path("a.csv")),
        ("a.csv", str | Path, "a.csv"),
        ("[a.csv]", "Optional[list[pathlib.Path]]", [Path("a.csv")]),
        ("2024-01-31", object, date(2024, 1, 31)),
        ("2024-01-31", str, "2024-01-31"),
        ("2024-01-31", datetime, datetime(2024, 1, 31)),
        ("'2024-01-31'", "date | None", date(2024, 1, 31)),
        ("20240131", date, date(2024, 1, 31)),
        ("90", timedelta, timedelta(seconds=90)),
        ("[1, 2]", frozenset[int], frozenset([1, 2])),
        ("[[1, 2]]", set[tuple[int, int]], {(1, 2)}),
        ("[a.csv, 1e3]", tuple[Path, int], (Path("a.csv"), 1000)),
        ("[1, 2]", NDArray[np.float32], np.float32([1, 2])),
        ("[d, NIGHT, night]", list[Shift], [Shift.DAY, Shift.NIGHT, Shift.NIGHT]),
        ("[1, '2024-01-31']", Spot, Spot(1, date(2024, 1, 31))),
        ("{plan: a.csv}", Site, Site(Path("a.csv"))),
        ("auto", int, "auto"),
        ("7203", str, "7203"),
        ("['5.5', 'false']", tuple[float, bool], (5.5, False)),
        ("[1]", "not a type", [1]),
    ],
    ids=str,
)
def test_values_from_a_file_become_what_is_asked_for(text, hint, expected):
    assert repr(fitted(text, hint)) == repr(expected)


def test_a_dotted_key_finds_a_number():
    changes = "env.kwargs.value.17=1", "env.kwargs.value.19=2"
    assert fitted("{17: 5, 18: 5}", dict, *changes) == {17: 1, 18: 5, 19: 2}


@pytest.mark.parametrize(
    ("text", "hint", "reason"),
    [("dusk", Shift | None, "'dusk' is not one of DAY, NIGHT"), ("31/01/24", date, "'31/01/24'")],
)
def test_a_value_that_cannot_be_what_is_asked_for_is_refused(text, hint, reason):
    with pytest.raises(rltrack.InputError, match=f"its argument value: .*{reason}"):
        fitted(text, hint)
