"""An option that was given wins over `--init`; what was not given carries over as learned."""

from math import log

import pytest
import torch
from torch import nn

import rltrack
from rltrack import option
from rltrack_builtin.agents.dqn import DQN
from support import quick_flags, train, weights_of
from support.manual import ROOT

pytestmark = pytest.mark.usefixtures("no_plots")

ENV = "support.envs:TwoPeaks"
LEARNING = {
    "sac": {"agent.hidden": 4, "agent.learning_starts": 10, "agent.batch_size": 4},
    "ppo": {"agent.hidden": 4, "agent.n_steps": 8, "agent.batch_size": 4},
}


class Bounded(DQN):
    """A plugin that knows nothing of warm starts."""

    class Config(DQN.Config):
        atoms_apart: int = option(1, "Sets a constant")
        gain: float = option(1.0, "Starts a weight")

    def __init__(self, config, task):
        super().__init__(config, task)
        self.register_buffer("atoms", config.atoms_apart * torch.arange(3.0))
        self.gain = nn.Parameter(torch.tensor(config.gain))

    def update(self, batch):
        self.gain.detach().add_(1)
        return super().update(batch)


def first_weights(agent, env=ENV, **config):
    """After one step, which is before any update."""
    return weights_of(train(agent, env, init="source", steps=1, **config).folder)


@pytest.mark.parametrize(
    ("agent", "key", "tensor", "value", "start"),
    [
        ("sac", "agent.ent_coef", "log_temperature", 0.2, log(0.2)),
        ("sac", "agent.ent_coef", "log_temperature", 1.0, 0.0),  # the default, and the source's
        ("ppo", "agent.log_std_init", "actor.log_std", 0.0, 0.0),
    ],
)
def test_only_a_given_option_wins(agent, key, tensor, value, start):
    learned = weights_of(train(agent, ENV, name="source", steps=16, **LEARNING[agent]).folder)
    assert (learned[tensor] != start).all()
    others = LEARNING[agent] | {"agent.init": "xavier_normal", "agent.gamma": 0.5}
    torch.testing.assert_close(first_weights(agent, **others), learned, rtol=0, atol=0)
    wanted = learned | {tensor: torch.full_like(learned[tensor], start)}
    torch.testing.assert_close(first_weights(agent, **others, **{key: value}), wanted)


def test_a_plugins_options_win_too():
    agent, env, early = f"{__file__}:Bounded", "support.envs:Dial", {"agent.learning_starts": 10}
    train(agent, env, name="source", steps=12, **early)
    weights = first_weights(agent, env, **{"agent.atoms_apart": 5})
    assert (weights["atoms"].tolist(), weights["gain"]) == ([0, 5, 10], 4)
    weights = first_weights(agent, env, **{"agent.gain": 1})
    assert (weights["atoms"].tolist(), weights["gain"]) == ([0, 1, 2], 1)


def test_a_runs_config_file_repeats_it_and_can_be_changed():
    source = train("sac", ENV, name="source", steps=16, **LEARNING["sac"])
    learned = weights_of(source.folder)["log_temperature"].item()
    file = train("sac", ENV, init="source", steps=1, **LEARNING["sac"]).folder / "config.yaml"

    def temperature(**config):
        return weights_of(rltrack.train(file, **config).folder)["log_temperature"].item()

    assert temperature() == learned
    assert temperature(**{"agent.ent_coef": 1}) == 0
    assert temperature(**{"agent.ent_coef": 1, "init_keeps": []}) == learned
    file.write_text(file.read_text().replace("ent_coef: 1.0", "ent_coef: 0.5"))
    assert temperature() == pytest.approx(log(0.5))


@pytest.mark.parametrize("env", [f"{ROOT}/examples/point.py:Point", "MountainCarContinuous-v0"])
def test_a_presets_value_in_a_runs_config_file_is_not_given(env, cli):
    train("sac", env, name="source", steps=1, preset="auto")
    config = cli("train", "--like=source", "--init=source", "--dry-run", "--json").data
    assert (config["agent"]["ent_coef"], config["init_keeps"]) == (0.1, [])


def test_a_searched_option_counts_as_given(cli):
    train("sac", ENV, name="source", steps=1)
    flags = [*quick_flags(), "--init=source", "--space=agent.ent_coef=log(0.1, 1)", "--dry-run"]
    assert cli("tune", "sac", ENV, *flags, "--json").data["init_keeps"] == ["ent_coef"]
