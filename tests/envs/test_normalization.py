import numpy as np
import torch

from rltrack.envs.normalization import Normalizer, RunningMoments
from rltrack.policies.policy import Policy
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
        normalizer.observe(step | {"reward": np.float32([reward])})
    rewards = normalizer.normalize({"reward": np.float32([1000, 1010])})["reward"]
    np.testing.assert_allclose(rewards, [4.975, 5.025], 1e-3)
