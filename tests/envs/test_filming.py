"""Filming in a process of its own, and MuJoCo with no screen."""

import ctypes.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from imageio_ffmpeg import count_frames_and_secs, read_frames

import rltrack
from support import QUICK, quick_flags, subprocess_env, train
from support.processes import ended_by, finish, start

FILMED = {"video.episodes": 1, "video.max_frames": 3}
# The compiled engine imports Triton, which pip's default torch comes with, as it first traces.
TRACED = FILMED | {"engine": "compiled", "agent.learning_starts": 0, "agent.train_freq": 100}
NO_PLOTS = "import os; os.environ['RLTRACK_LOG_PLOTS'] = 'false'"
needs_osmesa = pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs libosmesa6")

STAGE = """
import faulthandler, os, sys
import gymnasium, numpy as np

class Stage(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"]}
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, render_mode=None, crashes=False):
        self.render_mode, self.crashes = render_mode, crashes

    def reset(self, *, seed=None, options=None):
        self.tick = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.tick += 1
        return np.zeros(1, np.float32), 1.0, self.tick == 3, False, {}

    def render(self):
        if self.crashes and self.tick == 2:
            faulthandler._sigsegv()
        with open("renderers", "a") as log:
            print(os.getpid(), "torch" in sys.modules, file=log)
        return np.full((16, 16, 3), 50 * self.tick, np.uint8)
"""


@pytest.fixture
def stage():
    Path("stage.py").write_text(STAGE)
    return "./stage.py:Stage"


def renderers():
    """The id of each process that has rendered, and whether it had imported torch."""
    return {tuple(line.split()) for line in Path("renderers").read_text().splitlines()}


def screenless(**more):
    hidden = ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM")
    return {name: value for name, value in subprocess_env().items() if name not in hidden} | more


