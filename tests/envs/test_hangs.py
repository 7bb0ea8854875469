"""Envs that hang, fork, print from C or read files."""

import ctypes
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

import rltrack
from rltrack.config.schema import EnvConfig
from rltrack.envs.factory import make_adapter
from support import quick_flags, subprocess_env, train
from support.processes import wait_until

pytestmark = pytest.mark.usefixtures("no_plots")


class Stuck(CartPoleEnv):
    def __init__(self, seconds=600, is_native=False):
        super().__init__()
        self.seconds, self.is_native, self.count = seconds, is_native, 0

    def step(self, action):
        self.count += 1
        if self.count == 25:
            Path("stuck").touch()
            if self.is_native:  # taking a mutex twice outlasts any signal
                mutex = ctypes.create_string_buffer(64)
                for _ in range(2):
                    ctypes.CDLL(None).pthread_mutex_lock(mutex)
            try:
                self.wait()
            except Exception:
                self.wait()
        return super().step(action)

    def wait(self):
        naps = 10 * self.seconds if sys.platform == "win32" else 1  # where no alarm ends a sleep
        for _ in range(naps):
            time.sleep(self.seconds / naps)


class WithHelper(CartPoleEnv):
    def __init__(self):
        super().__init__()
        self.helper = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
        self.helper.start()

    def close(self):
        self.helper.terminate()
        self.helper.join(30)
        assert self.helper.exitcode == -signal.SIGTERM


class Chatty(CartPoleEnv):
    def reset(self, **kwargs):
        ctypes.CDLL(None).puts(b"simulator ready")
        return super().reset(**kwargs)


class ReadsFile(CartPoleEnv):
    def __init__(self):
        super().__init__()
        self.length = float(Path("length.txt").read_text())


def command(env, *flags):
    target = ["train", "random", f"{__file__}:{env}", "--steps=60"]
    return [sys.executable, "-m", "rltrack", *target, *quick_flags(), *flags]


def test_a_hang_fails_the_run_at_its_timeout_and_says_where():
    complaint = r"Stuck has been in step for \d+ s \(.*test_hangs.py, line \d+\), which is over"
    with pytest.raises(rltrack.RunFailedError, match=complaint):
        train("random", Stuck, steps=60, **{"env.step_timeout": 1})


def test_without_a_timeout_it_gets_a_notice(monkeypatch):
    monkeypatch.setattr("rltrack.envs.watchdog.SECONDS_BEFORE_NOTICE", 0.1)
    monkeypatch.setattr("rltrack.envs.watchdog._SECONDS_BETWEEN_LOOKS", 0.05)
    result = train("random", Stuck, steps=30, **{"env.kwargs.seconds": 1})
    assert result.status == "FINISHED"
    assert "To fail a run whose env hangs" in (result.folder / "run.log").read_text()


@pytest.mark.posix
def test_an_envs_helper_process_can_be_terminated():
    assert train("random", WithHelper, steps=20).status == "FINISHED"


def test_a_run_finds_its_files_from_another_folder(monkeypatch, tmp_path):
    Path("length.txt").write_text("0.4")
    train("random", ReadsFile, steps=20, name="run")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert rltrack.resume("run", steps=40).runs.steps[0] == 40
    assert rltrack.evaluate("run").data["episodes"] == 1
    assert Path.cwd().name == "elsewhere"


def test_breakout_ends_for_a_policy_that_never_fires():
    world = make_adapter(EnvConfig(id="ALE/Breakout-v5", atari_fire=True))
    world.reset(0)
    for _ in range(400):
        if not world.is_over:
            world.step(world.plain_actions())
    assert world.columns["terminated"][0]


@pytest.mark.slow
def test_what_native_code_prints_does_not_spoil_the_json():
    ended = subprocess.run(command("Chatty", "--json"), capture_output=True, env=subprocess_env())
    assert json.loads(ended.stdout)["status"] == "FINISHED"
    assert b"simulator ready" in ended.stderr


@pytest.mark.slow
@pytest.mark.parametrize("is_native", [False, True])
def test_one_ctrl_c_ends_a_hang(is_native):
    flags = command("Stuck", f"--set=env.kwargs.is_native={is_native}")
    with subprocess.Popen(flags, stderr=subprocess.PIPE, env=subprocess_env()) as process:
        wait_until(Path("stuck").exists)
        os.kill(process.pid, signal.SIGINT)
        process.communicate(timeout=60)
    assert process.returncode == 130


@pytest.mark.slow
def test_a_hung_subprocess_does_not_outlive_its_parent():
    with psutil.Popen(command("Stuck", "--set=env.subprocesses=true"), env=subprocess_env()) as top:
        wait_until(Path("stuck").exists)
        children = top.children(recursive=True)
        top.kill()
    assert children
    _, alive = psutil.wait_procs(children, timeout=60)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
