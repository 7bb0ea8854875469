import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from rltrack.errors import RunFailedError
from rltrack.system.child import Child
from rltrack.system.forks import CAN_FORK, ForkServer
from support.processes import finish, start, wait_until
from support.studies import study_flags

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CAN_FORK, reason="needs Linux")]

SERVED = """
import ctypes, os

class Served:
    def ids(self):
        import heavy
        return os.getpid(), os.getpgrp(), heavy.IMPORTED_BY

    def crash(self):
        ctypes.string_at(0)

    def close(self):
        pass
"""


@pytest.fixture
def fork(monkeypatch, tmp_path):
    Path("served.py").write_text(SERVED)
    Path("heavy.py").write_text("import os; IMPORTED_BY = os.getpid()")
    monkeypatch.syspath_prepend(tmp_path)
    server, children = ForkServer(["heavy", "missing"], {}), []

    def new_child():
        children.append(child := Child("It", server, sys.path, "served:Served"))
        child.receive()
        return child

    yield new_child
    for child in children:
        child.close()
    server.close()


def test_forks_share_one_import_and_end_with_their_own_input(fork):
    first, second = fork(), fork()
    (pid, group, importer), (other_pid, _, other_importer) = first.call("ids"), second.call("ids")
    assert importer == other_importer not in (pid, other_pid, os.getpid())
    assert group == pid  # so that Ctrl-C does not reach it
    first.close()
    assert (first.is_alive, psutil.pid_exists(pid), second.is_alive) == (False, False, True)


def test_a_crash_is_explained_and_the_server_goes_on(fork):
    with pytest.raises(RunFailedError, match=r"\(SIGSEGV\) in string_at .* crash .*served.py"):
        fork().call("crash")
    assert fork().call("ids")


def test_no_fork_outlives_its_server(fork):
    child = fork()
    os.kill(child.call("ids")[-1], signal.SIGKILL)
    with pytest.raises(RunFailedError, match="lost its process"):
        child.receive()
    with pytest.raises(RunFailedError, match="lost its process"):
        fork()


@pytest.mark.posix
@pytest.mark.parametrize(("number", "code"), [(9, -9), (signal.SIGINT, 130)])
def test_a_study_that_is_stopped_leaves_none_behind(number, code, home):
    flags = study_flags(**{"tune.workers": 2, "env.kwargs.pause": 0.05})
    study = start("tune", "dqn", "support.envs:Dial", *flags, "--name=stopped")

    def n_training():
        monitors = home.glob("runs/stopped/trial-*/seed-1/episodes.monitor.csv")
        return sum(path.read_text().count("\n") > 2 for path in monitors)

    wait_until(lambda: n_training() == 2, study)
    family = psutil.Process(study.pid).children(recursive=True)
    assert sum(one.ppid() != study.pid for one in family) == 2
    study.send_signal(number)
    finish(study, code)
    assert not psutil.wait_procs(family, timeout=60)[1]
    if number == signal.SIGINT:
        assert len({path.parent for path in home.glob("runs/stopped/trial-*/state/*.pt")}) == 2
