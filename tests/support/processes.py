"""rltrack and servers as real processes."""

import os
import subprocess
import sys
import time

from support import subprocess_env


def start(*arguments, **popen):
    command = [sys.executable, "-m", "rltrack", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, **({"env": subprocess_env()} | pipes | popen))


def env_that_first_runs(source, folder):
    """The environment for a process that runs `source` as it starts."""
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(source)
    env = subprocess_env()
    return env | {"PYTHONPATH": f"{folder}{os.pathsep}{env['PYTHONPATH']}"}


def ended_by(signal_name):
    """A pattern for how a message names it. Windows has only exit codes."""
    return r"\(exit code \d+\)" if sys.platform == "win32" else rf"\({signal_name}\)"


def finish(process, code=0):
    stdout, stderr = process.communicate(timeout=900)
    assert process.returncode == code, stderr
    return stdout, stderr


def wait_until(condition, process=None):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None, process.communicate()
        time.sleep(0.005)
