import numpy as np
import pytest
import torch

import rltrack
from rltrack import Rows
from rltrack.envs.normalization import Normalizer, RunningMoments
from rltrack.policies.policy import Policy
from rltrack.training.batches import Batches
from rltrack.training.state import capture
from support import plan_of, train
from support.engines import Seed

COUNTER = "support.probe_envs:Counter"
NORMALIZED = {"env.normalize_obs": True, "env.normalize_reward": True, "env.kwargs.length": [5, 6]}


def test_moments_merge_batches_of_any_size():
    rows, moments = np.random.default_rng(0).normal(50, 3, (100, 2)), RunningMoments((2,))
    for batch in np.split(rows, [1, 2, 40]):
        moments.add(batch)
    np.testing.assert_allclose([moments.mean, moments.std], [rows.mean(0), rows.std(0)], 1e-3)


def test_a_replay_is_normalized_by_the_latest_statistics():
    member = Seed(plan_of("dqn", COUNTER, **NORMALIZED, **{"agent.gamma": 1}), 0)
    for _ in range(50):
        member.act({"action": np.zeros(1, int)})
    batch = member.sample()
    counts = batch["next_obs"][:, 0] * np.std(range(5)) + 2
    assert set(counts.round(2)) == {1, 2, 3, 4, 5}
    np.testing.assert_allclose(batch["reward"], counts / np.std([1, 3, 6, 10, 15]), 1e-3)


def test_checkpoints_carry_the_statistics_of_training_alone():
    evaluations = {"eval.every": 10, "eval.episodes": 3}
    result = train("ddpg", "Pendulum-v1", steps=30, **evaluations, **{"env.normalize_obs": True})
    for name in ("best", "final"):
        snapshot = Policy.load(result.folder / f"checkpoints/{name}.pt").snapshot
        assert round(snapshot["moments"]["obs"]["count"]) == snapshot["step"]

    policy = Policy(snapshot)
    moments, obs = snapshot["moments"]["obs"], np.float32([[0.5, -0.5, 1]])
    standardized = ((torch.from_numpy(obs) - moments["mean"]) / moments["std"]).clamp(-10, 10)
    expected = policy.agent.act(standardized.float()).detach()
    for _ in range(2):
        np.testing.assert_allclose(policy(obs), expected, 1e-5)


def test_rewards_far_from_zero_are_not_all_clipped_alike():
    plan = plan_of("dqn", COUNTER, **{"env.normalize_reward": True})
    normalizer, ended = Normalizer(plan.config.env, plan.task, 0.99), np.ones(1, bool)
    for reward in [1000, 1010] * 100:
        step = {"stream": np.zeros(1, int), "terminated": ended, "truncated": ended}
        normalizer.observe(step | {"obs": np.zeros((1, 1)), "reward": np.float32([reward])})
    rewards = normalizer.normalize({"reward": np.float32([1000, 1010])})["reward"]
    np.testing.assert_allclose(rewards, [4.975, 5.025], 1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_c_and_numpy_give_the_same_bits(dtype, monkeypatch):
    config = {"env.n_envs": 3, "env.normalize_obs": True, "env.normalize_reward": True}
    plan = plan_of("dqn", "CartPole-v1", **config)
    native = Normalizer(plan.config.env, plan.task, 0.9)
    batches, normalize = Batches(native), native.reusing(["obs", "next_obs", "reward"])
    monkeypatch.setenv("CXX", "no-such-compiler")
    plain, rng = Normalizer(plan.config.env, plan.task, 0.9), np.random.default_rng(0)
    native.obs_moments.add = native.observations = None  # so that NumPy cannot stand in
    assert not plain._library
    for tick in range(150):
        count = 1 + tick % 3
        obs = (rng.standard_cauchy((2, count, 4)) * [1, 1e-9, 0, 0] + [1e3, 0, 7, 0]).astype(dtype)
        step = {"stream": np.arange(3 - count, 3), "obs": obs[0], "next_obs": obs[1]}
        step |= {name: rng.random(count) < 0.9 for name in ("terminated", "truncated")}
        step["reward"] = np.float32(rng.normal(100, 1, count) * (tick > 0))
        for one in (native, plain):
            one.observe(step)
        wanted, batch = plain.normalize(step), batches.fill(Rows(step, np.arange(count), {}), 0, 0)
        np.testing.assert_equal(normalize(step), wanted)
        step["next_obs"] += 1  # as the envs write into the same arrays
        np.testing.assert_equal(normalize(step), plain.normalize(step))
        np.testing.assert_equal({name: batch[name] for name in step}, wanted)
    np.testing.assert_equal(capture(native), capture(plain))


def test_a_resume_goes_on_with_the_same_statistics():
    config = {"agent.learning_starts": 10, "agent.hidden": [8], "agent.train_freq": 9} | NORMALIZED
    config |= {"noise.decay_steps": 20, "engine": "eager"}
    whole = train("dqn", COUNTER, steps=60, **config)
    train("dqn", COUNTER, steps=30, name="half", **config)
    folders = rltrack.resume("half", steps=60).folder, whole.folder
    snapshots = [Policy.load(one / "checkpoints/final.pt").snapshot for one in folders]
    for part in ("moments", "weights"):
        torch.testing.assert_close(*(one[part] for one in snapshots), rtol=0, atol=0)
