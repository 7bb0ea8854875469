"""Children that are forked from one process, and so share the time and memory of its imports."""

import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module

from rltrack.system import serve
from rltrack.system.child import Child, Process

CAN_FORK = sys.platform == "linux"
"""macOS has `fork` too, but its system libraries do not survive it."""

_NUMBER = struct.Struct("i")
_LONGEST_REFERENCE = 1024
_UNKNOWN_EXIT = 255


class ForkServer:
    """Pass it to `Child` in place of an interpreter.

    It imports `modules`, which must start no thread and touch no GPU as they load.
    """

    def __init__(self, modules: Sequence[str], variables: Mapping[str, str]) -> None:
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            end = theirs.fileno()
            self._child = Child(
                "The fork server",
                sys.executable,
                sys.path,
                f"{__name__}:_Server",
                end,
                modules,
                variables=variables,
                descriptors=[end],
            )

    @property
    def is_alive(self) -> bool:
        return self._child.is_alive

    def __call__(self, reference: str) -> Process:
        requests, answers, status = os.pipe(), os.pipe(), os.pipe()
        theirs = [requests[0], answers[1], status[1]]
        with suppress(OSError):  # it is dead, and so the fork seems to be
            socket.send_fds(self._socket, [reference.encode()], theirs)
        for end in theirs:
            os.close(end)
        return _Fork(requests[1], answers[0], status[0])

    def close(self) -> None:
        self._socket.close()
        self._child.kill()
        self._child.close()


class _Fork:
    """Only the server can wait for it, so that writes its id to a pipe, and later its exit code."""

    def __init__(self, requests: int, answers: int, status: int) -> None:
        self.stdin, self.stdout = os.fdopen(requests, "wb"), os.fdopen(answers, "rb")
        self.returncode: int | None = None
        self._pid: int | None = None
        self._has_begun = threading.Event()
        self._watcher = threading.Thread(target=self._watch, args=[status], daemon=True)
        self._watcher.start()

    def poll(self) -> int | None:
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        self._watcher.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("a fork", timeout or 0)
        return self.returncode

    def kill(self) -> None:
        self._has_begun.wait()
        if self._pid and self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)

    def _watch(self, status: int) -> None:
        self._pid = _read_number(status)
        self._has_begun.set()
        if (code := _read_number(status)) is None:
            self.kill()  # the server has died, and no one else could tell when this one does
        os.close(status)
        self.returncode = _UNKNOWN_EXIT if code is None else code


def _read_number(pipe: int) -> int | None:
    data = os.read(pipe, _NUMBER.size)
    return int(_NUMBER.unpack(data)[0]) if data else None


class _Server:
    """The server's side."""

    def __init__(self, descriptor: int, modules: Sequence[str]) -> None:
        self._modules = modules
        self._socket = socket.socket(fileno=descriptor)
        self._statuses: dict[int, int] = {}

    def take_over(self, _: serve.Parent) -> None:
        with serve.importing():
            for module in self._modules:
                with suppress(Exception):  # a fork that needs it will report that
                    import_module(module)
        signal.signal(signal.SIGCHLD, self._report_exits)
        while True:
            reference, ends, *_rest = socket.recv_fds(self._socket, _LONGEST_REFERENCE, 3)
            if not reference:
                return
            requests, answers, status = ends
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])  # until its id is noted
            self._statuses[pid := os.fork()] = status
            if not pid:
                self._serve(reference.decode(), requests, answers)
                return
            os.close(requests)
            os.close(answers)
            _write_number(status, pid)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])

    def _report_exits(self, *_: object) -> None:
        for pid in list(self._statuses):
            with suppress(ChildProcessError):  # a nested call has dealt with it
                has_ended, ending = os.waitpid(pid, os.WNOHANG)
                if has_ended:
                    status = self._statuses.pop(pid)
                    _write_number(status, os.waitstatus_to_exitcode(ending))
                    os.close(status)

    def _serve(self, reference: str, requests: int, answers: int) -> None:
        """Become what `Child` would have started."""
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        os.dup2(requests, 0)
        os.dup2(answers, 1)
        self._socket.close()
        for end in (requests, answers, *self._statuses.values()):
            os.close(end)
        serve.main(*reference.split(":"))


def _write_number(pipe: int, number: int) -> None:
    with suppress(BrokenPipeError):
        os.write(pipe, _NUMBER.pack(number))
