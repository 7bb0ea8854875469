import json
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from imageio_ffmpeg import count_frames_and_secs

import rltrack
from rltrack import InputError
from rltrack.policies.playing import play
from rltrack.storage.journal import Journal
from support import QUICK, config_of, plan_of, quick_flags, train
from support.probe_envs import Counter, collect, env_config
from support.processes import finish, start

COUNTER = "support.probe_envs:Counter"
EXAMPLES = Path(__file__).parents[2] / "examples"
ENDLESS = {"env.kwargs.length": None, "eval.max_steps": 20}
MY_ENV = """
import gymnasium
from gymnasium.envs.classic_control import MountainCarEnv

gymnasium.register("Mine-v0", MountainCarEnv, max_episode_steps=5)
"""
MY_WRAPPER = """
import gymnasium

class Double(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward
"""


def limited(steps):
    return {"name": "TimeLimit", "max_episode_steps": steps}


def longer_than_its_spec():
    env = TimeLimit(Counter(None), 10)
    env.unwrapped.spec = gymnasium.envs.registration.EnvSpec("Counter-v0", max_episode_steps=10)
    assert env.spec.max_episode_steps == 10
    env._max_episode_steps = 40
    return env


class OldReset(Counter):
    def reset(self):
        return self.count


class OldResult(Counter):
    def reset(self, **kwargs):
        return np.zeros(2)


class OldStep(Counter):
    def step(self, action):
        return self.count, 0.0, False, {}


class OldClass:
    reset = step = None


class Misshapen(Counter):
    observation_space = gymnasium.spaces.Box(0, 1, (3,))


class Painter(Counter):
    """Takes no render_mode, but heeds one."""

    def render(self):
        return np.zeros((16, 16, 3), np.uint8) if self.render_mode == "rgb_array" else None


class Mute(Counter):
    def render(self):
        return None


@pytest.fixture
def here(monkeypatch, request):
    """The name by which configs find this module."""
    monkeypatch.setitem(sys.modules, "this_test", request.module)
    return "this_test"


def messages(folder):
    events = (e for path in folder.rglob("record.json") for e, _ in Journal(path.parent).read())
    return [event["text"] for event in events if event["event"] == "message"]


def test_kwargs_and_wrappers_apply_in_order():
    wrappers = [limited(3), {"name": "ClipReward", "max_reward": 2}]
    _, episodes = collect(env_config("Counter", kwargs={"length": None}, wrappers=wrappers), 3)
    assert [(episode.returns, episode.length) for episode in episodes] == [([1 + 2 + 2], 3)]


@pytest.mark.slow
def test_a_package_and_a_file_are_found_again_from_another_folder(tmp_path, home):
    for folder in ("mine", "elsewhere"):
        (tmp_path / folder).mkdir()
    (tmp_path / "mine/world.py").write_text(MY_ENV)
    (tmp_path / "double.py").write_text(MY_WRAPPER)
    flags = ["--set=env.wrappers=['./double.py:Double']", "--set=env.subprocesses=true"]
    flags += quick_flags(**{"video.episodes": 1})
    finish(start("train", "dqn", "mine.world:Mine-v0", "--name=run", "--steps=10", *flags))
    shutil.rmtree(home / "runs/run/videos")
    stdout, _ = finish(start("resume", "run", "--steps=20", "--json", cwd=tmp_path / "elsewhere"))
    [seed] = json.loads(stdout)["runs"]
    assert (seed["steps"], seed["final_return"]) == (20, -10)
    assert (home / "runs/run/videos/final.mp4").exists()


def test_a_saved_config_finds_a_package_that_is_not_installed(tmp_path, monkeypatch):
    (tmp_path / "local_world.py").write_text("from support.probe_envs import Counter")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [*sys.path])
        first = train("dqn", "local_world:Counter", steps=10)
    del sys.modules["local_world"]
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(first.folder)
    assert rltrack.train("config.yaml").runs.final_return[0] == first.runs.final_return[0]


@pytest.mark.parametrize(
    ("env", "config", "ticks"),
    [
        (COUNTER, ENDLESS, 20),
        (COUNTER, ENDLESS | {"env.wrappers": [limited(30)]}, 30),
        (COUNTER, ENDLESS | {"env.wrappers": [limited(30), limited(50)]}, 30),
        ("this_test:longer_than_its_spec", {"eval.max_steps": 20}, 40),
        ("MountainCar-v0", {"eval.max_steps": 20, "env.kwargs.max_episode_steps": 250}, 250),
        ("MountainCar-v0", {"eval.max_steps": 20, "env.kwargs.max_episode_steps": -1}, 20),
    ],
)
def test_evaluation_is_cut_only_where_the_env_has_no_limit(env, config, ticks, here):
    [played] = play(lambda obs: np.zeros(len(obs), int), config_of("dqn", env, **config), [0])
    assert played.ticks == ticks


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("OldReset", "old Gym API: its reset takes no seed.*must return"),
        ("OldResult", r"old Gym API: its reset does not return \(obs, info\)"),
        ("OldStep", "old Gym API: its step returns four values"),
        ("OldClass", "old Gym API: OldClass is not a gymnasium.Env"),
        ("Misshapen", "does not fit its observation_space"),
    ],
)
def test_a_broken_api_is_explained_before_anything_is_created(name, message, here, home):
    with pytest.raises(InputError, match=message):
        train("dqn", f"{here}:{name}")
    assert not home.exists()


@pytest.mark.parametrize(
    ("module", "message"),
    [("gym", "written for the old Gym API"), ("pettingzoo", r'pip install ".\[pettingzoo\]"')],
)
def test_a_missing_import_is_explained(module, message, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / "needy.py").write_text(f"import {module}")
    with pytest.raises(InputError, match=message):
        plan_of("dqn", "./needy.py:Env")


@pytest.mark.parametrize("name", ["Counter", "Mute"])
def test_an_env_that_cannot_render_costs_one_notice(name, here):
    result = train("dqn", f"{here}:{name}", steps=10, seeds="0-2", **{"video.episodes": 1})
    assert result.status == "FINISHED"
    [notice] = messages(result.folder)
    assert notice.startswith("The env cannot render, so there is no video.")
    assert not list(result.folder.rglob("*.mp4"))


@pytest.mark.slow
def test_a_study_finds_a_file_in_its_workers_and_gives_one_notice():
    tune = {"trials": 2, "workers": 1, "confirm": {"top": 0}}
    config = QUICK | {"steps": 60, "seeds": "0-1", "video.episodes": 1, "tune": tune}
    study = rltrack.tune("ddpg", f"{EXAMPLES}/point.py:Point", **config)
    assert study.status == "FINISHED"
    assert sum("cannot render" in text for text in messages(study.folder)) == 1


def test_an_env_needs_no_render_mode_argument(here):
    config = {"video.episodes": 1, "env.kwargs.length": [4, 5]}
    result = train("dqn", f"{here}:Painter", steps=10, **config)
    assert count_frames_and_secs(result.folder / "videos/final.mp4")[0] == 5


def test_fresh_episodes_let_an_env_with_a_memory_resume(assert_resumes_exactly):
    assert_resumes_exactly("dqn", "support.probe_envs:Grudge", **{"env.fresh_episodes": True})


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_the_examples_are_valid(example, cli):
    assert "steps:" in cli("train", example, "--dry-run").stdout
