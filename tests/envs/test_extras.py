"""Atari, Box2D and MuJoCo."""

import sys

import gymnasium
import numpy as np
import pytest

from rltrack import InputError
from rltrack.envs.factory import make_adapter
from support import config_of, plan_of
from support.probe_envs import collect, env_config

PONG = "ALE/Pong-v5"


def test_atari_is_preprocessed_in_the_standard_way(capfd):
    world = make_adapter(env_config(PONG))
    world.reset(0)
    emulator, first = world._env.unwrapped.ale, world.obs.copy()
    before = emulator.getEpisodeFrameNumber()
    world.step(np.zeros(1, int))
    assert (world.obs.shape, world.obs.dtype) == ((1, 4, 84, 84), np.uint8)
    assert emulator.getEpisodeFrameNumber() == before + 4
    np.testing.assert_array_equal(world.obs[0, :3], first[0, 1:])
    assert world.time_limit >= 27_000
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "shape"),
    [({"atari_preprocessing": False}, (3, 210, 160)), ({"kwargs": {"obs_type": "ram"}}, (128,))],
)
def test_atari_can_be_had_raw(options, shape):
    assert make_adapter(env_config(PONG, **options)).observations.shape == shape


def test_a_million_atari_transitions_fit_in_8_gb():
    plan = plan_of("dqn", PONG, **{"buffer.capacity": 1000})
    options = plan.buffer_options, plan.agent_options, plan.task
    buffer = plan.buffer(*options, np.random.default_rng(0))
    steps, _ = collect(plan.config.env, 1000)
    for row in range(1000):
        buffer.add({name: column[row : row + 1] for name, column in steps.items()})
    columns = sum(column.nbytes for column in buffer._columns.values())
    planes = buffer._columns["next_obs"].max() + 1
    assert 1000 * (planes * 84 * 84 + columns) < 7.5e9
    assert 7e9 < 1000 * plan.buffer.bytes_needed(*options) < 7.5e9


@pytest.mark.parametrize("agent", ["dqn", "ppo", "a2c"])
def test_atari_presets_clip_rewards(agent):
    assert config_of(agent, "ale/pong-v5").env.clip_reward


@pytest.mark.slow
def test_atari_resumes_exactly(assert_resumes_exactly):
    assert_resumes_exactly("dqn", PONG, **{"env.kwargs.max_num_frames_per_episode": 130})


def test_a_walker_repeats_an_episode_whatever_came_before():
    pytest.importorskip("Box2D")

    def last_obs(world, seed):
        rng = np.random.default_rng(seed)
        world.reset(seed)
        while not world.is_over:
            world.step(rng.uniform(-1, 1, (1, 4)).astype(np.float32))
        return world.obs.copy()

    config = env_config("BipedalWalker-v3", kwargs={"max_episode_steps": 150})
    used = make_adapter(config)
    for seed in range(10):
        np.testing.assert_array_equal(last_obs(used, seed), last_obs(make_adapter(config), seed))


@pytest.mark.parametrize(
    ("env", "module", "extra"),
    [
        ("LunarLander-v3", "Box2D", "box2d"),
        ("Hopper-v5", "mujoco", "mujoco"),
        ("ALE/Pong-v5", "ale_py", "atari"),
        ("mpe2.simple_spread_v4:parallel_env", "mpe2", "pettingzoo"),
    ],
)
def test_a_missing_extra_is_named_with_its_install_line(env, module, extra, monkeypatch):
    for name in [*sys.modules]:
        if name.startswith((f"gymnasium.envs.{extra}", f"{module}.")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(gymnasium.registry, PONG, raising=False)
    with pytest.raises(InputError, match=rf'needs the {extra} extra.*pip install ".\[{extra}\]"'):
        plan_of("ppo", env)
