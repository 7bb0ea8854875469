"""The slow tests make an interpreter with mlagents-envs, unless RLTRACK_UNITY_PYTHON names one."""

import json
import os
import struct
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from rltrack import InputError, RunFailedError
from rltrack.envs.factory import make_adapter
from rltrack.envs.unity import build
from rltrack.errors import CannotRenderError
from rltrack.training import trainer
from support import config_of, plan_of, train
from support.probe_envs import collect, env_config

SCENES = Path(__file__).parents[1] / "support/unity_scenes.py"
QUIZ = f"unity:{SCENES}:Quiz"
BUILD = """#!/bin/sh
echo "$@" > arguments
until [ -e quit-$PPID ]; do [ -e crash ] && kill -9 $$; sleep 0.01; done
"""
MOCKING_PYTHON = """#!{python}
import runpy, sys
sys.path.append("{scenes.parent}")
import unity_scenes
unity_scenes.use_the_mock_communicator()
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture(scope="session")
def python(tmp_path_factory):
    if given := os.environ.get("RLTRACK_UNITY_PYTHON"):
        return given
    venv = tmp_path_factory.mktemp("unity")
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    packages = ["mlagents-envs", "protobuf<3.21", "setuptools"]
    subprocess.run([venv / "bin/pip", "install", "--quiet", "--no-compile", *packages], check=True)
    return str(venv / "bin/python")


@pytest.fixture
def mocked(python, tmp_path):
    """Options that launch ./game.x86_64 by the real UnityEnvironment, on its mock communicator."""
    scripts = {"game.x86_64": BUILD, "python": MOCKING_PYTHON.format(python=python, scenes=SCENES)}
    for name, text in scripts.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    return {"env.python": "./python", "eval.max_steps": 5}


def sent(key):
    notes = map(json.loads, Path("sent.jsonl").read_text().splitlines())
    return [note[key] for note in notes if note.get(key)]


@pytest.mark.parametrize(
    ("env", "config", "message"),
    [
        ("unity:nowhere", {}, r"There is no Unity build at (/|\w:\\).*nowhere"),
        (QUIZ, {}, "but it is not set.*pip install mlagents-envs"),
        (QUIZ, {"env.python": "./nowhere"}, "nowhere is not a program"),
        (QUIZ, {"env.python": sys.executable}, "has not.*pip install mlagents-envs"),
        (QUIZ, {"env.kwargs.timescale": 1}, "Did you mean 'time_scale'"),
        (QUIZ, {"env.kwargs.time_scale": 0}, "env.kwargs.time_scale: .*greater than 0"),
        (QUIZ, {"env.wrappers": ["ClipReward"]}, "cannot be put around"),
    ],
)
def test_bad_input_is_refused(env, config, message, home):
    with pytest.raises(InputError, match=message):
        train("dqn", env, **config)
    assert not home.exists()


def test_paths_hold_from_any_folder(tmp_path):
    env = config_of("dqn", "unity:builds/game", **{"env.python": "venv/bin/python"}).env
    assert env.id == f"unity:{tmp_path / 'builds/game'}"
    assert env.python == str(tmp_path / "venv/bin/python")


@pytest.mark.slow
def test_outcomes_meet_the_decisions_that_caused_them(python):
    rng = np.random.default_rng(0)
    config = env_config(QUIZ, python=python, n_envs=2)
    steps, episodes = collect(config, 60, action=lambda obs: rng.integers(2, size=len(obs)))
    (cue, number, age), (_, next_number, next_age) = steps["obs"].T, steps["next_obs"].T
    np.testing.assert_array_equal(steps["reward"], steps["action"] == (cue > 0))
    np.testing.assert_array_equal([next_number, next_age], [number, age + 1])
    np.testing.assert_array_equal(steps["terminated"], (next_age == 3 + number) & (number != 1))
    np.testing.assert_array_equal(steps["truncated"], (next_age == 4) & (number == 1))
    assert {(len(episode.returns), episode.length) for episode in episodes} == {(3, 3 + 4 + 5)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "config"),
    [
        ("dqn", {"agent.learning_starts": 100, "agent.lr": 0.01, "agent.train_freq": 2}),
        ("a2c", {"agent.lr": 0.01, "env.kwargs.args": ["continuous"]}),
    ],
)
def test_agents_learn_through_the_adapter(agent, config, python):
    config = config | {"env.python": python, "agent.gamma": 0.5, "eval.test_episodes": 2}
    result = train(agent, QUIZ, steps=1500, **config)
    assert result.runs.final_return[0] == 4  # every answer right; guessing gets 2


@pytest.mark.slow
def test_masks_are_obeyed(python):
    config = {"env.python": python, "env.kwargs.args": ["masks"], "agent.learning_starts": 20}
    result = train("dqn", QUIZ, steps=60, **config)
    assert set(result.episodes().r) == {4} == set(result.runs.final_return)  # wrong ones are masked


@pytest.mark.slow
def test_resume_is_exact_with_a_launch_for_each_episode(python, assert_resumes_exactly):
    config = {"env.python": python, "env.fresh_episodes": True}
    assert_resumes_exactly("ppo", QUIZ, steps=30, **config, **{"checkpoint.every": 17})


@pytest.mark.slow
def test_otherwise_resume_says_that_it_is_not_exact(python, crash_and_resume):
    config = {"env.python": python, "checkpoint.every": 45}
    result = crash_and_resume("a2c", QUIZ, steps=90, **config)
    assert result.status == "FINISHED"
    assert "not exact" in (result.folder / "run.log").read_text()


@pytest.mark.slow
def test_a_camera_is_an_image_and_the_video(python):
    config = env_config(QUIZ, python=python, kwargs={"args": ["camera"]})
    with closing(make_adapter(config, render=True)) as world:
        world.reset(0)
        assert world.observations.image_parts == ((3, (8, 8, 3)),)
        np.testing.assert_array_equal(world.render(), np.full((8, 8, 3), [255, 128, 0]))
    with closing(make_adapter(env_config(QUIZ, python=python), render=True)) as world:
        world.reset(0)
        with pytest.raises(CannotRenderError, match="no camera"):
            world.render()


@pytest.mark.slow
def test_an_unknown_behavior_is_refused(python):
    with pytest.raises(InputError, match=r"one behavior to train: Quiz\?team=0"):
        plan_of("dqn", QUIZ, **{"env.python": python, "env.kwargs.behavior": "Striker"})


@pytest.mark.slow
def test_a_build_gets_its_options_seed_and_actions(mocked):
    options = {"env.kwargs": {"time_scale": 7, "no_graphics": True, "args": ["-level", "2"]}}
    result = train("ddpg", "unity:game", steps=20, **mocked, **options)
    assert result.runs.final_return[0] == 5  # the mock pays 1 a step, and never ends
    arguments = Path("arguments").read_text()
    assert arguments.startswith("-nographics -batchmode")
    assert arguments.endswith("-level 2\n")
    assert struct.pack("<f", 7).hex() in sent("side_channel")[-1]
    assert len(set(sent("seed"))) == 3  # training, evaluation and test
    actions = np.array(sent("actions"))
    assert actions.shape[1:] == (2, 2)
    assert 0 < abs(actions[-1]).min() < 1


@pytest.mark.slow
def test_branches_are_one_choice(mocked, monkeypatch):
    monkeypatch.setenv("BRANCHES", "1")
    plan = plan_of("dqn", "unity:game", **mocked)
    assert plan.task.action_size == 3 * 2
    collect(plan.config.env, 1, action=lambda obs: np.array([5, 2]))
    assert sent("actions")[-1] == [[2, 1], [1, 0]]


@pytest.mark.slow
def test_a_build_that_dies_fails_the_run(mocked, monkeypatch, cli):
    advance = trainer.advance

    def crash_and_advance(members, *rest):
        Path("crash").touch()
        return advance(members, *rest)

    monkeypatch.setattr(trainer, "advance", crash_and_advance)
    with pytest.raises(RunFailedError, match=r"^The Unity build game failed: .*-9 \(SIGKILL\)"):
        train("ddpg", "unity:game", name="run", **mocked)
    assert cli("runs", "run", "--json").data["status"] == "FAILED"


LISTENER = """
import socket, grpc, bridge
from mlagents_envs.environment import UnityEnvironment

def connect(base_port, **_):
    assert bridge.rpc.RpcCommunicator.create_server is bridge._serve_on_loopback
    communicator = UnityEnvironment._get_communicator(0, base_port, 5)
    grpc.channel_ready_future(grpc.insecure_channel(f"localhost:{base_port}")).result(30)
    with socket.socket() as other:  # a wildcard would have taken this address too
        other.bind(("127.0.0.2", base_port))
    communicator.server.stop(False)

if __name__ == "__main__":
    options = {"time_scale": 1, "no_graphics": True, "timeout": 5, "args": []}
    bridge.Bridge(f"{__file__}:connect", 0, options)
"""


@pytest.mark.slow
def test_the_bridge_listens_on_loopback_only(python):
    Path("listener.py").write_text(LISTENER)
    folder = Path(build.__file__).parent
    subprocess.run([python, "listener.py"], env={"PYTHONPATH": str(folder)}, check=True)
