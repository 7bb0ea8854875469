"""Saying where native code has crashed, from the stacks that `faulthandler` writes."""

import faulthandler
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rltrack.system.windows import DEAF_TO_CTRL_C, IS_WINDOWS

_STDERR = 2  # sys.stderr may have been replaced by something with no descriptor
_FRAMES_NAMED = 3  # the innermost is often only a library's way into native code

# A crashing process writes to one descriptor, so another passes it on to the log and the user.
_RELAY = """
import sys
if stacks := sys.stdin.buffer.read():
    with open(sys.argv[1], "ab") as log:
        log.write(stacks)
    sys.stderr.buffer.write(stacks)
    print("\\nFailed: native code crashed, under the calls above. They are also in", sys.argv[1],
          file=sys.stderr)
"""


def show() -> None:
    """From now on, a crash prints its stacks, unless the program sends them elsewhere."""
    if not faulthandler.is_enabled():
        faulthandler.enable(_STDERR)


@contextmanager
def logged(folder: Path) -> Iterator[None]:
    """A crash inside is printed, and added to the run.log in `folder`."""
    # On Windows, a venv's python is a launcher, whose child can outlast the kill below.
    python = getattr(sys, "_base_executable", sys.executable) if IS_WINDOWS else sys.executable
    command = [python, "-I", "-S", "-c", _RELAY, str(folder.absolute() / "run.log")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, **DEAF_TO_CTRL_C) as relay:
        assert relay.stdin
        faulthandler.enable(relay.stdin)
        try:
            yield
        finally:
            faulthandler.enable(_STDERR)
            relay.kill()


def cause_of_death(exit_code: int, stacks: str) -> str:
    """Such as `(SIGSEGV) in step (env.py, line 7), called from ...`."""
    cause = f"({signal.Signals(-exit_code).name if exit_code < 0 else f'exit code {exit_code}'})"
    # A thread that is not Python's has no stack. The main thread's, which is last, then tells most.
    threads = [thread for thread in stacks.split("\n\n") if "most recent call first" in thread]
    crashed = [thread for thread in threads if "Current thread" in thread] or threads[-1:]
    frames = re.findall(r'File "(.*)", line (\d+) in (.*)', "".join(crashed))[:_FRAMES_NAMED]
    calls = ", called from ".join(f"{name} ({file}, line {line})" for file, line, name in frames)
    return f"{cause} in {calls}" if calls else cause
