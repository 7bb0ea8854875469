from contextlib import closing
from decimal import Decimal

import numpy as np
import pytest
import torch

from rltrack import Callback, InputError
from rltrack.envs.call_log import decode_calls, encode_call
from rltrack.envs.envs import Envs
from rltrack.redaction import remember
from rltrack.training.checkpoints import Checkpoints
from rltrack.training.state import capture, restore
from support import train
from support.probe_envs import collect, env_config, named

SUBPROCESSES = pytest.param({"subprocesses": True}, marks=pytest.mark.slow)


class Teacher(Callback):
    def on_start(self, run):
        run.call_envs("climb", 5)

    def on_episode(self, run, episode):
        run.log({"began_at": episode.info["began_at"]})
        run.call_envs("climb", 1)


def opened(env="Ladder", expects_calls=True, **options):
    rng = np.random.default_rng(0)
    return closing(Envs(env_config(env, **options), rng, expects_calls=expects_calls))


def step(envs):
    return envs.step({"obs": envs.obs, "action": np.zeros(len(envs.obs), int)})


def teach(envs, ticks):
    """Calls that add up and do not commute, between episodes and within them."""
    seen = []
    for tick in ticks:
        transitions, episodes = step(envs)
        seen.append([column.tolist() for column in transitions.values()])
        if episodes:
            seen.append(envs.call("climb", 1))
        if tick % 3 == 0:
            seen.append(envs.call("scale", np.float32(0.9)))
    return seen


def through_a_checkpoint(envs, folder):
    Checkpoints(folder).save(capture(envs), 0)
    return Checkpoints(folder).load(torch.device("cpu"), pytest.fail)


@pytest.mark.parametrize("options", [{}, {"subprocesses": True}])
def test_a_call_reaches_each_copy_through_its_wrappers(options):
    wrappers = [{"name": "TimeLimit", "max_episode_steps": 9}, {"name": named("Tip")}]
    with opened(n_envs=2, wrappers=wrappers, **options) as envs:
        with pytest.raises(InputError, match=r"Ladder has no method 'clim'. Did you mean 'climb'"):
            envs.call("clim")
        assert envs.call("climb", 2) == [3, 3]
        assert envs.call("set_tip", 10) == [None, None]
        assert step(envs)[0]["reward"].tolist() == [3 * 3 + 10] * 2


def test_a_call_reaches_a_pettingzoo_env():
    with opened("Relay") as envs:
        envs.obs  # noqa: B018
        assert envs.call("show", [1])[0][1].tolist() == [1, 0]
    with opened("mpe2.simple_spread_v4:parallel_env") as envs:
        envs.obs  # noqa: B018
        assert envs.call("observe", "agent_0")[0].tolist() == envs.obs[0].tolist()
        with pytest.raises(InputError, match="has no method 'max_cycles'"):
            envs.call("max_cycles")


@pytest.mark.parametrize("fresh_episodes", [False, True])
def test_a_call_between_episodes_shapes_the_very_next(fresh_episodes):
    with opened(fresh_episodes=fresh_episodes) as envs:
        for level in (2, 3, 4):
            envs.call("climb", 1)
            while not (episodes := step(envs)[1]):
                pass
            assert episodes[0].info == {"began_at": level}


@pytest.mark.parametrize("expects_calls", [True, False])
@pytest.mark.parametrize("options", [{}, {"fresh_episodes": True}, SUBPROCESSES])
def test_calls_are_repeated_in_their_places_on_resume(options, expects_calls, tmp_path):
    def started():
        """As a callback's `on_start` does, also on resume."""
        made = opened(expects_calls=expects_calls, n_envs=2, **options)
        made.thing.call("climb", 5)
        return made

    for pause in (9,) if "subprocesses" in options else range(12):
        with started() as first, started() as second:
            teach(first, range(pause))
            restore(second, through_a_checkpoint(first, tmp_path / str(pause)))
            assert second.replayed_exactly
            teach(first, [0]), teach(second, [0])
            with started() as third:
                third.load_state_dict(second.state_dict())
                assert teach(third, range(20)) == teach(first, range(20))


def test_a_curriculum_shapes_every_episode_of_a_run():
    result = train("dqn", named("Ladder"), steps=30, callbacks=[f"{__file__}:Teacher"])
    levels = result.metrics().query("key == 'began_at'").value.tolist()
    assert levels == list(range(6, 6 + len(result.episodes())))


def test_a_run_with_a_curriculum_resumes_exactly(assert_resumes_exactly):
    config = {"callbacks": [f"{__file__}:Teacher"], "env.n_envs": 2}
    assert_resumes_exactly("dqn", named("Ladder"), **config)


def test_many_calls_make_a_small_checkpoint():
    with opened() as first, opened() as second:
        for episode in range(20_000):
            first.call("climb", episode // 100)
        state = first.state_dict()
        assert state["calls"].nbytes < 20_000
        second.load_state_dict(state)
        assert second.call("climb", 0) == first.call("climb", 0)


def test_arguments_arrive_as_they_were():
    array = np.arange(6, dtype=np.float16).reshape(2, 3).T
    args = [None, True, 2**70, float("inf"), "é\n\u2028", ["list", (1, 2)], {1: {(2,): 0.1}}]
    args += [np.float64(0.1), np.int8(3), np.True_, array, np.array(1.0), np.zeros((0, 2))]
    [(method, decoded)] = decode_calls(encode_call("set", args))
    assert (method, repr(decoded)) == ("set", repr(args))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("climb", [lambda: 1]), "climb cannot be given a function"),
        (("climb", {"by": Decimal(1)}), "cannot be given a Decimal"),
        (("climb", torch.ones(1)), "cannot be given a Tensor"),
        (("climb", np.array([None])), "cannot be given a ndarray"),
        (("climb", "key=a-secret-of-the-ladder"), "holds a secret"),
        (("reset",), "cannot call reset"),
        ((len,), "the name of a method"),
        (("level",), "has no method 'level'"),
    ],
)
def test_what_could_not_be_repeated_is_refused(call, message):
    remember("a-secret-of-the-ladder")
    with opened() as envs:
        with pytest.raises(InputError, match=message):
            envs.call(*call)
        assert envs.call("climb", 0) == [1]


@pytest.mark.parametrize("options", [{}, SUBPROCESSES])
def test_an_episode_has_its_copy_and_its_last_info(options):
    _, episodes = collect(env_config("Chatty", n_envs=2, **options), 12)
    assert {episode.env for episode in episodes} == {0, 1}
    for episode in episodes:
        assert episode.info["count"] == episode.length
        assert ("lock" in episode.info) == (not options)


def test_each_agent_has_its_last_info():
    _, [episode] = collect(env_config("Relay"), 4)
    assert episode.info == {1: {"age": 2}, 2: {"age": 4}, 3: {"age": 3}}
