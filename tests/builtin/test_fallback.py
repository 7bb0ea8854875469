"""The preset for envs that have no other."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rltrack
from rltrack.config.presets import Preset, find_preset
from rltrack.config.yaml_io import dump_yaml, read_yaml
from support import QUICK, config_of, plan_of, train
from support.manual import ROOT

pytestmark = pytest.mark.usefixtures("no_plots")

OWN, PIXELS = "support.envs:Recall", f"{ROOT}/examples/catch.py:Catch"
BEACONS = f"{ROOT}/examples/beacons.py:Beacons"


class Clocked(gymnasium.Env):
    """Three steps right pay 1. It shows its clock, so no step starts where a truncated one ends."""

    observation_space, action_space = spaces.Box(0, 50, (2,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = self.time = 0
        return np.float32([0, 0]), {}

    def step(self, action):
        self.place, self.time = (self.place + 1) * action, self.time + 1
        has_won = bool(self.place == 3)
        return np.float32([self.place, self.time]), float(has_won), has_won, self.time == 6, {}


@pytest.mark.slow
def test_values_stay_near_the_returns_under_a_time_limit():
    def learn(preset):
        faster = {"agent.learning_starts": 200, "agent.tau": 0.5, "agent.hidden": [32, 32]}
        run = train("dqn", Clocked, preset=preset, steps=900, engine="eager", **faster)
        metrics = run.metrics()
        return metrics[metrics.key == "value/q"].value.iloc[-1], run.runs.final_return[0]

    assert learn("none")[0] > 20
    value, final_return = learn("auto")
    assert (value < 5, final_return) == (True, 1)


@pytest.mark.parametrize(
    ("env", "config", "is_normalized"),
    [
        (OWN, {}, True),
        (PIXELS, {}, False),
        (BEACONS, {"agent.encoder": "flat"}, True),
        (BEACONS, {"agent.encoder": f"{ROOT}/examples/attention.py:Attention"}, False),
        (BEACONS, {"tune.space.agent.encoder": "choice(flat, ./mine.py:Mine)"}, False),
    ],
)
def test_observations_are_normalized_where_they_can_be(env, config, is_normalized):
    assert plan_of("ppo", env, preset="auto", **config).config.env.normalize_obs is is_normalized


@pytest.mark.parametrize(
    ("given", "n_steps", "normalizes_rewards"),
    [
        ({"agent.batch_size": 512}, 512, True),
        ({"agent.batch_size": "1k"}, 2048, True),
        ({"tune.space.agent.batch_size": "choice(64, 1024)"}, 2048, True),
        ({"env.reward_scale": 0.1}, 512, False),
        ({"env.clip_reward": True}, 512, False),
        ({"tune.space.env.reward_scale": "log(0.01, 1)"}, 512, False),
        ({"agent.name": "a2c", "agent.batch_size": 32, "env.n_envs": 4}, 16, True),
    ],
)
def test_it_gives_way_to_what_would_clash(given, n_steps, normalizes_rewards):
    config = config_of("ppo", OWN, **given)
    assert (config.agent.n_steps, config.env.normalize_reward) == (n_steps, normalizes_rewards)


def test_it_comes_after_a_plugins_pattern(monkeypatch):
    theirs = Preset(["dqn"], ["*"], {})
    presets = [find_preset("dqn", OWN), theirs]
    monkeypatch.setattr("rltrack.config.presets.all_presets", lambda: presets)
    assert find_preset("dqn", OWN) is theirs


def test_a_run_from_before_it_can_be_continued_and_started_from(cli):
    stored = train("dqn", OWN, steps=10, name="old").folder / "config.yaml"
    data = read_yaml(stored).data | {"preset": "auto"}
    del data["agent"]["layer_norm"]
    stored.write_text(dump_yaml(data))
    assert rltrack.train(fork="old", steps=20).status == "FINISHED"
    assert rltrack.train("dqn", OWN, **QUICK | {"preset": "auto"}, steps=10, init="old").score
    study = cli("tune", "dqn", OWN, "--set=init=old", "--dry-run", "--json").data
    assert (study["agent"]["layer_norm"], study["env"]["normalize_obs"]) == (False, False)
    cli("sweep", "dqn", OWN, "--set=init=old", "--vary=agent.lr=choice(1e-3, 1e-4)", "--dry-run")


def test_cells_that_vary_the_batch_size_have_rollouts_of_one_length(cli):
    flags = ["--vary=agent.batch_size=choice(64, 1024)", "--dry-run", "--json"]
    cells = cli("sweep", "ppo", OWN, *flags).data["cells"]
    assert [cell["config"]["agent"]["n_steps"] for cell in cells] == [2048, 2048]


def test_it_serves_a_study_of_several_envs_of_which_one_has_images(cli, tmp_path):
    (file := tmp_path / "study.yaml").write_text(f"agent: ppo\npreset: auto\nenv: {OWN},{PIXELS}")
    env = cli("tune", file, "--dry-run", "--json").data["env"]
    assert (env["normalize_obs"], env["normalize_reward"]) == (False, True)


def test_auto_is_read_in_any_case_and_a_wrong_value_gets_one_complaint():
    assert config_of("ppo", OWN, **{"env.normalize_obs": "AUTO"}).env.normalize_obs == "auto"
    with pytest.raises(rltrack.InputError, match=r"^env\.normalize_obs should be true, false or a"):
        config_of("ppo", OWN, **{"env.normalize_obs": "maybe"})
