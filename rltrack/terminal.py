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
    with redirect_stdout(sys.stdout), redirect_stderr(sys.stderr):  # these put them back
        allow_closing()
        yield


def allow_closing() -> None:
    """For the rest of a process of our own, which shares the terminal but gets no SIGHUP."""
    sys.stdout, sys.stderr = (one and _Forgiving(one) for one in (sys.stdout, sys.stderr))


def reserve_stdout() -> TextIO:
    """A stream to the real stdout. What native code prints from now on goes to stderr."""
    if getattr(sys.stdout, "_stream", sys.stdout) is not sys.__stdout__:
        return sys.stdout
    own = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    return cast(TextIO, _Forgiving(own))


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
