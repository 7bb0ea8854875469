"""What a controller, a run and a dataset give, and what is refused before the run exists."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

import rltrack
from rltrack import InputError
from rltrack.demos.sources import collect_for
from rltrack.storage.record import RunRecord
from support import config_of, train
from support.controllers import by_turns, lean, lowest_open

pytestmark = pytest.mark.usefixtures("no_plots")

LEVER, GATES = "support.controllers:Lever", "support.masked:Gates"
CONTINUOUS = {"env.kwargs.continuous": True}


@pytest.fixture
def minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    return pytest.importorskip("minari")


def demos_of(source, env, episodes=3, **config):
    config = config_of("ppo", env, demos={"source": source, "episodes": episodes}, **config)
    return collect_for(config, Path("home"))


def test_every_step_of_a_controller_is_kept():
    demos = demos_of(by_turns, LEVER, episodes=2)
    assert demos.returns() == [9, 9]
    assert demos.columns["obs"].ravel().tolist() == [0, 1, 2, 3, 4] * 2
    assert demos.columns["next_obs"].ravel().tolist() == [1, 2, 3, 4, 5] * 2
    assert demos.columns["action"].tolist() == [0, 1, 2, 0, 1] * 2
    assert np.flatnonzero(demos.columns["terminated"]).tolist() == [4, 9]
    scaled = demos_of(lambda obs: 2.5 * obs, LEVER, episodes=1, **CONTINUOUS)
    assert scaled.columns["action"].ravel().tolist() == [-1, -0.5, 0, 0.5, 1]


def test_a_controller_is_reset_and_its_draws_repeat():
    class Tiring:
        def reset(self):
            self.left = 3

        def __call__(self, obs):
            self.left -= 1
            return 3 if self.left >= 0 else 1

    def dice(obs):
        return max(np.random.randint(1, 4), random.randint(1, 3))

    assert demos_of(Tiring(), LEVER).returns() == [11] * 3
    assert demos_of(dice, LEVER, 9).returns() == demos_of(dice, LEVER, 9).returns()


def test_an_endless_episode_is_cut_and_each_agent_has_its_own():
    endless = {"env.kwargs.length": None, "eval.max_steps": 4}
    demos = demos_of(lambda obs: 0, "support.probe_envs:Counter", 2, **endless)
    assert np.flatnonzero(demos.columns["truncated"]).tolist() == [3, 7]
    relay = demos_of(lambda obs: 1, "support.probe_envs:Relay", 1)
    assert relay.returns() == [2 * 2, 3 * 4, 4 * 3]


def breaks(obs):
    return 1 // (2 - int(obs[0])) + 1


@pytest.mark.parametrize(
    ("source", "env", "config", "message"),
    [
        (breaks, LEVER, {}, "At step 3 of episode 1, the controller .*breaks failed: ZeroDiv"),
        (lambda obs: 0, LEVER, {}, r"action 0, which is not in Discrete\(3, start=1\)"),
        (lambda obs: 1.5, LEVER, {}, "action 1.5, which is not in"),
        (lambda obs: None, LEVER, {}, "action None, which is not in"),
        (lambda obs: [10.01], LEVER, CONTINUOUS, r"action \[10.01\], which is not in Box"),
        (lambda obs: [np.nan], LEVER, CONTINUOUS, r"action \[nan\], which is not in Box"),
        (lambda obs: [1, 2], LEVER, CONTINUOUS, r"action \[1, 2\], which is not in Box"),
        (lambda obs: [5, 0], GATES, {}, "which the env's mask forbids"),
        ("support.controllers:Lever", LEVER, {}, "it is a class, the controller Lever cannot play"),
        ("./absent.py:rule", LEVER, {}, "There is no file"),
        ("./mine.py", LEVER, {}, "as in ./mine.py:rule"),
        ("pole/a-v0", LEVER, {}, "write minari:pole/a-v0"),
        ("absent", LEVER, {}, "'absent'"),
    ],
)
def test_a_bad_source_creates_no_run(source, env, config, message, home):
    with pytest.raises(InputError, match=message):
        train("ppo", env, demos=source, name="never", **config)
    assert not list(home.glob("runs/*"))


@pytest.mark.parametrize(("agent", "reason"), [("pqn", "no replay"), ("random", "a baseline")])
def test_an_agent_that_cannot_use_them_is_refused(agent, reason):
    with pytest.raises(InputError, match=f"{agent} cannot learn from demonstrations.*{reason}"):
        train(agent, LEVER, demos=by_turns)


@pytest.mark.parametrize(
    "command", [("train", "--dry-run"), ("sweep",), pytest.param(("tune",), marks=pytest.mark.slow)]
)
def test_each_command_refuses_first(command, cli, home):
    result = cli(*command, "dqn", LEVER, "--demos", "support.controllers:brake", code=2)
    assert "which is not in Discrete" in result.output
    assert not list(home.glob("runs/*"))


def test_a_run_demonstrates_only_in_its_spaces():
    train("dqn", LEVER, name="teacher", steps=5)
    policy, demos = rltrack.load("teacher"), demos_of("teacher", LEVER)
    assert [policy(obs) for obs in demos.columns["obs"]] == (demos.columns["action"] + 1).tolist()
    with pytest.raises(InputError, match=r"action space Discrete.*, and the env has Box"):
        demos_of("teacher", LEVER, **CONTINUOUS)


def test_minari_loads_what_record_writes(minari, cli):
    arguments = "support.controllers:lean", "CartPole-v1", "--episodes", 2, "--dataset", "pole/a-v0"
    written = cli("record", *arguments, "--json").data
    dataset = minari.load_dataset("pole/a-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (2, written["steps"])
    assert [episode.rewards.sum() for episode in dataset] == written["returns"]
    assert dataset[0].actions.tolist() == list(map(lean, dataset[0].observations[:-1]))
    assert dataset.recover_environment().spec.id == "CartPole-v1"
    assert "exists already" in cli("record", *arguments, code=2).output
    run = train("dqn", "CartPole-v1", demos="minari:pole/a-v0", steps=5)
    assert RunRecord.read(run.folder).metric("demos/return_mean")[0] == written["mean"]


@pytest.mark.parametrize(
    ("source", "env", "config"),
    [
        *[
            (lambda obs: [[2.5, -1]], "support.odd_spaces:Odd", {"env.kwargs.obs": obs})
            for obs in ("box", "discrete", "image", "stack", "nested")
        ],
        *[(lowest_open, GATES, {"env.kwargs.source": one}) for one in ("method", "action_mask")],
    ],
)
def test_a_dataset_gives_what_its_controller_gave(minari, source, env, config):
    rltrack.record(source, env, dataset="same-v0", episodes=3, config=config)
    played, read = (demos_of(one, env, **config).columns for one in (source, "minari:same-v0"))
    np.testing.assert_equal(read, played)


def test_a_dataset_that_does_not_fit_is_refused(minari):
    made = rltrack.record(lambda obs: [8], LEVER, dataset="a-v0", episodes=2, config=CONTINUOUS)

    def assert_refused(message, name="a-v0", episodes=None, env=LEVER, config=CONTINUOUS):
        with pytest.raises(InputError, match=message):
            demos_of(f"minari:{name}", env, episodes, **config)

    assert_refused("has the action space Box", config={})
    assert_refused("has the observation space Box", env="Pendulum-v1", config={})
    assert_refused("has 2 episodes, not 3", episodes=3)
    assert_refused("`minari download b-v0`", name="b-v0")
    assert_refused("should end in a version", name="../a")

    data = Path(made["folder"]) / "data"
    with pytest.importorskip("h5py").File(data / "main_data.hdf5", "r+") as file:
        file["episode_1/actions"][2] = 11
    assert_refused("Step 3 in episode 2 of the dataset a-v0 gave the action .*11")
    (data / "main_data.hdf5").write_bytes(b"cut short")
    assert_refused("cannot be read")
    metadata = json.loads((data / "metadata.json").read_text())
    del metadata["action_space"]
    (data / "metadata.json").write_text(json.dumps(metadata))
    assert_refused("does not state its spaces")
