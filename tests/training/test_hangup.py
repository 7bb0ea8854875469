"""Closing the terminal: first writes to it fail, and then SIGHUP arrives, often twice."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

import rltrack
from support import quick_flags, train
from support.comparing import assert_same_run
from support.processes import finish, start, wait_until
from support.studies import study_flags

pytestmark = [pytest.mark.posix, pytest.mark.usefixtures("no_plots", "workers_skip_plots")]

SMALL = {"steps": 60, "agent.hidden": 4, "agent.learning_starts": 55, "checkpoint.every": 0}

# At its 20th step it waits for the terminal to close, and from its 30th for the signal.
CHATTY = """
import time
from pathlib import Path
from support.envs import Dial

class Chatty(Dial):
    def respond(self, action):
        while self.lifetime == 20 and not Path("closed").exists():
            Path("waiting").touch()
            time.sleep(0.01)
        if self.lifetime >= 30 and not Path("resumed").exists():
            Path("survived").touch()
            time.sleep(0.5)
        print("step", self.lifetime, flush=True)
        return super().respond(action)
"""

HANGING_UP = """
import signal
from pathlib import Path
from support.envs import Dial

class HangingUp(Dial):
    def respond(self, action):
        if self.lifetime == 32 and not Path("hung-up").exists():  # a resume replays this step
            Path("hung-up").touch()
            signal.raise_signal(signal.SIGHUP)
            signal.raise_signal(signal.SIGHUP)
        return super().respond(action)
"""


@pytest.fixture
def on_hangup():
    """Sets what SIGHUP does outside a run."""
    before = signal.getsignal(signal.SIGHUP)
    yield lambda handler: signal.signal(signal.SIGHUP, handler)
    signal.signal(signal.SIGHUP, before)


def test_two_hangups_still_save_the_very_step(on_hangup, cli):
    on_hangup(lambda *_: pytest.fail("the run left SIGHUP to its caller"))
    Path("env.py").write_text(HANGING_UP)
    with pytest.raises(KeyboardInterrupt):
        train("dqn", "./env.py:HangingUp", name="run", **SMALL)
    [seed] = cli("runs", "run", "--json").data["runs"]
    assert (seed["status"], seed["steps"]) == ("KILLED", 33)
    whole = train("dqn", "support.envs:Dial", **SMALL)
    assert_same_run(rltrack.resume("run").folder, whole.folder)


def test_under_nohup_a_run_goes_on(on_hangup):
    on_hangup(signal.SIG_IGN)
    Path("env.py").write_text(HANGING_UP)
    assert train("dqn", "./env.py:HangingUp", **SMALL).status == "FINISHED"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("verb", "flags", "job"),
    [
        ("train", quick_flags(**SMALL, loggers="console", **{"env.subprocesses": True}), "."),
        ("tune", study_flags(**SMALL, loggers="console", seeds=0, **{"tune.trials": 1}), "trial-0"),
    ],
)
def test_closing_the_terminal_saves_a_checkpoint(verb, flags, job, home, cli, on_hangup):
    on_hangup(signal.SIG_DFL)  # the tests themselves may be under nohup
    Path("env.py").write_text(CHATTY)
    window, terminal = os.openpty()
    streams = {"stdin": subprocess.DEVNULL, "stdout": terminal, "stderr": terminal}
    process = start(verb, "dqn", "./env.py:Chatty", "--name=run", *flags, **streams)
    os.close(terminal)
    os.set_blocking(window, False)

    def is_waiting():
        with suppress(BlockingIOError):
            os.read(window, 2**16)
        return Path("waiting").exists()

    wait_until(is_waiting, process)
    os.close(window)
    Path("closed").touch()
    wait_until(Path("survived").exists, process)
    process.send_signal(signal.SIGHUP)
    finish(process, 130)

    assert cli("runs", "run", "--json").data["status"] == "KILLED"
    Path("resumed").touch()
    assert cli("resume", "run", "--json").data["status"] == "FINISHED"
    assert "Resuming from step" in (home / "runs/run" / job / "run.log").read_text()
