"""The lock of a folder. Another machine is a holder whose claim names another."""

import io
import os
import pickle
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import replace

import pytest

from rltrack.execution.transfer import apply_changes
from rltrack.storage import lock
from rltrack.storage.files import write_atomically
from rltrack.storage.journal import Journal
from rltrack.storage.lock import LockedError, LockLostError, holder_of, holding
from rltrack.storage.monitor_writer import MonitorWriter


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name, value in {"LEASE": 0.3, "_BEAT": 0.01, "_VALID": 0.03}.items():
        monkeypatch.setattr(lock, name, value)
    (tmp_path / "runs/a").mkdir(parents=True)
    return tmp_path / "runs/a"


def left_on_another_node(folder, age=0):
    path = folder / ".node7~elsewhere~1~1~1~token.lock"
    path.touch()
    os.utime(path, (time.time() - age,) * 2)
    return path


@contextmanager
def suspended(folder):
    """A holder whose heartbeat has stopped, and whose pid means nothing here."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lock, "_this_machine", lambda: "elsewhere")
        manager = holding(folder, 0)
        own = manager.__enter__()
    own._done.set()
    try:
        yield own
    finally:
        manager.__exit__(None, None, None)


def test_one_holder_at_a_time(folder):
    inside, overlaps = [], []

    def work():
        for _ in range(5):
            with holding(folder, float("inf")):
                inside.append(1)
                time.sleep(0.001)
                overlaps.append(len(inside))
                inside.pop()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert overlaps == [1] * 20
    assert [path.name for path in folder.iterdir()] == ["lock"]


def test_a_process_that_was_killed_here_holds_nothing(folder):
    source = "import pathlib, sys; from rltrack.storage.lock import holding\n"
    source += "with holding(pathlib.Path(sys.argv[1]), 0): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", source, folder], **pipes) as process:
        process.stdout.readline()
        with pytest.raises(LockedError), holding(folder, 0):
            pass
        copy = shutil.copytree(folder, folder.with_name("copy"))
        time.sleep(lock.LEASE)
        assert holder_of(copy) is None
        process.kill()
    assert holder_of(folder) is None
    with holding(folder, 0):
        assert holder_of(folder).pid == os.getpid()


def test_a_live_holder_is_seen_on_a_mount_whose_inodes_change(folder, monkeypatch):
    monkeypatch.setattr(lock, "LEASE", 60)
    with holding(folder, 0) as own:
        (claim,) = lock.claims_on(folder)
        monkeypatch.setattr(lock, "claims_on", lambda _: [replace(claim, inode=claim.inode + 1)])
        assert holder_of(folder).token == own.token
        with pytest.raises(LockedError), holding(folder, 0):
            pass
        assert own.path.exists()


@pytest.mark.parametrize("age", [0, 600, -600])
def test_a_dead_job_on_another_node_does_not_block_whatever_its_clock(folder, age):
    claim = left_on_another_node(folder, age)
    with holding(folder, 0.01):
        assert not claim.exists()


@pytest.mark.parametrize("age", [600, -600])
def test_a_live_job_on_another_node_is_seen_whatever_its_clock(folder, age, monkeypatch):
    claim, sleep = left_on_another_node(folder, age), time.sleep

    def beat(seconds):
        sleep(seconds)
        os.utime(claim, (time.time() - age,) * 2)

    monkeypatch.setattr(lock, "LEASE", 60)
    monkeypatch.setattr(lock, "_BEAT", 1)
    monkeypatch.setattr(lock, "_VALID", 30)
    monkeypatch.setattr(time, "sleep", beat)
    assert str(holder_of(folder)) == "pid 1 on node7"
    with pytest.raises(LockedError), holding(folder, 0.01):
        pass


def test_a_chore_spares_a_job_that_may_be_suspended(folder):
    left_on_another_node(folder, 600)
    assert holder_of(folder) is None
    with pytest.raises(LockedError), holding(folder, 0):
        pass


def test_a_holder_that_wakes_up_after_it_was_replaced_writes_nothing(folder):
    with suspended(folder) as own:
        monitor = MonitorWriter(folder / "monitor.csv", "env", 0)
        size = monitor.flush()
        monitor.write(1, 1, 1, 1)
        with holding(folder, 0.01):
            assert not own.is_fresh()
        for write in (
            lambda: write_atomically(folder / "record.json", b""),
            lambda: Journal(folder).append({"event": "start"}),
            monitor.flush,
            lambda: apply_changes(io.BytesIO(pickle.dumps(("monitor.csv", b"1", True))), folder),
        ):
            with pytest.raises(LockLostError):
                write()
        monitor.close()
    assert sorted(path.name for path in folder.iterdir()) == ["lock", "monitor.csv"]
    assert (folder / "monitor.csv").stat().st_size == size


def test_an_interrupted_release_leaves_no_claim(folder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), holding(folder, 0):
        monkeypatch.setattr(os, "replace", interrupt)
    assert not lock.claims_on(folder)
