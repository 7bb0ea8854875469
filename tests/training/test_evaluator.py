"""What evaluations keep from one to the next must not change their scores."""

from contextlib import ExitStack

import numpy as np
import pytest

from rltrack.config.schema import EnvConfig
from rltrack.envs.carryover import EnvCache
from rltrack.policies.playing import play
from rltrack.policies.policy import CompiledPolicy, Policy
from support import plan_of
from support.engines import Seed

MASKED = "support.masked:Gates"


@pytest.mark.parametrize(
    ("env", "reuse", "is_kept"),
    [
        ({"id": "CartPole-v1"}, "auto", True),
        ({"id": "CartPole-v1"}, False, False),
        ({"id": "CartPole-v1", "wrappers": [{"name": "TimeAwareObservation"}]}, "auto", False),
        ({"id": MASKED}, "auto", False),
        ({"id": MASKED}, True, True),
    ],
)
def test_only_an_env_that_is_known_stateless_is_reused(env, reuse, is_kept):
    with ExitStack() as cleanup:
        env_cache = EnvCache(EnvConfig(**env), reuse, cleanup)
        with env_cache.acquire() as first, env_cache.acquire() as second:
            assert first is not second
        with env_cache.acquire() as third:
            assert (third is first) == is_kept


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "Taxi-v4", "Hopper-v5"])
def test_a_kept_env_plays_as_a_new_one(env):
    member = Seed(plan_of("ppo", env, **{"env.kwargs.max_episode_steps": 30}))
    policy, config = Policy(member.snapshot()), member.plan.config
    with ExitStack() as cleanup:
        env_cache = EnvCache(config.env, "auto", cleanup)
        play(policy, config, [1, 2], env_cache=env_cache)
        assert play(policy, config, [3, 4], env_cache=env_cache) == play(policy, config, [3, 4])


@pytest.mark.parametrize(("agent", "env"), [("sac", "Pendulum-v1"), ("ppo", MASKED)])
def test_a_compiled_policy_acts_as_each_snapshot_does_on_fewer_rows(agent, env):
    members = [Seed(plan_of(agent, env), seed) for seed in (0, 1)]
    task, rng = members[0].task, np.random.default_rng(0)
    compiled = CompiledPolicy(members[0].snapshot(), members[0].plan.config.agent)
    for member, rows in zip(members, (9, 4), strict=True):
        inputs = [rng.standard_normal((rows, task.obs_size), np.float32)]
        if task.has_masks:
            inputs.append(np.tile([True, False, True, False, True], (rows, 1)))
        compiled.switch_to(member.snapshot())
        np.testing.assert_allclose(compiled(*inputs), Policy(member.snapshot())(*inputs), atol=1e-5)
    assert compiled.engine.name == "compiled"
