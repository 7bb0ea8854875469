"""Ctrl-C, SIGTERM, a closed terminal and `stop`: work goes on until it can stop cleanly."""

import errno
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, TextIO, cast

from rltrack.system.windows import is_broken_pipe

_requested = False
_may_wait = False
_threads_to_stop: set[int] = set()
_masks_before_forks: dict[int, Iterable[int]] = {}


def requested() -> bool:
    """Whether a signal or a request to stop is waiting to be acted on."""
    return _requested or (bool(_threads_to_stop) and threading.get_ident() in _threads_to_stop)


def raise_if_requested() -> None:
    if requested():
        raise KeyboardInterrupt


@contextmanager
def stoppable() -> Iterator[Callable[[], None]]:
    """Gives a function with which another thread asks this one to stop, as a signal would."""
    thread = threading.get_ident()
    try:
        yield partial(_threads_to_stop.add, thread)
    finally:
        _threads_to_stop.discard(thread)


@contextmanager
def deferred() -> Iterator[None]:
    """The first signal only sets `requested()`; Ctrl-C then raises KeyboardInterrupt."""
    global _requested, _may_wait
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handlers = {
        signal.SIGINT: signal.signal(signal.SIGINT, _handle),
        signal.SIGTERM: signal.signal(signal.SIGTERM, _handle_once),
    }
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        handlers[signal.SIGHUP] = signal.signal(signal.SIGHUP, _handle_once)
    _requested, _may_wait = False, True
    try:
        yield
    finally:
        _requested, _may_wait = False, False
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextmanager
def immediate() -> Iterator[None]:
    """Inside `deferred`, marks slow work that can simply be done again: signals raise at once."""
    global _may_wait
    raise_if_requested()
    before, _may_wait = _may_wait, False
    try:
        yield
    finally:
        _may_wait = before


def _handle(*_: object) -> None:
    global _requested
    if _requested or not _may_wait:
        raise KeyboardInterrupt
    _requested = True


def _handle_once(*_: object) -> None:
    # Slurm and a closing terminal signal every process, and a shell or a pool passes it on too.
    if not _requested:
        _handle()


def _before_fork() -> None:
    """A signal that reached the child before its handlers were reset would be lost."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    _masks_before_forks[threading.get_ident()] = mask


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _masks_before_forks.pop(threading.get_ident()))


def _in_forked_child() -> None:
    """An env's helper must die of SIGTERM. Ctrl-C is ours to handle, at a checkpoint."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) in (_handle, _handle_once):
            signal.set_wakeup_fd(-1)
            signal.signal(number, signal.SIG_IGN if number == signal.SIGINT else signal.SIG_DFL)
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_forked_child
    )


@contextmanager
def may_close() -> Iterator[None]:
    """Writes fail before SIGHUP arrives, and an env's `print` must not then fail the run."""
    with redirect_stdout(sys.stdout), redirect_stderr(sys.stderr):  # these put them back
        allow_closing()
        yield


def allow_closing() -> None:
    """For the rest of a process of our own, which shares the terminal but gets no SIGHUP."""
    sys.stdout, sys.stderr = (one and _MayClose(one) for one in (sys.stdout, sys.stderr))


def reserve_stdout() -> TextIO:
    """A stream to the real stdout. What native code prints from now on goes to stderr."""
    if getattr(sys.stdout, "_stream", sys.stdout) is not sys.__stdout__:
        return sys.stdout
    own = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    return cast(TextIO, _MayClose(own))


class _MayClose:
    """A stream that discards what is written once its terminal or pipe has closed."""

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
            if error.errno != errno.EIO and not is_broken_pipe(error):
                raise
        with Path(os.devnull).open("wb") as nowhere:  # for good, or the flush at exit would fail
            os.dup2(nowhere.fileno(), self._stream.fileno())
        return method(*arguments)