def run_script(text, **env):
    Path("script.py").write_text(text)
    command = [sys.executable, "script.py"]
    done = subprocess.run(command, env=screenless(**env), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_shows_motion(video):
    _, first, *_, last = read_frames(video)
    assert np.frombuffer(first, np.uint8).std() > 10
    assert first != last


def test_all_seeds_are_filmed_by_one_other_process_with_no_torch(stage):
    result = train("dqn", stage, steps=5, seeds="0-1", **{"video.episodes": 1})
    [(pid, has_torch)] = renderers()
    assert (pid != str(os.getpid()), has_torch) == (True, "False")
    _, *frames = read_frames(result.folder / "seed-1/videos/final.mp4")
    np.testing.assert_allclose([frame[0] for frame in frames], [0, 50, 100, 150], atol=4)


def test_a_crash_while_filming_costs_only_the_video(stage, cli, caplog):
    result = train("dqn", stage, name="run", steps=5, **FILMED, **{"env.kwargs.crashes": True})
    assert (result.status, result.runs.final_return[0]) == ("FINISHED", 3)
    cause = f"{ended_by('SIGSEGV')} in render .*stage.py, line 23"
    warning = f"could not be made. .*lost its process {cause}"
    assert re.search(warning, (result.folder / "run.log").read_text())

    data = cli("eval", "run", "--video=out.mp4", "--json", code=1).data
    assert (data["mean"], data["video"]) == (3, None)
    assert re.search(warning, caplog.text)
    assert not list(Path().rglob("*.mp4"))


@pytest.mark.slow
def test_a_worker_reuses_its_filming_process_and_replaces_a_dead_one(stage, workers_skip_plots):
    space = {"env.kwargs.crashes": "choice(false, true)", "agent.gamma": "choice(0.8, 0.9)"}
    tune = {"space": space, "sampler": "grid", "workers": 1, "confirm": {"top": 0}}
    study = rltrack.tune("dqn", stage, steps=5, seeds=0, tune=tune, **(QUICK | FILMED))
    assert study.trials.state.tolist() == ["COMPLETE"] * 4
    crashed = [trial["params"]["env.kwargs.crashes"] for trial in study.as_json()["trials"]]
    filmed = [any(study.folder.glob(f"trial-{n}/**/final.mp4")) for n in range(4)]
    assert filmed == [not one for one in crashed]
    assert len(renderers()) == 1 + sum(crashed[:-1])


@pytest.mark.slow
def test_what_a_script_defines_or_registers_is_filmed(home):
    script = f"""{STAGE}
import threading, rltrack
{NO_PLOTS}

class Wide(gymnasium.Wrapper):
    def render(self):
        return np.tile(self.env.render(), (1, 2, 1))

class Locked(Stage):
    lock = threading.Lock()  # which no other process can be given

gymnasium.register("ByClass-v0", Stage)
gymnasium.register("ByName-v0", "__main__:Stage")
config = {QUICK | FILMED} | {{"steps": 5, "env.wrappers": ["__main__:Wide"]}}
for number, env in enumerate(["__main__:Stage", "ByClass-v0", "ByName-v0", "__main__:Locked"]):
    open("renderers", "w").close()
    rltrack.train("dqn", env, name=f"run-{{number}}", **config)
    print(str(os.getpid()) not in open("renderers").read().split())
"""
    assert run_script(script).split() == ["True", "True", "True", "False"]
    for number in range(4):
        video = home / f"runs/run-{number}/videos/final.mp4"
        assert (next(read_frames(video))["size"], count_frames_and_secs(video)[0]) == ((32, 16), 4)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere there is always a screen")
def test_mujoco_without_opengl_costs_one_notice():
    flags = ["--steps=5", "--seeds=0-1", *quick_flags(**{"video.episodes": 1}), "--logger=console"]
    _, stderr = finish(start("train", "sac", "Hopper-v5", *flags, env=screenless(MUJOCO_GL="glfw")))
    assert stderr.count("libosmesa6") == 1


@pytest.mark.slow
@needs_osmesa
def test_mujoco_is_filmed_by_a_run_that_never_loads_osmesa(home, no_compiler):
    script = f"""
import rltrack
{NO_PLOTS}
run = rltrack.train("ddpg", "Hopper-v5", name="hop", steps=8, **{QUICK | TRACED})
print(run.runs.engine[0], "OSMesa" in open("/proc/self/maps").read())
"""
    assert run_script(script, MUJOCO_GL="osmesa").split() == ["compiled", "False"]
    assert_shows_motion(home / "runs/hop/videos/final.mp4")


@pytest.mark.slow
@needs_osmesa
def test_mujoco_learns_from_rendered_pixels(home, no_compiler):
    pixels = {
        "env.kwargs": {"render_mode": "rgb_array", "width": 32, "height": 32, "frame_skip": 20},
        "env.wrappers": ["AddRenderObservation", {"name": "TimeLimit", "max_episode_steps": 4}],
        "buffer.capacity": 100,
    }
    flags = ["--name=hop", "--steps=8", "--json", *quick_flags(**TRACED, **pixels)]
    stdout, _ = finish(start("train", "ddpg", "Hopper-v5", *flags, env=screenless()))
    assert json.loads(stdout)["runs"][0]["engine"] == "compiled"
    assert_shows_motion(home / "runs/hop/videos/final.mp4")


@pytest.mark.slow
@needs_osmesa
def test_a_tracked_script_that_has_loaded_osmesa_can_use_an_optimizer(home):
    script = """
import gymnasium
env = gymnasium.make("Hopper-v5", render_mode="rgb_array", max_episode_steps=4, width=64, height=64)
import rltrack, torch
with rltrack.track(env, "own", loggers=[]) as env:
    env.reset(seed=0)
    torch.optim.Adam([torch.zeros(1)])  # which imports Triton
    for _ in range(4):
        env.step([1, 1, 1])
"""
    run_script(script, MUJOCO_GL="osmesa")
    assert_shows_motion(home / "runs/own/videos/latest.mp4")
