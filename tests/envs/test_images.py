from pathlib import Path

import numpy as np
import pytest
import torch

from rltrack import InputError, Task
from rltrack.nn import Network, NetworkConfig
from rltrack.replay import frames
from support import plan_of, train
from support.probe_envs import collect, env_config

SCREEN, COCKPIT = "support.probe_envs:screen", "support.probe_envs:cockpit"
STACKED = {"env.wrappers": [{"name": "FrameStackObservation", "stack_size": 4}]}


def filled_buffer(env, ticks, **config):
    """With the transitions that it was given."""
    plan = plan_of("dqn", env, **config)
    buffer = plan.buffer(
        plan.buffer_options, plan.agent_options, plan.task, np.random.default_rng(0)
    )
    given, _ = collect(plan.config.env, ticks)
    given["number"] = np.arange(len(given["tick"]))
    for tick in range(ticks):
        buffer.add({name: column[given["tick"] == tick] for name, column in given.items()})
    return buffer, given


@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize(("env", "config"), [(SCREEN, {}), (SCREEN, STACKED), (COCKPIT, {})])
def test_replayed_images_are_those_that_were_seen(env, config, n_step, monkeypatch):
    monkeypatch.setattr(frames, "_BLOCK_BYTES", 1000)
    ring = {"buffer.capacity": 100, "buffer.n_step": n_step, "agent.batch_size": 100}
    buffer, given = filled_buffer(env, 175, **config, **ring, **{"env.n_envs": 3})
    batch = buffer.sample()
    steps_left = 6 - batch["tick"] % 7
    last = batch["number"] + 3 * np.minimum(steps_left, n_step - 1)
    np.testing.assert_array_equal(batch["obs"], given["obs"][batch["number"]], strict=True)
    np.testing.assert_array_equal(batch["next_obs"], given["next_obs"][last], strict=True)


@pytest.mark.parametrize(
    ("env", "config", "frame_bytes"),
    [(SCREEN, {}, 240), (SCREEN, STACKED, 240), (COCKPIT, {}, 260)],
)
def test_each_frame_is_kept_once(env, config, frame_bytes, monkeypatch):
    monkeypatch.setattr(frames, "_BLOCK_BYTES", 1)
    buffer, _ = filled_buffer(env, 70, **config, **{"env.n_envs": 2})
    n_frames = 2 * 10 * 8  # ten episodes of each copy, with a frame before and after each step
    assert buffer.frames.nbytes == n_frames * frame_bytes


def test_a_full_ring_frees_old_frames(monkeypatch):
    monkeypatch.setattr(frames, "_BLOCK_BYTES", 1000)
    buffer, _ = filled_buffer(SCREEN, 1025, **{"buffer.capacity": 70})
    assert buffer.frames.nbytes < 1.2 * 80 * 240


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 35, 90), (4, 36, 36), (4, 84, 84)])
def test_networks_take_images_of_any_size(shape):
    network = Network(Task(shape, "continuous", 2), 1, NetworkConfig(), takes_action=True)
    values = network(torch.full((5, *shape), 255, dtype=torch.uint8), torch.zeros(3, 5, 2))
    assert values.shape == (3, 5, 1)
    assert values.abs().max() < 2  # the bytes were scaled


def test_an_image_among_other_parts_is_convolved_and_they_are_not():
    config = NetworkConfig()
    network = Network(plan_of("dqn", COCKPIT).task, 1, config).convolutions
    obs = torch.from_numpy(collect(env_config(COCKPIT), 2)[0]["obs"])
    image = obs[:, 3:-2].reshape(2, 8, 10, 3).permute(0, 3, 1, 2)
    expected = torch.cat([obs[:, :3], network.each[0](image), obs[:, -2:]], 1)
    torch.testing.assert_close(network(obs), expected)


@pytest.mark.parametrize("agent", ["a2c", "ddpg", "gac", "sac", "td3"])
def test_other_agents_learn_from_images_too(agent):
    schedule = {} if agent == "a2c" else {"agent.learning_starts": 8, "agent.batch_size": 4}
    result = train(agent, SCREEN, steps=10, **schedule, **{"env.kwargs.continuous": True})
    assert result.status == "FINISHED"
    assert result.metrics().key.str.startswith("loss/").any()


@pytest.mark.parametrize(
    ("agent", "env", "config"),
    [
        ("dqn", SCREEN, STACKED | {"agent.dueling": True}),
        ("ppo", COCKPIT, {}),
        pytest.param("dqn", COCKPIT, {"engine": "compiled"}, marks=pytest.mark.slow),
    ],
)
def test_resume_is_exact(agent, env, config, assert_resumes_exactly):
    assert_resumes_exactly(agent, env, **config)


def test_images_are_not_standardized():
    with pytest.raises(InputError, match="shows images"):
        plan_of("dqn", SCREEN, **{"env.normalize_obs": True})


@pytest.mark.slow
def test_dqn_learns_to_catch():
    catch = Path(__file__).parents[2] / "examples/catch.py"
    agent = {"hidden": [64], "gamma": 0.95, "tau": 0.05, "batch_size": 32, "train_freq": 4}
    config = {f"agent.{name}": value for name, value in agent.items()}
    config |= {"buffer.n_step": 3, "noise.decay_steps": 4000, "eval.test_episodes": 100}
    result = train("dqn", f"{catch}:Catch", steps=8000, **config)
    assert result.runs.final_return[0] > 0  # random play gets -0.8
