"""A crash in native code says where it happened."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rltrack import RunFailedError
from support import QUICK, quick_flags, subprocess_env, train
from support.processes import ended_by, finish, start
from support.studies import tune

pytestmark = pytest.mark.usefixtures("no_plots")

ENV = "./brittle.py:Brittle"
IN_STACKS = 'brittle.py", line 16 in step'
IN_MESSAGE = rf"{ended_by('SIGSEGV')} in crash .*, called from step \(.*brittle.py, line 16\)"
BRITTLE = """\
import ctypes, faulthandler, gymnasium, numpy as np

class Brittle(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, lifetime=3, level=1):
        self.lifetime = lifetime

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.lifetime -= 1
        if not self.lifetime:
            self.crash()
        return np.zeros(1, np.float32), 0.0, False, False, {}

    def crash(self):
        faulthandler._sigsegv()

class Tough(Brittle):
    def crash(self):
        try:
            ctypes.string_at(0)
        except OSError:
            pass
"""


@pytest.fixture(autouse=True)
def _brittle(home):
    Path("brittle.py").write_text(BRITTLE)


def test_in_the_subprocess_of_an_env(home):
    with pytest.raises(RunFailedError, match=f"A copy of Brittle lost its process {IN_MESSAGE}"):
        train("dqn", ENV, name="run", steps=10, **{"env.subprocesses": True})
    assert IN_STACKS in (home / "runs/run/run.log").read_text()


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows reports a fault that is handled")
def test_a_fault_that_native_code_handles_is_no_crash():
    config = {"env.subprocesses": True, "eval.max_steps": 5}
    assert train("dqn", "./brittle.py:Tough", steps=10, **config).status == "FINISHED"


@pytest.mark.slow
def test_in_the_command(home):
    _, stderr = finish(
        start("train", "dqn", ENV, "--name=run", *quick_flags(steps=10)), -signal.SIGSEGV
    )
    log = home / "runs/run/run.log"
    assert IN_STACKS in stderr
    assert stderr.endswith(f"also in {log}\n")
    assert IN_STACKS in log.read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "has_run"),
    [
        (f"rltrack.train('dqn', '{ENV}', **{QUICK | {'env.kwargs.lifetime': 1}})", False),
        ("rltrack.track(brittle.Brittle(1), 'run', loggers=[]).step(0)", True),
    ],
    ids=["before there is a run", "in a tracked run"],
)
def test_in_a_script(code, has_run, home):
    command = [sys.executable, "-c", f"import brittle, rltrack; {code}"]
    done = subprocess.run(command, env=subprocess_env(), capture_output=True, text=True)
    assert done.returncode == -signal.SIGSEGV
    assert IN_STACKS in done.stderr
    assert [IN_STACKS in log.read_text() for log in home.rglob("run.log")] == [True] * has_run


@pytest.mark.slow
def test_in_the_worker_of_a_study(home):
    with pytest.raises(RunFailedError, match=IN_MESSAGE):
        tune(env=ENV, name="study", **{"tune.trials": 1})
    for log in ("run.log", "trial-0/run.log"):
        assert re.search(IN_MESSAGE, (home / "runs/study" / log).read_text())
