"""Running a user's program so that neither it nor anything that it starts outlives this process.

A process that is killed cannot clean up. So the program is started by a supervisor, in a session
of its own, which ends the program's whole tree when its channel to this process closes.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from rltrack.errors import RunFailedError
from rltrack.system.child import Child
from rltrack.system.windows import DEAF_TO_CTRL_C

_SECONDS_TO_STOP = 3  # between SIGTERM and SIGKILL
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


class ProgramState(NamedTuple):
    exit_code: int | None
    """None while it runs. Otherwise its whole tree has ended, and this is its last output."""
    output: bytes
    """Of stdout and stderr, since the last poll."""
    pids: frozenset[int]
    """Of every process that has been seen in its tree."""
    open_files: frozenset[str]
    """All that those have been seen to hold open for writing."""


class Program:
    """Starts `words` in `folder`, with more environment `variables`. Close it to end it."""

    def __init__(self, words: Sequence[str], folder: Path, variables: Mapping[str, str]) -> None:
        reference = f"{__name__}:{Supervisor.__name__}"
        arguments = list(words), str(folder), dict(variables)
        self._child = Child("Its supervisor", sys.executable, sys.path, reference, *arguments)
        self._child.receive()
        self._pid: int = self._child.call("start")

    def poll(self, seconds: float) -> ProgramState:
        """Wait that long, or until the program has ended."""
        try:
            return self._child.call("poll", seconds)
        except RunFailedError:  # someone has killed the supervisor
            _kill_group(self._pid)
            raise

    def stop(self) -> ProgramState:
        """End its whole tree."""
        self._child.call("close")
        return self.poll(_SECONDS_TO_STOP)

    def close(self) -> None:
        self._child.close()


def files_open_for_writing(process: psutil.Process) -> set[str]:
    """Only Linux tells the mode. Elsewhere, files that are open for reading count too."""
    with suppress(psutil.Error, OSError):
        return {one.path for one in process.open_files() if getattr(one, "mode", "w") != "r"}
    return set()


def supervisors_in(folder: Path) -> int:
    """How many programs are running there under any rltrack on this machine."""
    parents = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if __name__ in process.cmdline() and folder.samefile(process.cwd()):
                parents[process.pid] = process.ppid()
    # On Windows, a venv's launcher has the same arguments as its child.
    return len(parents.keys() - parents.values())


class Supervisor:
    """The other side of `Program`."""

    def __init__(self, words: list[str], folder: str, variables: dict[str, str]) -> None:
        self._words, self._folder, self._variables = words, folder, variables
        self._lock = threading.RLock()
        self._output: list[bytes] = []
        self._processes: set[psutil.Process] = set()
        self._pids: set[int] = set()
        self._open_files: set[str] = set()
        self._program: subprocess.Popen[bytes] | None = None
        self._has_ended = threading.Event()

    def start(self) -> int:
        if not Path(self._folder).is_dir():
            raise RunFailedError(f"This machine lacks the working folder, {self._folder}.")
        os.chdir(self._folder)
        if not (program := shutil.which(self._words[0])):
            raise RunFailedError(f"There is no program {self._words[0]!r}.")
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # which closes it
        _keep_descendants()
        self._program = subprocess.Popen(
            [program, *self._words[1:]],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | self._variables,
            **DEAF_TO_CTRL_C,
            preexec_fn=_die_with_parent if sys.platform == "linux" else None,
        )
        self._pids.add(self._program.pid)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        threading.Thread(target=self._wait, daemon=True).start()
        threading.Thread(target=self._watch, args=[os.getppid()], daemon=True).start()
        return self._program.pid

    def poll(self, seconds: float) -> ProgramState:
        assert self._program
        if has_ended := self._has_ended.wait(seconds):
            self.close()
            self._reader.join(_SECONDS_TO_STOP)
        with self._lock:
            output = b"".join([self._output.pop(0) for _ in range(len(self._output))])
            exit_code = self._program.returncode if has_ended else None
            return ProgramState(
                exit_code, output, frozenset(self._pids), frozenset(self._open_files)
            )

    def close(self) -> None:
        """Ask the tree to end, and then kill what is left, and what that has started meanwhile."""
        if not self._program:
            return
        with self._lock:
            for process in self._tree():
                with suppress(psutil.Error):
                    process.terminate()
            deadline = time.monotonic() + _SECONDS_TO_STOP
            while self._tree() and time.monotonic() < deadline:
                time.sleep(0.02)
            _kill_group(self._program.pid)
            while (left := self._tree()) and time.monotonic() < deadline + _SECONDS_TO_STOP:
                for process in left:
                    with suppress(psutil.Error):
                        process.kill()
                time.sleep(0.02)

    def _read(self) -> None:
        assert self._program and self._program.stdout  # noqa: PT018
        while chunk := os.read(self._program.stdout.fileno(), 2**16):
            self._output.append(chunk)

    def _wait(self) -> None:
        assert self._program
        self._program.wait()
        self._has_ended.set()

    def _watch(self, parent: int) -> None:
        """Often at first, so that even a brief script is seen with its logs open."""
        began = time.monotonic()
        while os.getppid() == parent:  # a fork of the parent may hold the channel open
            with self._lock:
                for process in self._tree():
                    self._open_files |= files_open_for_writing(process)
            time.sleep(min(0.01 + (time.monotonic() - began) / 20, 1))
        self.close()

    def _tree(self) -> list[psutil.Process]:
        """The live processes under this one, and those that once were: macOS loses orphans."""
        self._processes |= set(psutil.Process().children(recursive=True))
        self._pids |= {process.pid for process in self._processes}
        self._processes = set(filter(self._is_alive, self._processes))
        return list(self._processes)

    def _is_alive(self, process: psutil.Process) -> bool:
        assert self._program
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return True
            if process.pid != self._program.pid:  # an orphan is ours to reap
                process.wait(0)
        return False


def _kill_group(leader: int) -> None:
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(leader, signal.SIGKILL)


def _keep_descendants() -> None:
    """Even one that detaches itself: Linux makes it our child, and Windows ends it with us."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    elif sys.platform == "win32":
        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateJobObjectW.restype = kernel.GetCurrentProcess.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        limits = (ctypes.c_uint32 * 36)()  # a JOBOBJECT_EXTENDED_LIMIT_INFORMATION
        limits[4] = 0x2000  # JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        kernel.SetInformationJobObject(job, 9, limits, ctypes.sizeof(limits))
        kernel.AssignProcessToJobObject(job, ctypes.c_void_p(kernel.GetCurrentProcess()))


def _die_with_parent() -> None:
    """In case the supervisor is killed too."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
