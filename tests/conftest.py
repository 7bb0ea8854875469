import gc
import json
import logging
import os
import shutil
import sys

import pytest
import torch
from click.testing import CliRunner
from hypothesis import settings

from rltrack.cli.main import main
from rltrack.engines.gpu import cuda
from rltrack.integrations.mlflow.store import open_client
from support.own_env import forget_modules

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
# pytest listens to each logger that does not propagate, and a listener makes every trace slow.
logging.getLogger("torch.__trace").propagate = True
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


def pytest_collection_finish():
    """Spare the garbage collector all that is imported by now."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    if os.name == "nt" and item.get_closest_marker("posix"):
        pytest.skip("needs POSIX")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has its own working folder and home folder. The home does not exist yet."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RLTRACK_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(autouse=True)
def _no_known_secrets(monkeypatch):
    """Or one test's password would be starred in the messages of the next."""
    monkeypatch.setattr("rltrack.redaction._known", {})


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("template")
    open_client(folder)
    return folder


@pytest.fixture
def mlflow(home, empty_store):
    """A client of the home's real MLflow store. Copying a store is faster than creating one."""
    shutil.copytree(empty_store, home)
    return open_client(home)


@pytest.fixture
def no_compiler(monkeypatch):
    """The compiled engine then runs its tapes in torch, which spares the build."""
    monkeypatch.setenv("CXX", "no-such-compiler")


@pytest.fixture
def as_for_a_gpu(monkeypatch):
    """The compiled engine then batches its members, unfused and uncaptured, on the CPU."""
    monkeypatch.setattr("rltrack.engines.compiled.batches_members", lambda _: True)
    monkeypatch.setattr("rltrack.engines.torch_internals.has_triton", lambda: False)
    monkeypatch.setattr(cuda, "build_runner", cuda.uncaptured)
    monkeypatch.setattr(cuda, "_fused", {})


@pytest.fixture
def forget_own_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    forget_modules()


@pytest.fixture
def no_plots(monkeypatch):
    """For tests that look at no run's plots and at no model, which are slow to make."""
    monkeypatch.setenv("RLTRACK_LOG_PLOTS", "false")
    monkeypatch.setenv("RLTRACK_LOG_MODEL", "false")


@pytest.fixture
def workers_skip_plots(monkeypatch):
    """For a study that should still log its model."""
    monkeypatch.setenv("RLTRACK_LOG_PLOTS", "false")


@pytest.fixture
def brake(home):
    """While this file exists, no run on the env `Braked` gets to its end."""
    (path := home.parent / "brake").touch()
    return path


@pytest.fixture
def cli():
    """Run a command in this process. With --json among the arguments, the result has `data`."""

    def run(*arguments, code=0):
        result = CliRunner().invoke(main, [str(one) for one in arguments], catch_exceptions=False)
        assert result.exit_code == code, result.output
        if "--json" in arguments and result.stdout:
            result.data = json.loads(result.stdout)
        return result

    return run
