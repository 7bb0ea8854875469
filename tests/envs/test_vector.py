from functools import partial

import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from rltrack import RunFailedError
from rltrack.envs.envs import Envs
from rltrack.policies.playing import play
from support import config_of, train
from support.masked import Gates
from support.probe_envs import Counter, Ladder, collect, env_config

MODES = [mode.value for mode in AutoresetMode]
VECTOR = f"{__file__}:vector"


class Timed(Counter):
    def step(self, action):
        obs, *outcome, _ = super().step(action)
        return obs.copy(), *outcome, {"count": float(self.count[0])}


class Melts(Counter):
    def step(self, action):
        obs, *rest = super().step(action)
        return obs * (np.nan if obs[0] == 2 else 1), *rest


def vector(kind="Timed", mode="NextStep", in_processes=False, render_mode=None, **kwargs):
    make = partial({one.__name__: one for one in (Timed, Melts, Gates, Ladder)}[kind], **kwargs)
    return (AsyncVectorEnv if in_processes else SyncVectorEnv)([make] * 3, autoreset_mode=mode)


@pytest.mark.parametrize("mode", MODES)
def test_every_mode_gives_true_transitions_and_episodes(mode):
    config = env_config(VECTOR, kwargs={"mode": mode}, n_envs=2, info={"count": "sum"})
    steps, episodes = collect(config, 30)
    np.testing.assert_array_equal(steps["next_obs"], steps["obs"] + 1)
    np.testing.assert_array_equal(steps["reward"], steps["next_obs"][:, 0])
    ends = steps["terminated"]
    assert [one.length for one in episodes] == steps["reward"][ends].tolist()
    assert [one.env for one in episodes] == steps["stream"][ends].tolist()
    assert {one.env for one in episodes} == set(range(6))
    for one in episodes:
        assert one.score == one.metrics["count"] == one.length * (one.length + 1) / 2


@pytest.mark.parametrize(
    ("mode", "source"), [*zip(MODES, ["method", "info", "action_mask"], strict=True)]
)
def test_masks_are_obeyed(mode, source):
    kwargs = {"kind": "Gates", "mode": mode, "source": source}
    assert train("a2c", VECTOR, steps=60, **{"env.kwargs": kwargs}).status == "FINISHED"


def test_evaluation_takes_the_first_episode_of_each_copy():
    played = play(lambda obs: np.zeros(len(obs), int), config_of("a2c", VECTOR), [10, 11, 12, 20])
    lengths = []
    for seed in (10, 11, 12, 20):  # Gymnasium seeds its copies with consecutive numbers
        (env := Counter()).reset(seed=seed)
        lengths.append(env.length)
    assert [one.ticks for one in played] == lengths


def test_calls_reach_the_copies():
    envs = Envs(env_config(VECTOR, kwargs={"kind": "Ladder"}), np.random.default_rng(0))
    assert envs.call("climb", 2) == [(3, 3, 3)]


def test_a_bad_observation_names_its_copy():
    with pytest.raises(RunFailedError, match=r"at its step 2: in its copy 0, obs\[0\] is nan"):
        collect(env_config(VECTOR, kwargs={"kind": "Melts"}), 3)


def test_a_resume_says_that_it_is_not_exact(crash_and_resume):
    run = crash_and_resume("a2c", VECTOR, steps=90, **{"checkpoint.every": 40})
    assert run.status == "FINISHED"
    assert "not exact" in (run.folder / "run.log").read_text()
    assert (run.episodes().r == run.episodes().l * (run.episodes().l + 1) / 2).all()


@pytest.mark.slow
@pytest.mark.parametrize("config", [{"env.kwargs.in_processes": True}, {"env.subprocesses": True}])
def test_processes_and_videos(config):
    run = train(
        "a2c", VECTOR, steps=60, **config, **{"env.kwargs.kind": "Gates", "video.episodes": 1}
    )
    assert set(run.episodes().l) == {5}
    assert (run.folder / "videos/final.mp4").exists()
