"""Carrying on when the terminal, or the pipe that output goes to, has been closed."""

import errno
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO, cast


@contextmanager
def may_close() -> Iterator[None]:
    """Writes fail before SIGHUP arrives, and an env's `print` must not then fail the run."""
    stdout, stderr = (cast(TextIO, one and _Forgiving(one)) for one in (sys.stdout, sys.stderr))
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield


class _Forgiving:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._call(self._stream.write, text)

    def flush(self) -> None:
        self._call(self._stream.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _call(self, method: Callable[..., Any], *arguments: str) -> Any:
        try:
            return method(*arguments)
        except OSError as error:
            if error.errno not in (errno.EIO, errno.EPIPE):
                raise
        with Path(os.devnull).open("wb") as nowhere:  # for good, or the flush at exit would fail
            os.dup2(nowhere.fileno(), self._stream.fileno())
        return method(*arguments)
