from pathlib import Path

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test

from rltrack import InputError
from rltrack.config.env_names import short_name
from rltrack.core.references import load_reference
from rltrack.policies.playing import play
from support import config_of, plan_of, train
from support.engines import Seed
from support.probe_envs import collect, env_config

RELAY, SPREAD = "support.probe_envs:Relay", "mpe2.simple_spread_v4:parallel_env"
REACHER = f"{Path(__file__).parents[2]}/examples/reacher.py:Reacher"


def test_agents_join_and_end_at_their_own_times():
    steps, episodes = collect(env_config("Relay", n_envs=2), 4)
    assert [(episode.returns, episode.length) for episode in episodes] == [([2, 8, 9], 9)] * 2
    np.testing.assert_array_equal(steps["obs"][:, 0], steps["stream"] % 4 + 1)
    np.testing.assert_array_equal(steps["next_obs"], steps["obs"] + [0, 1])
    assert steps["next_obs"][steps["terminated"]].tolist() == [[1, 2], [1, 2], [3, 3], [3, 3]]
    assert steps["next_obs"][steps["truncated"]].tolist() == [[2, 4], [2, 4]]


def test_each_agent_gets_its_own_action():
    _, episodes = collect(env_config("Relay"), 4, action=lambda obs: obs[:, 0] == 2)
    assert episodes[0].returns == [2, 8 + 4, 9]


def test_evaluation_scores_the_mean_of_those_that_took_part():
    [played] = play(lambda obs: np.zeros(len(obs), int), config_of("dqn", RELAY), [0])
    assert played.score == pytest.approx(19 / 3)


def test_the_lowest_and_highest_are_logged_beside_the_mean():
    result = train("dqn", RELAY, steps=45)
    episodes = result.episodes()
    assert episodes.l.tolist() == [9] * 5
    assert episodes.lowest_return.between(2, 4).all()
    assert episodes.highest_return.between(9, 12).all()
    middle = 3 * episodes.r - episodes.lowest_return - episodes.highest_return
    assert middle.round(6).between(8, episodes.highest_return).all()
    for name in ("lowest_return", "highest_return"):
        logged = result.metrics().query(f"key == 'train/{name}'").value
        assert logged.tolist() == episodes[name].tolist()


def test_a_rollout_keeps_the_agents_apart():
    member = Seed(plan_of("ppo", RELAY, **{"agent.n_steps": 4, "agent.batch_size": 4}), 0)
    while (rollout := member.buffer.rollout()) is None:
        member.act({"action": np.zeros(4, int)})
    goes_on = ~rollout["episode_end"][:-1]
    assert goes_on.sum() > 8
    np.testing.assert_array_equal(rollout["next_obs"][:-1][goes_on], rollout["obs"][1:][goes_on])


def test_each_agent_has_its_own_noise():
    member = Seed(plan_of("ddpg", REACHER, **{"env.kwargs.n_agents": 3}), 0)
    ended = []
    while not ended:
        drift = member.noise.x.copy()
        ended = member.act({"action": np.zeros((3, 2), np.float32)})
    assert len(np.unique(drift)) == 6
    assert not member.noise.x.any()


@pytest.mark.parametrize(
    ("agent", "env", "engine"),
    [
        ("dqn", SPREAD, "eager"),
        ("ppo", RELAY, "eager"),
        pytest.param("dqn", RELAY, "compiled", marks=pytest.mark.slow),
    ],
)
def test_resume_is_exact(agent, env, engine, assert_resumes_exactly):
    assert_resumes_exactly(agent, env, engine=engine)


@pytest.mark.parametrize(
    ("env", "config", "message"),
    [
        (RELAY, {"env.kwargs.uneven": True}, r"same action_space, but 1 has Discrete\(3\)"),
        ("mpe2.simple_spread_v4:env", {}, "name its parallel_env"),
        ("mpe2.simple_spread_v0:parallel_env", {}, "No module named 'mpe2.simple_spread_v0'"),
    ],
)
def test_what_cannot_share_a_policy_is_refused(env, config, message):
    with pytest.raises(InputError, match=message):
        plan_of("dqn", env, **config)


def test_an_env_is_called_by_its_module():
    assert short_name(SPREAD) == "simple_spread_v4"


def test_the_example_keeps_the_api_and_renders():
    env = load_reference(REACHER)()
    parallel_api_test(env, num_cycles=110)
    assert env.render().shape == (512, 640, 3)
