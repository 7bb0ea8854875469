"""A resumed env goes on from where it was, whatever it keeps across resets."""

from contextlib import closing
from datetime import date, timedelta
from itertools import count

import gymnasium as gym
import numpy as np
import pytest

import rltrack
from rltrack.config.schema import EnvConfig
from rltrack.core.references import load_reference
from rltrack.envs.envs import Envs
from rltrack.redaction import remember
from rltrack.training.state import capture, restore


class Days(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tick, self.today = 0, self.next_day()
        return np.float32([0]), {}

    def step(self, action):
        self.tick += 1
        return np.float32([self.tick]), self.pay(action), self.tick == 7, False, {}

    def next_day(self):
        return 0

    def pay(self, action):
        return float(np.sum(self.today)) + action


class Drawing(Days):
    def __init__(self):
        self.rng = np.random.default_rng(1)

    def pay(self, action):
        return self.rng.random()


class Loader:
    def __init__(self):
        self.rows, self.position, self.date = np.arange(2000.0).reshape(-1, 2), 0, date(2020, 1, 1)


class Reading(Days):
    """`today` is a view of the data, which a resume must not write through."""

    def __init__(self):
        self.loader = Loader()

    def next_day(self):
        self.loader.position = (self.loader.position + 1) % 160
        self.loader.date += timedelta(1)
        return self.loader.rows[self.loader.position]

    def pay(self, action):
        return super().pay(action) + self.loader.date.day


class Iterating(Days):
    def __init__(self):
        self.prices = (number**0.5 for number in count())

    def pay(self, action):
        return next(self.prices)


class Saving(Days):
    balance = 0

    def pay(self, action):
        self.balance += int(action)
        return self.balance


class Sharing(Days):
    rng, n_days = np.random.default_rng(2), 0

    def next_day(self):
        Sharing.n_days += 1
        return Sharing.n_days + self.rng.random()


class LoggingIn(Saving):
    def next_day(self):
        self.url = f"https://example.org/{self.balance}/made-up-7f3a9c"
        return 0


def opened(env, expects_calls=False, **options):
    config = EnvConfig(id=f"{__file__}:{env}", n_envs=2, **options)
    return closing(Envs(config, np.random.default_rng(0), expects_calls=expects_calls))


def rewards(envs, ticks):
    steps = (envs.step({"obs": envs.obs, "action": np.array([n % 2, 1])}) for n in range(ticks))
    return [transitions["reward"].tolist() for transitions, _ in steps]


def check_resumes(env, ticks, **options):
    with opened(env, **options) as envs:
        rewards(envs, ticks)
        saved = capture(envs.state_dict())
        expected = rewards(envs, 200)
    for half in (expected[:100], expected[100:]):
        with opened(env, **options) as envs:
            envs.load_state_dict(restore(None, saved))
            assert envs.replayed_exactly
            assert rewards(envs, 100) == half
            saved = capture(envs.state_dict())


@pytest.mark.parametrize("env", ["Drawing", "Reading", "Iterating", "Saving"])
@pytest.mark.parametrize(("ticks", "expects_calls"), [(3, False), (1050, False), (1050, True)])
def test_it_goes_on_as_if_unbroken(env, ticks, expects_calls):
    check_resumes(env, ticks, expects_calls=expects_calls)


@pytest.mark.slow
def test_it_goes_on_in_subprocesses():
    check_resumes("Reading", 1050, subprocesses=True)


def test_a_secret_in_an_attribute_is_not_saved():
    remember("made-up-7f3a9c")
    with opened("LoggingIn") as envs:
        rewards(envs, 1050)
        saved = repr(envs.state_dict())
    assert "balance" in saved
    assert "7f3a9c" not in saved


def test_an_extended_run_repeats_no_episode(tmp_path):
    options = {"loggers": [], "video": {"episodes": 0}, "eval": {"episodes": 2, "test_episodes": 2}}
    rltrack.train("random", f"{__file__}:Drawing", steps=1050, name="a", home=tmp_path, **options)
    returns = rltrack.resume("a", steps=1400, home=tmp_path).episodes()["r"]
    expected = np.random.default_rng(1).random((200, 7)).sum(1)
    np.testing.assert_allclose(returns, expected, atol=1e-5)


def test_a_generator_and_a_counter_in_the_class_go_on(tmp_path):
    env = f"{__file__}:Sharing"
    options = {"loggers": [], "video": {"episodes": 0}, "eval": {"episodes": 2, "test_episodes": 2}}
    rltrack.train("random", env, steps=70, name="a", home=tmp_path, **options)
    kind = load_reference(env)
    kind.n_days, kind.rng.bit_generator.state = 0, np.random.default_rng(2).bit_generator.state
    returns = rltrack.resume("a", steps=140, home=tmp_path).episodes()["r"].to_numpy()
    assert returns[11:].min() > returns[:9].max()
