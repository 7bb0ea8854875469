import sys

import numpy as np
import pytest
from gymnasium import spaces

from rltrack import InputError, RunFailedError
from rltrack.envs.errors import BadOutputError
from rltrack.envs.spaces import Observations
from support import train
from support.probe_envs import Counter

VECTOR, IMAGE = spaces.Box(0, 1, (2,)), spaces.Box(0, 255, (8, 8), np.uint8)


class Brittle(Counter):
    def __init__(self, how, at=3):
        super().__init__(length=(9, 10))
        self.how, self.at = how, at
        self.break_at(0)

    def break_at(self, step):
        if step == self.at and self.how == "exit":
            sys.exit(0)
        if step == self.at and self.how == "library":
            np.stack([np.zeros(1), np.zeros(2)])

    def step(self, action):
        obs, *rest = super().step(action)
        self.break_at(obs[0])
        return obs * (np.nan if obs[0] == self.at else 1), *rest


@pytest.mark.parametrize(
    ("space", "obs", "problem"),
    [
        (VECTOR, [0, np.nan], r"obs\[1\] is nan"),
        (spaces.Box(0, 1, (2, 50)), np.full((2, 50), -np.inf), r"obs\[0, 0\] is -inf"),
        (VECTOR, np.zeros(3), r"obs has the shape \(3,\), which does not fit"),
        (spaces.Box(0, 1, (2, 3)), np.zeros((3, 2)), r"the shape \(3, 2\)"),
        (VECTOR, None, "obs is None"),
        (VECTOR, {"a": 1}, "obs is {'a': 1}"),
        (IMAGE, np.full((8, 8), 0.5), "obs holds float64 from 0.5 to 0.5"),
        (IMAGE, np.full((8, 8), 300), "obs holds int64 from 300"),
        (spaces.Discrete(3), -1, "obs holds -1"),
        (spaces.Dict(a=VECTOR, b=VECTOR), {"a": [0, 0]}, "obs.b is missing"),
        (spaces.Dict(a=VECTOR, b=VECTOR), {"a": [0], "b": [0, 0, 0]}, "obs.a has the shape"),
        (spaces.Tuple([VECTOR, IMAGE]), ([0, 0], np.ones((8, 8))), "obs.1 holds float64"),
    ],
)
def test_a_bad_observation_is_named(space, obs, problem):
    with pytest.raises(BadOutputError, match=problem):
        Observations(space).encode(obs)


def test_harmless_slips_pass():
    assert Observations(VECTOR).encode([[7], [8]]).tolist() == [7, 8]
    assert Observations(IMAGE).encode(np.ones((8, 8), int)).dtype == np.uint8


def test_text_in_a_dict_is_left_out():
    codec = Observations(spaces.Dict(goal=spaces.Text(9), place=VECTOR))
    assert codec.left_out == ["goal"]
    assert codec.encode({"goal": "go", "place": [1, 0]}).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("how", "reason"),
    [
        ("nan", r"obs\[0\] is nan"),
        ("exit", r"it called sys.exit\(0\) \(.*test_failures.py, line 24\)"),
        ("library", r"ValueError: all input arrays .*test_failures.py, line 26\)"),
    ],
)
def test_a_failure_names_the_env_the_step_and_the_line(how, reason, home):
    with pytest.raises(RunFailedError, match=f"Brittle failed at step 3 of an episode: {reason}"):
        train("a2c", f"{__file__}:Brittle", steps=20, **{"env.kwargs.how": how})
    assert '"FAILED"' in next(home.rglob("record.json")).read_text()


def test_an_exit_while_the_env_is_made_is_refused():
    with pytest.raises(InputError, match=r"could not be made: it called sys.exit\(0\)"):
        train("a2c", f"{__file__}:Brittle", **{"env.kwargs": {"how": "exit", "at": 0}})
