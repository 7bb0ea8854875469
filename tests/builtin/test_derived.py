"""Agents that derive from a built-in: their presets, search ranges and methods."""

from pathlib import Path

import pytest
import torch

import rltrack
from rltrack import Agent, OffPolicyConfig, Update, option
from rltrack.config.presets import Preset, all_presets
from rltrack.core.registry import Entry, registry
from rltrack.training.plan import Plan
from support import QUICK, config_of, weights_of

pytestmark = pytest.mark.usefixtures("no_plots")

OWN = "support.envs:Recall"
DQN, DDPG = rltrack.component("agent", "dqn"), rltrack.component("agent", "ddpg")


class Child(DQN):
    pass


class Grandchild(Child):
    pass


class Orphan(Agent):
    class Config(OffPolicyConfig):
        lr: float = option(0.5, "Learning rate")

    def act(self, obs):
        return torch.zeros(len(obs), dtype=torch.int64)

    def update(self, batch):
        return Update()


def options_of(agent, env, **config):
    data = config_of(agent, env, **config).as_data()
    del data["agent"]["name"], data["env"]["import_paths"]
    return data


@pytest.mark.parametrize("env", ["CartPole-v1", OWN])
def test_it_gets_its_parents_config_from_a_file_a_module_or_python(env):
    class Local(Grandchild):
        pass

    Path("same.py").write_text(
        "import rltrack\nclass Same(rltrack.component('agent', 'dqn')): pass"
    )
    for agent in ("./same.py:Same", f"{__name__}:Child", Grandchild, Local):
        assert options_of(agent, env) == options_of("dqn", env)


def test_an_empty_subclass_learns_the_same_bits():
    short = QUICK | {"preset": "auto", "steps": 60, "agent.learning_starts": 20}
    ours, theirs = (
        weights_of(rltrack.train(agent, "CartPole-v1", **short).folder)
        for agent in (Grandchild, "dqn")
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_a_plugins_own_preset_goes_before_its_parents(monkeypatch):
    entry = Entry("agent", "child", f"{__name__}:Child", "theirs", "1")
    monkeypatch.setattr(registry(), "entries", [*registry().entries, entry])
    presets = [*all_presets(), Preset(["child"], ["Cart*"], {"steps": 7})]
    monkeypatch.setattr("rltrack.config.presets.all_presets", lambda: presets)
    for agent in ("child", Grandchild):
        assert config_of(agent, "CartPole-v1").steps == 7
        assert options_of(agent, "Acrobot-v1") == options_of("dqn", "Acrobot-v1")
        assert options_of(agent, OWN) == options_of("dqn", OWN)


def test_a_built_ins_name_alone_brings_no_preset(monkeypatch):
    entry = Entry("agent", "dqn", Orphan, "theirs", "1")
    monkeypatch.setattr(registry(), "entries", [*registry().entries, entry])
    monkeypatch.setattr("rltrack.config.presets.all_presets", all_presets.__wrapped__)
    assert config_of("dqn", "CartPole-v1").agent.lr == 0.5
    assert config_of(Child, "CartPole-v1").agent.lr == 4e-3


def test_a_default_that_it_changes_stays_and_keeps_its_range():
    class Slow(DQN):
        class Config(DQN.Config):
            lr: float = 2e-4

    class Plain(DDPG):
        default_noise = "normal"

    expected = options_of("dqn", "CartPole-v1", **{"agent.lr": 2e-4})
    assert options_of(Slow, "CartPole-v1") == expected
    assert Slow.Config.search_ranges() == DQN.Config.search_ranges()
    assert config_of(Plain, "MountainCarContinuous-v0").noise.name == "normal"


def test_a_study_searches_the_parents_space(cli):
    ours, theirs = (
        cli("tune", agent, "CartPole-v1", "--dry-run", "--json").data
        for agent in (f"{__name__}:Grandchild", "dqn")
    )
    assert (ours["tune"], ours["steps"]) == (theirs["tune"], theirs["steps"])


def test_an_agent_with_no_parent_gets_normalization_and_a_baseline_nothing():
    env = config_of(Orphan, OWN).env
    assert (env.normalize_obs, env.normalize_reward) == ("auto", True)
    for baseline in ("random", lambda obs: 0):
        env = config_of(baseline, OWN).env
        assert (env.normalize_obs, env.normalize_reward) == (False, False)


def test_a_preset_is_borrowed_as_far_as_the_agent_has_its_options():
    config = config_of(Orphan, "CartPole-v1", preset="DQN")
    assert (config.steps, config.agent.lr, config.preset) == (50_000, 4e-3, "dqn")
    assert config_of(Orphan, OWN, preset="ppo").env.normalize_reward
    with pytest.raises(rltrack.InputError, match=r"not 'dqm'.*dqn"):
        config_of(Orphan, OWN, preset="dqm")


CRITICS = ("td_target", "critic_loss", "actor_loss")
METHODS = {
    **dict.fromkeys(("dqn", "pqn"), ("td_target", "td_loss")),
    **dict.fromkeys(("a2c", "ppo"), ("policy_loss", "value_loss")),
    **dict.fromkeys(("ddpg", "td3", "sac", "tqc", "crossq"), CRITICS),
    "gac": (*CRITICS, "value_target", "value_loss"),
}


@pytest.mark.parametrize("name", METHODS)
def test_each_documented_method_changes_what_is_learned(name):
    parent = rltrack.component("agent", name)
    env = "CartPole-v1" if "discrete" in parent.actions else "Pendulum-v1"
    plan = Plan(config_of(name, env, preset="none", **{"agent.hidden": [4]}))

    def learned(**methods):
        torch.manual_seed(0)
        agent = type("Mine", (parent,), methods)(plan.agent_options, plan.task)
        obs, next_obs = torch.randn(2, 8, *plan.task.obs_shape)
        with torch.no_grad():
            columns = agent.explore(obs) | {"obs": obs, "next_obs": next_obs}
            columns |= {"reward": torch.randn(8), "discount": torch.full((8,), 0.9)}
            columns |= {"weight": torch.ones(8), "episode_end": torch.arange(8) == 7}
            batch = rltrack.Batch(**columns, **agent.prepare(rltrack.Batch(**columns)))
        agent.update(batch)
        agent.delayed_update(batch)
        return torch.nn.utils.parameters_to_vector(agent.parameters())

    plain = learned()
    assert learned().equal(plain)
    for method in METHODS[name]:
        original = getattr(parent, method)
        assert not learned(**{method: lambda *all_, f=original: -f(*all_)}).equal(plain), method
