import itertools

import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from rltrack import Callback
from rltrack.testing import check


class Misspells(Callback):
    def on_episodes(self, run, episode):
        pass


class HasAnOddInterval(Callback):
    interval = "1k"


class ExpectsAReplay(Callback):
    def batch(self, rows):
        assert "advantage" not in rows
        return rows


class FailsAtTheEnd(Callback):
    def on_end(self, run):
        run.log_image("map", np.zeros(5))


class DrawsFromNumpy(Callback):
    def transitions(self, rows):
        rows["reward"] += np.random.random()
        return rows


class CountsInAnIterator(Callback):
    def on_start(self, run):
        self.episodes = itertools.count()

    def on_episode(self, run, episode):
        run.log({"count": next(self.episodes)})


@pytest.mark.parametrize(
    ("callback", "failing", "cause"),
    [
        (Misspells, "shapes", "Nothing calls on_episodes. Did you mean 'on_episode'"),
        (HasAnOddInterval, "shapes", "`interval` should be"),
        (ExpectsAReplay, "shapes", "AssertionError.*in batch"),
        (FailsAtTheEnd, "shapes", "'map' has the shape.*in on_end"),
        (DrawsFromNumpy, "seeding", "global generator of np.random"),
        (CountsInAnIterator, "checkpoint", "self.episodes changes in training"),
    ],
)
def test_a_defect_fails_its_check_by_name(callback, failing, cause):
    with pytest.raises(AssertionError, match=f"{failing}: .*{cause}"):
        check(callback, only=failing)


class Pole(CartPoleEnv):
    def get_length(self):
        return self.length


class Measures(Callback):
    def on_interval(self, run):
        run.log({"length": sum(run.call_envs("get_length"))})


def test_a_callback_that_needs_answers_is_checked_on_its_own_env():
    with pytest.raises(AssertionError, match=r"TypeError.*in on_interval"):
        check(Measures, only="shapes")
    check(Measures, only="shapes", env=f"{__file__}:Pole")
