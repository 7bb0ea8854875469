"""An env that carries something from one episode to the next is scored as it was written."""

import itertools
import random
import threading

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils import EzPickle
from matplotlib.text import Text

import rltrack
from rltrack.envs.rendering import RENDERER
from rltrack.policies.playing import play
from support import config_of, train

SEEDS = list(range(100, 106))
DICE = np.random.default_rng(7)
PLACE = {"row": 0}
ROWS = itertools.cycle(range(3))


class Quiz(gymnasium.Env):
    """An episode is one step, which pays `prize()`."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.prize(), True, False, {}

    def prize(self):
        return self.np_random.random()


class OwnGenerator(Quiz):
    def __init__(self):
        self.rng = random.Random(3)

    def prize(self):
        return self.rng.random()


class Cursor(Quiz):
    row = -1

    def prize(self):
        self.row += 1
        return self.row % 3


class PickledByArguments(Cursor, EzPickle):
    pass


class Opaque(Cursor):
    def __init__(self):
        self.lock = threading.Lock()


class InAClosure(Quiz):
    def __init__(self):
        rows = [2, 1, 0] * 9
        self.prize = lambda: rows.pop()


class InAWrapper(gymnasium.RewardWrapper):
    def __init__(self, env=None):
        super().__init__(env or Quiz())
        self.rewards = []

    def reward(self, reward):
        self.rewards.append(reward)
        return (len(self.rewards) - 1) % 3


class InTheClass(Quiz):
    row = 0

    def prize(self):
        type(self).row += 1
        return self.row % 7


class InTheModule(Quiz):
    def prize(self):
        PLACE["row"] += 1
        return PLACE["row"] % 7


class InAnIterator(Quiz):
    def prize(self):
        return next(ROWS)


class SharedDice(Quiz):
    def prize(self):
        return DICE.random()


class Reseeding(Quiz):
    def __init__(self):
        random.seed(1)
        np.random.seed(1)
        torch.manual_seed(1)

    def prize(self):
        return random.random() + np.random.random() + torch.rand(()).item()


class DrawsInReset(Quiz):
    def reset(self, **kwargs):
        self.drawn = np.random.random()
        return super().reset(**kwargs)

    def prize(self):
        return self.drawn


class DrawsItsTask(Quiz):
    def __init__(self):
        self.task = np.random.random()

    def prize(self):
        return self.task


class Long(Quiz):
    """Costs 1 for each of 30 steps."""

    def reset(self, **kwargs):
        self.tick = 0
        return super().reset(**kwargs)

    def step(self, action):
        self.tick += 1
        return np.zeros(1, np.float32), -1.0, self.tick == 30, False, {}


def made_by_gymnasium():
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda one: 2 * one)


def cursors():
    return gymnasium.vector.SyncVectorEnv([Cursor] * 4)


def named(name):
    return f"{__name__}:{name}"


def played(env, **config):
    """The scores, and the most observations that the policy saw at once."""
    sizes = []

    def policy(obs):
        sizes.append(len(obs))
        return np.zeros(len(obs), int)

    episodes = play(policy, config_of("dqn", env, preset="none", **config), SEEDS)
    return [one.score for one in episodes], max(sizes)


@pytest.mark.parametrize(
    "name", ["Cursor", "PickledByArguments", "Opaque", "InAClosure", "InAWrapper", "cursors"]
)
def test_each_episode_follows_the_last(name):
    assert played(named(name))[0] == [0, 1, 2, 0, 1, 2]


def test_a_generator_of_its_own_goes_on():
    rng = random.Random(3)
    assert played(named("OwnGenerator"))[0] == [rng.random() for _ in SEEDS]


def test_a_shared_iterator_is_walked_once():
    assert sorted(played(named("InAnIterator"))[0]) == [0, 0, 1, 1, 2, 2]


def test_a_wrapper_may_remember_for_an_env_that_forgets():
    env = {"env.wrappers": [named("InAWrapper")], "env.kwargs.max_episode_steps": 1}
    assert played("CartPole-v1", **env)[0] == [0, 1, 2, 0, 1, 2]


@pytest.mark.parametrize("name", ["Quiz", "DrawsInReset", "made_by_gymnasium"])
def test_an_env_that_forgets_is_played_side_by_side(name):
    scores, at_once = played(named(name))
    assert at_once == len(SEEDS)
    assert len(set(scores)) > 1
    assert played(named(name))[0] == scores


@pytest.mark.parametrize("name", ["InTheClass", "InTheModule", "SharedDice", "Reseeding"])
def test_shared_state_is_kept_from_training_and_eval_gives_the_logged_score(name, monkeypatch):
    def run(every):
        monkeypatch.setattr(InTheClass, "row", 0)
        monkeypatch.setitem(PLACE, "row", 0)
        DICE.bit_generator.state = np.random.default_rng(7).bit_generator.state
        evaluation = {"eval.every": every, "eval.episodes": 3, "eval.test_episodes": 5}
        return train("random", named(name), steps=24, **evaluation)

    alone, evaluated = run(0), run(4)
    assert evaluated.episodes().r.tolist() == alone.episodes().r.tolist()
    assert evaluated.metrics().query("key == 'eval/return_mean'").value.nunique() == 1
    again = rltrack.evaluate(evaluated.name, "final")
    assert again.mean == evaluated.score == alone.score
    assert len(set(again.data["returns"])) == 5


@pytest.mark.parametrize("fresh", [False, True])
def test_a_constructor_does_not_give_every_run_the_same_draws(fresh):
    config = {"steps": 5, "env.fresh_episodes": fresh}
    runs = [train("random", named("Reseeding"), seeds=seed, **config) for seed in (0, 1)]
    assert len({score for run in runs for score in run.episodes().r}) == 10


def test_a_task_drawn_by_the_constructor_is_the_one_of_training():
    run = train("random", named("DrawsItsTask"), steps=2, seeds="0-1")
    trained = run.episodes().groupby("seed").r.first().tolist()
    assert run.runs.final_return.tolist() == pytest.approx(trained, abs=1e-6)
    assert trained[0] != trained[1]


def test_what_the_user_sets_in_a_class_is_left_alone(monkeypatch):
    played(named("Cursor"))
    monkeypatch.setattr(Cursor, "row", 0)
    assert played(named("Cursor"))[0] == [1, 2, 0, 1, 2, 0]


def test_a_resume_is_exact_with_global_generators(assert_resumes_exactly):
    assert_resumes_exactly("ppo", named("Reseeding"), **{"eval.every": 25, "eval.episodes": 2})


def test_no_episode_is_cut_at_a_length_that_training_has_seen_end():
    config = {"eval.max_steps": 20, "eval.every": 20}
    run = train("random", named("Long"), steps=60, **config)
    metrics = run.metrics().groupby("key").value.apply(list)
    assert metrics["eval/return_mean"] == [-20, -20, -30, -30]
    assert metrics["eval/cut_episodes"] == [1, 1, 0, 0]
    best = rltrack.evaluate(run.name)
    assert (run.score, best.mean, best.data["cut_episodes"]) == (-30, -30, 0)
    assert best.data["step"] == 60  # the cut scores only looked better
    figure = rltrack.plot(run.name, metric="eval/return_mean").figure
    assert "‡ Includes cut episodes" in [one.get_text() for one in figure.findobj(Text)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Cursor", "InTheClass", "SharedDice", "Reseeding"])
def test_each_video_shows_the_episodes_that_were_scored(name):
    env = f"{__file__}:{name}"
    scores, _ = played(env)
    with RENDERER.kept_open():
        for _ in range(2):
            with RENDERER.adapter(config_of("dqn", env).eval_env, seed=0) as adapter:
                for seed, score in zip(SEEDS, scores, strict=True):
                    adapter.reset(seed)
                    adapter.step(np.zeros(1, int))
                    assert adapter.columns["reward"].item() == score
