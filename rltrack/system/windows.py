"""Making Windows do what Linux and macOS do unasked. All of it is safe to call there too."""

import errno
import glob
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil

_T = TypeVar("_T")

IS_WINDOWS = sys.platform == "win32"

DEAF_TO_CTRL_C: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}
"""For `Popen`, where Ctrl-C is the parent's to handle."""

_SECONDS_TO_BE_CLOSED = 10.0
_DEVICE = re.compile(r"(con|prn|aux|nul|com[1-9]|lpt[1-9]) *(\..*)?", re.IGNORECASE)
_FILE_PATTERN = re.compile(r"(?=.*[*?])[^=]*([/\\][^=]*|\.[a-zA-Z]+)")


def once_closed(action: Callable[..., _T], *arguments: Any) -> _T:
    """Call `action`, and again while another thread or program has its file open.

    Windows will not move, replace or delete an open file, move a folder that holds one, or open a
    file that is being moved. Readers and virus scanners soon let go.
    """
    deadline = time.monotonic() + _SECONDS_TO_BE_CLOSED
    while IS_WINDOWS and time.monotonic() < deadline:
        with suppress(PermissionError):
            return action(*arguments)
        time.sleep(0.01)
    return action(*arguments)


def is_broken_pipe(error: OSError) -> bool:
    return error.errno == errno.EPIPE or (IS_WINDOWS and error.errno == errno.EINVAL)


def is_device(name: str) -> bool:
    """Such as `aux`, which no file or folder can be called."""
    return IS_WINDOWS and bool(_DEVICE.fullmatch(name))


def link(source: Path, target: Path) -> None:
    """A symbolic link, or what comes nearest on Windows, where making one needs a privilege."""
    if sys.platform == "win32" and source.is_dir():
        import _winapi

        _winapi.CreateJunction(str(source), str(target))
    elif not IS_WINDOWS:
        target.symlink_to(source)
    elif not (target.exists() and target.samefile(source)):
        target.unlink(missing_ok=True)
        try:
            target.hardlink_to(source)
        except OSError:  # it is on another drive
            shutil.copyfile(source, target)


def kill_descendants(pid: int) -> None:
    """In place of `os.killpg`."""
    with suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                process.kill()


def expand_paths(words: Sequence[str]) -> list[str]:
    """Expand `~/logs` and `*.csv`, which Windows' shells do not.

    click would also expand a glob of runs' names to files, and `${SECRET}` to its value.
    """
    expanded = []
    for word in words:
        if word.startswith(("~/", f"~{os.sep}")):
            word = str(Path(word).expanduser())
        files = glob.glob(word) if _FILE_PATTERN.fullmatch(word) else []  # noqa: PTH207
        expanded += sorted(files) or [word]
    return expanded
