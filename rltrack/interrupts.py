"""Ctrl-C, SIGTERM and SIGHUP, put off until the work can stop cleanly."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_requested = False
_may_wait = False


def requested() -> bool:
    """Whether a signal is waiting to be acted on."""
    return _requested


@contextmanager
def deferred() -> Iterator[None]:
    """The first signal only sets `requested()`; a second raises KeyboardInterrupt."""
    global _requested, _may_wait
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handlers = {
        number: signal.signal(number, _handle) for number in (signal.SIGINT, signal.SIGTERM)
    }
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        handlers[signal.SIGHUP] = signal.signal(signal.SIGHUP, _handle_hangup)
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
    if _requested:
        raise KeyboardInterrupt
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


def _handle_hangup(*_: object) -> None:
    # A closing terminal sends one through the shell and one of its own, which is not impatience.
    if not _requested:
        _handle()
