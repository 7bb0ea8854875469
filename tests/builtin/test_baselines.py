"""Agents that learn nothing."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rltrack
from rltrack.core.task import in_layout
from rltrack.envs.spaces import Observations
from support import quick_flags, train

pytestmark = pytest.mark.usefixtures("no_plots")


class Echo(gymnasium.Env):
    """Pays 1 for an action that repeats the observation."""

    def __init__(self, space):
        self.action_space, self.observation_space = space, spaces.Dict(say=space)

    def reset(self, *, seed=None, options=None):
        self.action_space.seed(seed)
        self.wanted = self.action_space.sample()
        return {"say": self.wanted}, {}

    def step(self, action):
        return {"say": self.wanted}, float(np.allclose(action, self.wanted)), True, False, {}


@pytest.mark.parametrize(
    "space", [spaces.Discrete(9, start=3), spaces.MultiDiscrete([3, 5]), spaces.Box(2, 7, (2, 2))]
)
def test_a_function_speaks_in_the_envs_own_spaces(space):
    result = train(lambda obs: obs["say"], Echo, steps=130, **{"env.kwargs.space": space})
    assert (result.episodes().r == 1).all()
    assert result.runs.final_return[0] == 1


@pytest.mark.parametrize("shape", [(8, 9), (8, 9, 3), (3, 8, 9), (2, 8, 9, 3)])
def test_an_image_comes_back_in_the_envs_layout(shape):
    space = spaces.Box(0, 255, shape, np.uint8, seed=0)
    image = space.sample()
    assert np.array_equal(in_layout(Observations(space).encode(image), shape), image)


def test_a_wrong_action_is_named():
    with pytest.raises(rltrack.RunFailedError, match=r"gave 2, which is not in Discrete\(2\)"):
        train(lambda obs: 2, "CartPole-v1", steps=10)


def test_baselines_obey_masks_and_are_drawn_level():
    def highest(obs, mask):
        return 1 + np.flatnonzero(mask)[-1]

    for name, agent, steps in [("chance", "random", 400), ("rule", highest, 200)]:
        train(
            agent, "support.masked:Gates", steps=steps, name=name, **{"env.kwargs.actions": "one"}
        )
    chance, rule = (rows for _, rows in rltrack.plot("chance", "rule").data.groupby("source"))
    assert (len(chance), len(rule), rule.value.nunique()) == (2, 2, 1)
    assert rule.x.tolist() == chance.x.tolist() == [0, 400]
    assert chance.value.iloc[0] == pytest.approx(5 * 1.5, abs=0.7)
    assert rule.value.iloc[0] > 11


def test_a_baseline_is_not_told_that_it_will_learn_nothing(cli):
    assert "Warning" not in cli("train", "random", "CartPole-v1", "--steps=10", "--dry-run").stderr
    assert "no update" not in cli("train", "random", "CartPole-v1", *quick_flags(steps=10)).output


class Count(Echo):
    """Pays the action, and has no chance of its own."""

    def __init__(self):
        super().__init__(spaces.Discrete(1000))

    def step(self, action):
        return {"say": self.wanted}, float(action), True, False, {}


def test_each_seed_of_random_is_tested_on_actions_of_its_own():
    result = train("random", f"{__name__}:Count", name="chance", steps=2, seeds=[0, 1])
    scores = result.runs.final_return.tolist()
    assert scores[0] != scores[1]
    assert rltrack.evaluate("chance", "final", seed=1).data["mean"] == scores[1]
