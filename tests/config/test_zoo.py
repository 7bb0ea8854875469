"""Entries of RL Baselines3 Zoo's files."""

from pathlib import Path

import pytest

from rltrack.config.settings import dotted


@pytest.fixture
def convert(cli):
    def run(agent, env, entry, *flags, code=0, key=None):
        Path("zoo.yml").write_text(f"{key or env}: {{n_timesteps: !!float 1e4, {entry}}}")
        result = cli(
            "train", agent, env, "--from-zoo=zoo.yml", "--dry-run", "--json", *flags, code=code
        )
        return result.stderr if code else dotted(result.data)

    return run


def test_what_is_left_out_takes_stable_baselines_defaults_and_flags_win(convert):
    entry = "n_envs: 2, gradient_steps: -1, exploration_fraction: 0.2, gamma: 0.5"
    config = convert("dqn", "CartPole-v1", entry, "--set=agent.gamma=0.9", key="default")
    wanted = {"steps": 10_000, "noise.decay_steps": 2000, "agent.gamma": 0.9, "agent.lr": 1e-4}
    wanted |= {"agent.train_freq": 8, "agent.gradient_steps": 8, "agent.tau": 1}
    wanted |= {"agent.lr_decay": False, "agent.target_update_interval": 10_000}
    assert {key: config[key] for key in wanted} == wanted


def test_schedules_networks_memory_and_wrappers(convert):
    entry = """policy: MlpLstmPolicy, learning_rate: lin_1e-3, clip_range: lin_0.1, n_steps: 24,
        normalize: "{'norm_reward': False}", frame_stack: 2,
        env_wrapper: [{gymnasium.wrappers.TimeLimit: {max_episode_steps: 9}}],
        policy_kwargs: "dict(activation_fn=torch.nn.ELU, net_arch=dict(pi=[8], vf=[8]))" """
    config = convert("ppo", "CartPole-v1", entry)
    wanted = {"lr": 1e-3, "lr_decay": True, "clip_range": 0.1, "clip_range_decay": True}
    wanted |= {"activation": "elu", "hidden": [8], "memory": "lstm", "sequence_length": 8}
    assert {key: config[f"agent.{key}"] for key in wanted} == wanted
    assert (config["env.normalize_obs"], config["env.normalize_reward"]) == (True, False)
    names = [wrapper["name"] for wrapper in config["env.wrappers"]]
    assert names == ["gymnasium.wrappers:TimeLimit", "FrameStackObservation"]


def test_noise_and_temperature(convert):
    config = convert(
        "sac", "Pendulum-v1", "noise_type: ornstein-uhlenbeck, noise_std: 0.5, ent_coef: auto_0.1"
    )
    assert [config[f"noise.{key}"] for key in ("name", "sigma", "dt")] == ["ou", 0.5, 0.01]
    assert (config["agent.ent_coef"], config["agent.learn_ent_coef"]) == (0.1, True)


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ("callback: [a.B], target_kl: 0.1", "callback, target_kl cannot be carried over"),
        ("policy_kwargs: 'dict(activation_fn=nn.GELU)'", "activation_fn: GELU cannot"),
        ("policy_kwargs: 'dict(net_arch=dict(pi=[4], vf=[8]))'", "same ones for pi and vf"),
        ('policy_kwargs: \'dict(net_arch=open("ran", "w"))\'', "policy_kwargs should hold only"),
        ("learning_rate: cos_0.1", "learning_rate: cos_0.1 is neither"),
    ],
)
def test_what_cannot_be_carried_over_is_refused_by_name(convert, entry, complaint):
    assert complaint in convert("ppo", "CartPole-v1", entry, code=2)
    assert not Path("ran").exists()


def test_a_missing_entry_gets_a_hint(convert):
    assert "CartPole-v0" in convert("ppo", "CartPole-v1", "gamma: 0.9", key="CartPole-v0", code=2)


def test_exploration_takes_its_fraction_of_the_steps_that_are_asked_for(convert):
    config = convert("dqn", "CartPole-v1", "exploration_fraction: 0.2", "--steps=50k")
    assert (config["steps"], config["noise.decay_steps"]) == (50_000, 10_000)
