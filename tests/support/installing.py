"""Installing packages where only one test, and the processes that it starts, see them."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from rltrack.config.presets import all_presets
from rltrack.core.registry import registry

OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]


@contextmanager
def pip_installed(target, *folders):
    """Building leaves files in `folders`, so give it copies."""
    run_module("pip", "install", *OFFLINE, "--target", target, *folders)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(target), prepend=os.pathsep)
        patch.syspath_prepend(target)
        forget_plugins()
        try:
            yield
        finally:
            forget_plugins()
            installed = {path.name for path in target.iterdir()}
            for name in [name for name in sys.modules if name.partition(".")[0] in installed]:
                del sys.modules[name]


def forget_plugins():
    registry.cache_clear()
    all_presets.cache_clear()


def run_module(*arguments, cwd=None):
    command = [sys.executable, "-m", *arguments]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
