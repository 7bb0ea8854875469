"""Whole runs on tiny envs whose right answers are known."""

from itertools import product

import pytest

from rltrack import InputError
from rltrack.config.presets import all_presets, find_preset
from support import plan_of, train

pytestmark = pytest.mark.usefixtures("no_plots")

# With inputs that hardly vary, all the ReLUs of so small a network can die.
NETWORK = {"agent.hidden": [32, 32], "agent.activation": "leaky_relu"}
REPLAY = NETWORK | {"agent.learning_starts": 100, "agent.batch_size": 32}
VALUE_BASED = REPLAY | {"agent.lr": 0.01, "agent.tau": 0.2, "steps": 400}
ACTOR_CRITIC = REPLAY | {"agent.actor_lr": 5e-3, "agent.critic_lr": 0.01, "agent.tau": 0.2}
ON_POLICY = NETWORK | {"agent.lr": 3e-3, "agent.log_std_init": -1, "env.n_envs": 4}
SETTINGS = {
    "dqn": VALUE_BASED | {"agent.dueling": True},
    "ddqn": VALUE_BASED,
    "ddpg": ACTOR_CRITIC | {"steps": 600},
    "td3": ACTOR_CRITIC | {"steps": 700},
    "sac": ACTOR_CRITIC | {"steps": 600, "agent.ent_coef": 0.01},
    "gac": ACTOR_CRITIC | {"steps": 700, "agent.actor_samples": 4},
    "a2c": ON_POLICY | {"steps": 4000, "agent.n_steps": 4},
    "ppo": ON_POLICY | {"steps": 3200, "agent.n_steps": 16, "agent.n_epochs": 4},
}
DISCRETE, CONTINUOUS = ["dqn", "ddqn", "a2c", "ppo"], ["ddpg", "td3", "sac", "gac", "a2c", "ppo"]


def case(agent, *more):
    return pytest.param(agent, *more, marks=pytest.mark.slow if agent == "gac" else ())


def learn(agent, env, **config):
    return train(agent, f"support.envs:{env}", engine="eager", **(SETTINGS[agent] | config))


@pytest.mark.parametrize(
    ("agent", "continuous"),
    [*(case(one, False) for one in DISCRETE), *(case(one, True) for one in CONTINUOUS)],
)
def test_it_learns_from_a_delayed_reward(agent, continuous):
    config = {"env.kwargs.continuous": continuous, "eval.test_episodes": 10}
    assert learn(agent, "Recall", **config).runs.final_return[0] > 0.95  # ignoring obs gives 0.75


@pytest.mark.parametrize(("terminates", "value"), [(True, 1), (False, 2)])
@pytest.mark.parametrize("agent", [case(one) for one in SETTINGS])
def test_it_bootstraps_after_truncation_only(agent, terminates, value):
    kwargs = {"terminates": terminates, "continuous": agent not in DISCRETE}
    config = {"env.kwargs": kwargs, "agent.gamma": 0.5, "steps": SETTINGS[agent]["steps"] // 2}
    metrics = learn(agent, "Steady", **config).metrics()
    estimates = metrics[metrics.key.isin(["value/q", "value/v"])].value
    assert estimates.iloc[-1] == pytest.approx(value, abs=0.1)


MIXES = [
    *product(["dqn", "ddqn"], ["uniform", "prioritized"], ["epsilon", "none"]),
    *product(["ddpg", "td3", "sac", "gac"], ["uniform", "prioritized"], ["normal", "ou", "none"]),
    ("a2c", "rollout", "epsilon"),
]


@pytest.mark.parametrize(("agent", "buffer", "noise"), MIXES)
def test_every_mix_that_fits_trains(agent, buffer, noise):
    config = {"buffer": buffer, "noise": noise, "env.kwargs.continuous": agent not in DISCRETE}
    if buffer != "rollout":
        config |= {"buffer.n_step": 2, "agent.learning_starts": 40}
    result = learn(agent, "Recall", steps=48, **(config | {"env.n_envs": 2}))
    assert result.status == "FINISHED"
    assert result.metrics().key.str.startswith("loss/").any()


@pytest.mark.parametrize(
    ("agent", "env", "config", "complaint"),
    [
        ("sac", "CartPole-v1", {}, "sac needs continuous actions.*a2c, ddqn, dqn, ppo, pqn"),
        ("dqn", "CartPole-v1", {"noise": "ou"}, "ou needs continuous actions.*epsilon, none"),
        ("dqn", "CartPole-v1", {"buffer": "rollout"}, "dqn is off-policy.*rollout.*uniform"),
        ("ppo", "CartPole-v1", {"buffer": "prioritized"}, "ppo is on-policy.*prioritized"),
        ("ppo", "CartPole-v1", {"noise": "epsilon"}, "ppo cannot learn.*epsilon.*one of: none"),
        ("a2c", "Pendulum-v1", {"noise": "normal"}, "a2c cannot learn.*normal.*one of: none"),
        ("ppo", "CartPole-v1", {"agent.n_steps": 8}, "batch_size .64. is larger than a rollout"),
        ("dqn", "CartPole-v1", {"buffer.capacity": 1e13}, "buffers need .* GB"),
    ],
)
def test_a_mix_that_cannot_work_is_refused_by_name(agent, env, config, complaint):
    with pytest.raises(InputError, match=complaint):
        plan_of(agent, env, **config)


ENVS = {
    "discrete": ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3"],
    "continuous": [
        *("Pendulum-v1", "MountainCarContinuous-v0", "LunarLanderContinuous-v3"),
        *("BipedalWalker-v3", "Hopper-v5", "InvertedPendulum-v5", "HalfCheetah-v5"),
    ],
}


@pytest.mark.parametrize(
    ("agent", "env"),
    [*product(DISCRETE, ENVS["discrete"]), *product(CONTINUOUS, ENVS["continuous"])],
)
def test_each_standard_env_has_a_preset_that_works(agent, env):
    if env.startswith(("Lunar", "Bipedal")):
        pytest.importorskip("Box2D")
    assert not find_preset(agent, env).fallback
    assert plan_of(agent, env, preset="auto").config != plan_of(agent, env).config.model_copy(
        update={"preset": "auto"}
    )


def test_presets_marked_as_measured_name_their_envs():
    measured = [env for preset in all_presets() if preset.measured for env in preset.envs]
    assert measured
    assert not any("*" in env for env in measured)
